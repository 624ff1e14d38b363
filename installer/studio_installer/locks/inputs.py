"""Takes a goal's requirements from a lock file. An unchanged lock is not parsed again."""

import zlib
from pathlib import Path

from studio_installer.locks.variants import inputs_of, requirement_of
from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.errors import ConflictError, InputError, MissingFileError, NoTorchError
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedStack, UnusedLock
from studio_installer.model.packages import LockedPackage
from studio_installer.model.request import is_uv_lock
from studio_installer.model.requirements import PROJECT, Requirements
from studio_installer.model.urls import is_url, local_path
from studio_installer.project.dependencies import SUBMODULE_FIX
from studio_installer.project.features import features_named
from studio_installer.project.torch_indexes import with_torch_indexes_as_preferences
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.requirements.lock_conflicts import LOCK_AGAIN, not_locked, require_lock_obeys
from studio_installer.requirements.other_tools import refuse_other_tools_file
from studio_installer.requirements.reader import source_stamp
from studio_installer.state.digests import checksum
from studio_installer.torch.drafting import draft_plan, facts_of, requirements_of_matching_cases
from studio_installer.util.files import list_folder
from studio_installer.util.run import Run
from studio_installer.util.text import peek_at


def with_lock(path: str, declared: Inputs, goal: Goal, current: CurrentState, run: Run) -> Inputs:
    """Returns the goal's inputs, plus the lock's packages and the project itself.

    `declared` is what the project requires. Requirements that the lock lacks are resolved in
    addition to it, and those that it contradicts are an error.
    """
    stack, warnings = _locked_stack(path, declared, goal, current, run)
    project_itself = [
        item._replace(no_deps=True, extras=())
        for item in declared.requirements.install
        if item.origin == PROJECT
    ]
    project = goal.config.project
    project_urls = {item.url for item in project_itself} | {
        project.folder.as_uri() if project else None
    }
    packages = (package for package in stack.machine.packages if package.url not in project_urls)
    located = tuple(_with_stamp(package, stack) for package in packages)
    stack = stack._replace(machine=stack.machine._replace(packages=located))

    of_cases = requirements_of_matching_cases(declared, facts_of(goal, stack.build, {}))
    wanted = declared.requirements.plus(of_cases).without(declared.excluded)
    unlocked = not_locked(stack.machine, wanted.install)
    if unlocked and goal.config.is_lock_implied:
        raise ConflictError(f"It lacks {unlocked[0].line} ({unlocked[0].origin}).", LOCK_AGAIN)
    warnings += [f"{path} lacks {item.line}, so that is resolved separately." for item in unlocked]
    # The project's constraints and overrides also apply to packages outside the lock.
    limits = wanted._replace(install=(), no_deps=()).without(["torch"])
    limits = limits.changed(
        lambda item: item._replace(if_needed=True) if item.url and item.name else item
    )
    outside_lock = declared._replace(
        requirements=Requirements((*project_itself, *unlocked)).plus(limits),
        preferred_variant="",
        by_build=(),
        behind_lock=wanted if goal.config.studio.addons else Requirements(),
        warnings=(*declared.warnings, *warnings),
    )
    inputs = inputs_of(stack, declared, goal).plus(outside_lock).plus(goal.inputs)
    draft = draft_plan(goal._replace(inputs=inputs), stack.build, {})
    from_user = without_vendor_pins(goal.inputs, goal.tables).requirements
    of_rules = draft.requirements.only(lambda item: item.origin.startswith("rule "))
    require_lock_obeys(
        stack,
        wanted.plus(from_user).plus(of_rules).without(draft.skipped),
        with_torch_indexes_as_preferences(declared, goal.tables).sources,
    )
    return inputs


def with_lock_if_it_serves(
    path: str, declared: Inputs, goal: Goal, current: CurrentState, run: Run
) -> Inputs | UnusedLock:
    """Like `with_lock`, for a project's own uv.lock. If that cannot be used, returns why."""
    request = goal.request
    wanted = declared.requirements.plus(goal.inputs.requirements)
    rules = [rule for rule in goal.tables.rules if rule.id in goal.tables.users_rules]
    basis = (wanted, declared.sources, declared.by_build, rules, request.backend, request.torch)
    key = _key(path, declared, goal) + checksum(in_all_text(without_credentials, basis))
    saved = current.saved.state.resolution.inputs.unused_lock if current.saved.state else None
    if saved and saved.key == key and not goal.upgrade.is_requested:
        return saved
    try:
        if goal.config.lock_conflict:
            raise ConflictError(goal.config.lock_conflict, LOCK_AGAIN)
        inputs = with_lock(path, declared, goal, current, run)
    except (NoTorchError, ConflictError, InputError) as error:
        # Imported here, so that a healthy rerun loads neither uv nor the parser of locks.
        from studio_installer.locks.reading import preferences_from_uv_lock

        reason = " ".join(error.message.partition("\nIt serves:")[0].split())
        return UnusedLock(key, reason.replace(path, "It"), *preferences_from_uv_lock(path, wanted))
    note = f"The versions are those of {path}. With --lock none, they are resolved instead."
    if goal.upgrade.is_requested:
        return inputs._replace(warnings=(*inputs.warnings, f"--upgrade moves nothing. {note}"))
    return inputs._replace(notes=(*inputs.notes, note))


def _locked_stack(
    path: str, declared: Inputs, goal: Goal, current: CurrentState, run: Run
) -> tuple[LockedStack, list[str]]:
    """Returns this machine's part of a lock, with warnings. The saved part is reused if valid."""
    if is_url(path):
        raise InputError(f"The lock {path} is a URL.", "Download that file, and name the copy.")
    refuse_other_tools_file(Path(path))
    saved = current.saved.state.resolution.inputs.lock if current.saved.state else None
    is_named_now = not goal.config.given.keys().isdisjoint(("lock", "requirements"))
    if not Path(path).exists():
        if saved and saved.path == path and not is_named_now:
            return saved, [f"{path} is gone; using the copy saved by the last run."]
        fix = "Write it with the command `lock`, or pass --lock none to resolve without it."
        raise MissingFileError(f"The lock {path} does not exist.", fix)
    key = _key(path, declared, goal)
    if saved and saved.key == key and not (goal.upgrade.is_requested or _has_changed_folder(saved)):
        return saved, []
    # Imported here, so that a healthy rerun loads neither uv nor the parser of locks.
    from studio_installer.locks.reading import choose_from_lock

    wanted = features_named(goal.request.extras, goal.request.dependency_groups)
    return choose_from_lock(path, wanted, declared, goal, run)._replace(key=key), []


def _key(path: str, declared: Inputs, goal: Goal) -> str:
    """Returns a checksum of the lock and of everything that decides which part of it is used."""
    request, selection, host = goal.request, goal.selection, goal.host
    hardware: tuple[object, ...] = ()
    if selection:
        constraints = selection.constraints
        limits = (constraints.backend, constraints.specifier, constraints.floor, constraints.archs)
        hardware = (selection.backend, selection.archs, limits)
    machine = (host.platform, host.python, host.glibc, host.drivers, hardware)
    wanted = features_named(request.extras, request.dependency_groups)
    basis = ascii((path, machine, wanted, declared.features))
    if is_uv_lock(path) and (workspace := goal.config.workspace):
        declarations = [(p.name, p.dependencies, p.features, p.sources) for p in workspace.projects]
        basis += ascii((declarations, workspace.settings.overrides))
    if request.exclude_newer or declared.sources.exclude_newer:
        basis += ascii((request.exclude_newer, declared.sources.exclude_newer))
    content = peek_at(Path(path)).replace(b"\r", b"")
    return f"{zlib.crc32(content):08x}{zlib.crc32(basis.encode()):08x}"


def _has_changed_folder(stack: LockedStack) -> bool:
    """Whether a local project in a saved lock has changed, and so may have other dependencies."""
    folders = (package for package in stack.machine.packages if package.kind == "directory")
    return any(_with_stamp(package, stack).stamp != package.stamp for package in folders)


def _with_stamp(package: LockedPackage, stack: LockedStack) -> LockedPackage:
    """Returns a source tree's entry with its requirement's key and, for a folder, its stamp.

    Each run compares the stamp to notice that the folder has changed.
    """
    if not package.is_source_tree:
        return package
    folder = local_path(package.url) if package.kind == "directory" else None
    if folder is not None and not list_folder(folder):
        message = f"{stack.path} takes {package.name} from {folder}, which is missing or empty."
        raise InputError(message, SUBMODULE_FIX)
    package = package._replace(stamp=source_stamp(folder) if folder else "")
    return package._replace(asked_as=requirement_of(package, stack).key)

"""Takes a goal's requirements from a lock. A lock that has not changed is not parsed again."""

import zlib
from pathlib import Path

from studio_installer.inputs.other_tools import refuse_other_tools_file
from studio_installer.inputs.requirements import source_stamp
from studio_installer.model.errors import InputError, MissingFileError
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedStack
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.urls import is_url, local_path
from studio_installer.policy.locks import inputs_of, requirement_of, unmet_by
from studio_installer.project.features import features_named
from studio_installer.util.run import Run
from studio_installer.util.text import read_text


def with_lock(path: str, declared: Inputs, goal: Goal, found: Observed, run: Run) -> Inputs:
    """Returns the goal's inputs joined by the lock's packages, and by the project itself.

    `declared` is what the project asks for. The lock answers that, as far as it can.
    """
    stack, warnings = _stack(path, declared, goal, found, run)
    packages = tuple(_located(package, stack) for package in stack.machine.packages)
    own = [
        item._replace(bare=True, extras=())
        for item in declared.requirements.install
        if item.origin == PROJECT
    ]
    own_urls = {item.url for item in own}
    packages = tuple(package for package in packages if package.url not in own_urls)
    stack = stack._replace(machine=stack.machine._replace(packages=packages))
    for item in unmet_by(stack, declared):
        warnings.append(f"{path} is behind the project: {item.origin} asks for {item.line}.")
    unlocked = _not_locked(stack, declared)
    warnings += [
        f"{path} does not hold {item.name}, which is resolved beside it." for item in unlocked
    ]
    beside = declared._replace(
        requirements=Requirements((*own, *unlocked)),
        preferred_variant="",
        by_build=(),
        warnings=(*declared.warnings, *warnings),
    )
    return inputs_of(stack, declared, goal).plus(beside).plus(goal.inputs)


def _stack(
    path: str, declared: Inputs, goal: Goal, found: Observed, run: Run
) -> tuple[LockedStack, list[str]]:
    if is_url(path):
        raise InputError(f"The lock {path} is a URL.", "Download that file, and name the copy.")
    refuse_other_tools_file(Path(path))
    saved = found.saved.state.resolution.inputs.lock if found.saved.state else None
    is_named_now = not goal.config.options.given.keys().isdisjoint(("lock", "requirements"))
    if not Path(path).exists():
        if saved and saved.path == path and not is_named_now:
            return saved, [f"{path} is gone; going by what it said last time."]
        fix = "Write it with the command `lock`, or pass --lock none to resolve without it."
        raise MissingFileError(f"The lock {path} does not exist.", fix)
    request, selection = goal.request, goal.selection
    wanted = features_named(request.extras, request.dependency_groups)
    hardware: tuple[object, ...] = ()
    if selection:
        asked = selection.constraints
        limits = (asked.backend, asked.specifier, asked.floor, asked.archs)
        hardware = (selection.backend, selection.archs, limits)
    machine = (goal.host.platform, goal.host.python, goal.host.glibc, goal.host.drivers, hardware)
    basis = ascii((path, machine, wanted, declared.features))
    key = f"{zlib.crc32(read_text(path).encode()):08x}{zlib.crc32(basis.encode()):08x}"
    if saved and saved.key == key and not goal.config.options.upgrade:
        return saved, []
    # Imported here, so that a healthy rerun loads neither uv nor the parser of locks.
    from studio_installer.pipeline.lock_reading import choose_from_lock

    return choose_from_lock(path, wanted, declared, goal, run)._replace(key=key), []


def _located(package: LockedPackage, stack: LockedStack) -> LockedPackage:
    """Returns a source tree's entry with what tells, on each run, whether it has changed."""
    if not package.is_source_tree:
        return package
    folder = local_path(package.url) if package.kind == "directory" else None
    if folder is not None and not folder.is_dir():
        message = f"{stack.path} takes {package.name} from {folder}, which does not exist."
        raise InputError(
            message, "If it is a git submodule: git submodule update --init --recursive"
        )
    package = package._replace(stamp=source_stamp(folder) if folder else "")
    return package._replace(asked_as=requirement_of(package, stack).key)


def _not_locked(stack: LockedStack, declared: Inputs) -> list[Requirement]:
    """Returns what the project asks for beyond its lock, which is resolved on top of that."""
    machine = stack.machine
    settled = {"torch", *machine.left_out, *declared.excluded, *(p.name for p in machine.packages)}
    wanted = (item for item in declared.requirements.install if item.origin != PROJECT)
    return [item for item in wanted if item.name and item.name not in settled]

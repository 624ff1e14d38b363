"""The config stage: works out the request, and loads the tables that apply to it.

The order of precedence is: a command-line option, its environment variable, a profile's option, and
then the request that the venv or the bundle saved.
"""

import os
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from studio_installer.model.errors import InputError, LockConflictError
from studio_installer.model.goal import Config, config_for
from studio_installer.model.host import RUNNING_SYSTEM
from studio_installer.model.inputs import Inputs
from studio_installer.model.layout import RULES_COPY, Venv, site_packages
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.project import StudioTable, Workspace
from studio_installer.model.request import (
    Request,
    RunOptions,
    is_lock_file,
    is_project_file,
    is_uv_lock,
)
from studio_installer.model.request_edits import (
    branches_added_again,
    edit_request,
    with_table_options,
    without_retired,
)
from studio_installer.model.results import Caution
from studio_installer.model.secrets import note_variables
from studio_installer.model.state import Bundle, Saved, State, UpdateHolds
from studio_installer.model.tables import Tables
from studio_installer.model.tools import NO_TOOLS
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.versions import local_label
from studio_installer.profiles.loading import ProfileAdapter, profile_folder
from studio_installer.profiles.triggers import shipped_profiles, triggered_profile
from studio_installer.project.studio_table import project_file, read_studio_table
from studio_installer.project.workspace import read_python_pin, read_workspace
from studio_installer.state.bundle_file import read_bundle
from studio_installer.tables.loading import empty_rules, load_tables
from studio_installer.torch.compatibility import with_newer_variant
from studio_installer.transaction.pending_move import HANDOVER_VARIABLE, pending_move
from studio_installer.util import interpreter
from studio_installer.util.files import list_folder, same_folder
from studio_installer.util.locations import bundle_folder, constraints_folder
from studio_installer.util.run import Run
from studio_installer.venv.distributions import is_metadata_folder, project_of
from studio_installer.venv.target import running_venv
from studio_installer.verify.capabilities import require_known_checks

T = TypeVar("T")


def read_config(
    options: RunOptions, venv: Venv | None, saved: Saved, run: Run, *, saved_rules: bool = False
) -> Config:
    """Returns this run's request and tables.

    With `saved_rules`, as for `rollback`, it uses the venv's copy of the rules and reads no
    project.
    """
    folder = bundle_folder()
    bundle = read_bundle(folder) if folder else None
    state = None if options.reset else saved.state
    earlier = _base_request(options, saved, bundle)
    # A bundle has no project to read the table from, and `rollback` reads none.
    base = earlier if bundle or saved_rules else earlier.users_own
    given = dict(options.given)
    if bundle is not None:
        given["find_links"] = bundle.resolution.request.find_links + given.get("find_links", ())

    if _takes_shipped_project(options, base, venv):
        given["project"] = options.studio

    profile = None
    name = given.get("profile", base.profile)
    is_first_run = saved.request is None and bundle is None
    if name is None and is_first_run and not (_specifies_a_stack(options) or options.studio):
        name = _triggered_profile(venv, run)
    if name not in (None, "none"):
        profile = profile_folder(name)
        implied = {} if bundle else _profile_options(profile, venv, run)
        given = {**implied, **given, "profile": name}

    given = _with_all_additions(given, options, base, run)
    saved_plan = saved.state.resolution.plan if saved.state else Plan()
    request, removal = edit_request(base, given, options.remove, saved_plan)
    workspace = None if saved_rules else _workspace(request, run)
    table = (workspace.project.table if workspace else None) or StudioTable()
    if not (bundle or saved_rules):
        request = with_table_options(request, table.options, given.keys())
    run.events.log(f"request: {request}")
    # A change of --pre or --exclude-newer implies an upgrade. Otherwise it would have no effect,
    # because installed versions are preferred.
    allows_other_releases = request.release_limits != earlier.release_limits
    rule_folders = _rule_folders(table.rules + request.rules, options, venv, run)
    if saved_rules and venv and (copies := list_folder(venv.root / RULES_COPY)):
        in_order = sorted(copies, key=lambda name: (len(name), name))
        rule_folders = tuple(str(venv.root / RULES_COPY / name) for name in in_order)
    tables = _tables(profile, rule_folders)
    for variant in (request.backend, local_label(request.torch or "")):
        tables = with_newer_variant(variant, tables)
    for rule in tables.rules:
        note_variables(rule.env)
    require_known_checks(given.get("skip_checks", table.options.get("skip_checks", ())), tables)
    if workspace and workspace.project.table:
        offered = {"groups": tables.group_names, "tools": (*tables.tool_names, NO_TOOLS)}
        request, warnings = without_retired(request, offered, given.keys())
        run.events.notify(Caution("left-out", warning) for warning in warnings)
    for path in chain.from_iterable(empty_rules(Path(folder)) for folder in rule_folders):
        run.events.warning("input", f"{path} is empty, so it defines no rules.")
    if bundle is not None and len(bundle.variants) > 1:
        # Imported here, as most bundles have one variant, and most runs no bundle.
        from studio_installer.stages.bundle_variant import with_variant_chosen

        bundle = with_variant_chosen(bundle, config_for(options, request, tables), venv, state, run)
    lock = _lock(request, table)
    # `-r pyproject.toml` takes only the dependencies, as uv's own -r does.
    is_named_project = not any(map(is_project_file, request.requirements))
    may_imply_lock = is_named_project and not lock and request.lock != "none"
    implied_lock = _uv_lock_of(workspace) if workspace and may_imply_lock else None
    return config_for(options, request, tables)._replace(
        upgrade=Upgrade(
            everything=options.upgrade or bool(state and allows_other_releases),
            names=_named_to_upgrade(options, given, saved_plan),
        ),
        removal=removal,
        checkout_move=pending_move(venv) if venv else None,
        update_holds=_update_holds(state, options, run),
        offline=options.offline or bundle is not None,
        rule_folders=rule_folders,
        profile=profile,
        bundle=bundle,
        bundled_inputs=_bundled_inputs(options, state, bundle),
        workspace=workspace,
        lock=None if options.command == "lock" else lock or implied_lock,
        python_pin=read_python_pin(workspace) if workspace and is_named_project else None,
        is_lock_implied=implied_lock is not None,
    )


def retry_without_implied_lock(act: Callable[[Config], T], config: Config) -> T:
    """Calls `act`, and retries without an implied uv.lock if added requirements conflict."""
    try:
        return act(config)
    except LockConflictError as error:
        if not config.is_lock_implied:
            raise
        reason = f"An added requirement conflicts with it over {', '.join(sorted(error.packages))}."
    return act(config._replace(lock_conflict=reason))


def with_project_defaults(options: RunOptions) -> RunOptions:
    """Returns the options with the project's `venv` and `hosts`, unless they specify their own."""
    folder = options.given.get("project") or options.studio or ""
    is_project = "project" in options.given or os.path.isfile(Path(folder, "pyproject.toml"))
    table = read_studio_table(folder) if is_project else None
    if table is None or "project" in options.given:
        options = options._replace(studio=None)
    if table is None:
        return options
    if table.cache_dir and not options.cache_dir:
        message = f"{project_file(folder)}: `cache-dir` is needed before the file can be parsed."
        raise InputError(message, 'Write it on a line of its own, like: cache-dir = ".cache"')
    if options.command == "lock" and table.hosts and not options.host:
        options = options._replace(host=table.hosts[0], more_hosts=table.hosts[1:])
    return options._replace(venv=options.venv or table.venv)


def _base_request(options: RunOptions, saved: Saved, bundle: Bundle | None) -> Request:
    """Returns the request that a run without any options would use."""
    remembered = None if options.reset else saved.request
    if bundle is None:
        return remembered or Request()
    bundled = bundle.resolution.request
    if remembered and bundle.variant_in(saved.state) is not None:
        # The bundle may have moved since.
        return remembered._replace(rules=bundled.rules)
    return bundled


def _update_holds(state: State | None, options: RunOptions, run: Run) -> UpdateHolds:
    """Returns the venv's holds on updates, unless the user is asking for an update."""
    is_update = HANDOVER_VARIABLE in run.environ or options.upgrade
    return UpdateHolds() if state is None or is_update else state.update_holds


def _with_all_additions(
    given: dict[str, Any], options: RunOptions, base: Request, run: Run
) -> dict[str, Any]:
    """Returns the given options, with what `-e` and `add -r` ask for included in `add`."""
    if options.editable:
        given = given | {"add": (*given.get("add", ()), *options.editable)}
    if not options.added_files:
        return given
    # The parser of requirements is slow to import, and the default stack does not need it.
    from studio_installer.requirements.added_files import with_files_added

    return with_files_added(given, base, options.added_files, run.environ)


def _named_to_upgrade(options: RunOptions, given: dict[str, Any], saved: Plan) -> frozenset[str]:
    """Returns the packages that `upgrade` names, and those whose git branch is added again."""
    named = options.operands if options.command == "upgrade" else ()
    for text in named:
        if not re.fullmatch(r"[\w.-]+", text):
            fix = f"To choose a version, use `add '{text}'`."
            raise InputError(f"upgrade takes the names of packages, and '{text}' is none.", fix)
    branches = () if options.offline else given.get("add", ())
    return branches_added_again(branches, saved).union(map(normalize, named))


def _specifies_a_stack(options: RunOptions) -> bool:
    return not options.given.keys().isdisjoint(("requirements", "project", "lock"))


def _takes_shipped_project(options: RunOptions, base: Request, venv: Venv | None) -> bool:
    """Whether to use the project next to a shipped install.py, which is only a default."""
    files = options.given.get("requirements", base.requirements)
    if options.studio is None or "project" in options.given or any(map(is_project_file, files)):
        return False
    if base.project in (None, "none"):
        return base.project is None
    # The studio's folder was moved, or copied with its venv.
    is_inside = venv is not None and venv.root.is_relative_to(options.studio)
    return is_inside or not os.path.isdir(base.project or "")


def _workspace(request: Request, run: Run) -> Workspace | None:
    """Reads the project that --project or `-r` specifies, or that a given uv.lock belongs to."""
    lock = _lock(request, StudioTable())
    named = [] if request.project in (None, "none") else [request.project]
    locations = [*named, *filter(is_project_file, request.requirements)]
    if not locations and lock and is_uv_lock(lock):
        named = locations = [os.path.dirname(lock)]
    if not locations:
        return None
    if len(locations) > 1:
        message = f"Two projects are specified: {' and '.join(map(str, locations[:2]))}."
        raise InputError(message, "Name one, and add the other with --add FOLDER.")
    workspace = read_workspace(locations[0] or "", run)
    if named:
        return workspace
    project = workspace.project
    if project.is_dynamic:
        message = f"Only a build can determine the dependencies of {project.file}."
        raise InputError(message, f"Install it with --project {project.folder}")
    return workspace.with_project(project._replace(package=False, table=None))


def _lock(request: Request, table: StudioTable) -> str | None:
    """Returns the lock file from --lock, `-r` or the project's table. `--lock none` gives None."""
    locks = [request.lock] if request.lock else []
    locks += [path for path in request.requirements if is_lock_file(path)]
    if not locks:
        return table.lock
    if len(set(locks) - {"none"}) > 1:
        raise InputError(f"Two lock files are specified: {' and '.join(locks[:2])}.", "Name one.")
    return next((lock for lock in locks if lock != "none"), None)


def _uv_lock_of(workspace: Workspace) -> str | None:
    """Returns the uv.lock that `uv sync` would follow, if there is one."""
    path = workspace.root.folder / "uv.lock"
    return str(path) if path.is_file() else None


def _bundled_inputs(
    options: RunOptions, state: State | None, bundle: Bundle | None
) -> Inputs | None:
    if bundle is not None:
        return bundle.resolution.inputs
    return state.resolution.bundled_inputs if state and not _specifies_a_stack(options) else None


def _triggered_profile(venv: Venv | None, run: Run) -> str | None:
    """Returns the profile that applies automatically, if the target venv runs the installer."""
    if venv is None or not same_folder(venv.root, running_venv()):
        return None
    names = list_folder(venv.root / site_packages(interpreter.running().short))
    installed = {project_of(name) for name in names if is_metadata_folder(name)}
    return triggered_profile(run.environ, venv.root.name, installed)


def _profile_options(profile: Path, venv: Venv | None, run: Run) -> dict[str, Any]:
    platform = f"{RUNNING_SYSTEM}-{interpreter.running().arch}"
    return ProfileAdapter(profile).options(run.environ, venv.root if venv else None, platform)


def _rule_folders(
    named: tuple[str, ...], options: RunOptions, venv: Venv | None, run: Run
) -> tuple[str, ...]:
    """Returns the rule folders, using the venv's saved copy for any that no longer exists."""
    if venv is None or "rules" in options.given:
        return named
    folders = []
    for number, folder in enumerate(named):
        copy = venv.root / RULES_COPY / str(number)
        is_replaced = copy.is_dir() and not os.path.exists(folder)
        if is_replaced:
            run.events.warning("input", f"{folder} is gone; using the copy saved on the last run.")
        folders.append(str(copy) if is_replaced else folder)
    return tuple(folders)


def _tables(profile: Path | None, rule_folders: Sequence[str]) -> Tables:
    shipped = [constraints_folder()]
    users = list(rule_folders)
    if profile is not None and profile in shipped_profiles().values():
        shipped.append(profile)
    elif profile is not None:
        users.insert(0, str(profile))
    return load_tables(shipped, users)

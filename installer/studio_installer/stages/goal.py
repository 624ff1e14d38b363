"""The goal stage: reads the requirements, and selects the torch builds that suit the machine."""

from collections.abc import Mapping
from functools import partial

from studio_installer.components.registry import with_components
from studio_installer.host.detect import for_python
from studio_installer.model.errors import NoTorchError
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.inputs import Inputs
from studio_installer.model.state import Resolution
from studio_installer.model.urls import local_path
from studio_installer.profiles.adapter import InstalledVenv
from studio_installer.profiles.loading import ProfileAdapter
from studio_installer.pythons.limits import after_python_change, refuse_known_bad_python
from studio_installer.pythons.version_file import goal_with_pinned_python
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.studios.rollback_hold import with_rollback_held
from studio_installer.studios.steps import steps_of
from studio_installer.torch.goal_torch import (
    baseline_of,
    baseline_torch,
    with_existing_torch,
    with_selection,
)
from studio_installer.torch.keeping import has_own_torch
from studio_installer.util.run import Run


def read_goal(config: Config, current: CurrentState, run: Run, *, use_index: bool = True) -> Goal:
    """Returns the environment that this machine should have.

    An index is contacted only for a profile or to build a project's metadata, and only with
    `use_index`. A torch that another tool installed is probed, to see whether it can stay.
    """
    run.events.stage("select")
    goal_for = partial(_goal_for, config=config, current=current, run=run, use_index=use_index)
    goal = goal_with_pinned_python(goal_for, config, current, run)
    current = after_python_change(current, goal.python)
    is_own = has_own_torch(current, goal.tables) and not (goal.inputs.lock or config.bundle)
    existing = None if is_own else baseline_torch(goal, current.saved.state)
    if existing is None and goal.selection and "torch" in current.inventory.dists:
        # Imported here, as a torch that the installer put there never needs to be probed.
        from studio_installer.verify.installed_torch import adopt_torch

        existing = adopt_torch(goal, current, run)
    if is_own and with_existing_torch(goal, existing).kept_torch is None:
        existing = baseline_torch(goal, current.saved.state)
    goal = with_components(with_existing_torch(goal, existing))
    if config.studio.steps and current.venv:
        goal = goal._replace(due_steps=steps_of(config, current.venv, current.saved).due)
    if current.saved.state and completion_files(goal, current, current.saved.versions, run):
        return goal._replace(records_outdated=True)
    return goal


def completion_files(
    goal: Goal, current: CurrentState, versions: Mapping[str, str], run: Run
) -> dict[str, bytes | None]:
    """Returns the files that the profile wants written or removed (None), given these versions."""
    if goal.config.profile is None or current.venv is None:
        return {}
    root = current.venv.root
    venv = InstalledVenv(
        environ=run.environ,
        root=root,
        site=root / goal.site,
        no_torch=goal.request.no_torch,
        versions=versions,
        python=goal.python.version,
        backend=goal.request.backend,
    )
    return ProfileAdapter(goal.config.profile).completion_files(venv)


def _goal_for(
    python: Interpreter, *, config: Config, current: CurrentState, run: Run, use_index: bool
) -> Goal:
    """Returns the goal for one particular Python, since markers and wheels depend on it."""
    host = current.machine if config.host_file else for_python(current.machine, python)
    if config.bundle is not None:
        _require_bundle_fits(config.bundle.resolution, host)
    inputs = _read_inputs(config, current, host, run, use_index=use_index)
    baseline = baseline_of(config, current.saved.state)
    goal = Goal(config, inputs, python, host, baseline=baseline)
    if current.saved.state is None or python != current.scaffold.python:
        refuse_known_bad_python(goal)
    if _has_declarations(goal):
        # Imported here, as the default stack and most requirements files do not need it.
        from studio_installer.stages.declared import with_declarations

        goal = with_declarations(goal, current, run, use_index=use_index)
    else:
        goal = goal._replace(inputs=without_vendor_pins(inputs, config.tables))
    goal = with_rollback_held(goal)
    if config.studio.addons and config.has_addons:
        from studio_installer.addons.reading import with_addons_read

        goal = with_addons_read(goal, run.environ)
    return with_selection(goal)


def _has_declarations(goal: Goal) -> bool:
    config, request = goal.config, goal.request
    folders = (local_path(item.url or "") for item in goal.inputs.requirements.all)
    has_folders = any(folder and folder.is_dir() for folder in folders)
    has_project = any((config.project, request.extras, request.dependency_groups))
    if has_project or config.lock or has_folders:
        return True
    return bool(goal.inputs.sources.with_role("first"))


def _read_inputs(
    config: Config, current: CurrentState, host: Host, run: Run, *, use_index: bool
) -> Inputs:
    saved = current.saved.state.resolution if current.saved.state else None
    inputs = config.bundled_inputs or Inputs()
    if config.bundled_inputs is None and config.profile is not None:
        from studio_installer.profiles.inputs import IndexNeededError, profile_inputs

        try:
            inputs = profile_inputs(config.profile, config, current, host, run, use_index=use_index)
        except IndexNeededError as error:
            if saved is not None:
                return saved.inputs
            inputs = Inputs(replaces_stack=True, warnings=(str(error),))
    request = config.request
    if request.no_default_stack:
        inputs = inputs._replace(replaces_stack=True)
    files = (request.requirements, request.constraints, request.overrides, request.no_deps)
    if any(files) or request.add:
        # The parser of requirements is slow to import, and the default stack does not need it.
        from studio_installer.requirements.request_files import with_request_files

        inputs = with_request_files(inputs, request, config.given.keys(), saved, host, run.environ)
    return inputs


def _require_bundle_fits(bundled: Resolution, host: Host) -> None:
    if bundled.platform != host.platform or not bundled.is_for_python(host):
        raise NoTorchError(
            f"This bundle is for Python {bundled.python} on {bundled.platform}, and the venv has "
            f"Python {host.python} on {host.platform}.",
            "Name a new folder with --venv, or make a bundle for this machine with --host.",
        )

"""Adds to a goal the requirements of its project, local folders and lock file."""

from collections.abc import Callable
from functools import cache, partial

from studio_installer.locks.inputs import with_lock, with_lock_if_it_serves
from studio_installer.model.errors import InputError
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.project import Workspace
from studio_installer.model.request_edits import without_retired
from studio_installer.model.requirements import PROJECT
from studio_installer.model.results import Caution
from studio_installer.project.built_metadata import with_built_metadata
from studio_installer.project.dependencies import Context, project_stamp
from studio_installer.project.features import features_named
from studio_installer.project.requirements import (
    project_inputs,
    python_limits,
    with_sources_of_folders,
)
from studio_installer.project.selection import ProjectSelection, as_preferences, with_backend_chosen
from studio_installer.project.torch_indexes import with_torch_indexes_as_preferences
from studio_installer.project.workspace import read_workspace
from studio_installer.pythons.limits import require_python_fits
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.requirements.reader import RequirementsReader
from studio_installer.util.run import Run


def with_declarations(goal: Goal, current: CurrentState, run: Run, *, use_index: bool) -> Goal:
    """Returns the goal with all its inputs. Raises if a `requires-python` excludes its Python."""
    workspace = goal.config.workspace
    request = goal.request
    state = current.saved.state
    named = features_named(request.extras, request.dependency_groups)
    if named and workspace is None and goal.config.lock is None:
        raise InputError(f"{named[0]} needs a project.", "Name its folder with --project.")
    workspace_of = cache(partial(read_workspace, run=run))

    def new_context() -> Context:
        installed = state.resolution.plan.requirements.all if state else ()
        reader = RequirementsReader(goal.host, run.environ, installed)
        no_sources = workspace.settings.no_sources if workspace else ()
        return Context(reader, workspace_of, goal.tables.moves_with_torch, no_sources)

    declared = Inputs()
    if workspace is not None:
        goal = _with_metadata_of_build(
            workspace, goal, current, new_context, run, use_index=use_index
        )
        assert goal.config.workspace is not None
        goal = _without_retired_features(goal, goal.config.workspace, current, run)
        named = features_named(goal.request.extras, goal.request.dependency_groups)
        assert goal.config.workspace is not None
        declared = ProjectSelection(goal.config.workspace, goal, current, new_context).inputs(named)
    inputs = _with_any_lock(declared, goal, current, run)
    inputs = with_sources_of_folders(inputs, new_context())
    require_python_fits(inputs.pythons, goal)
    if inputs.lock is not None:
        # The lock's labels and its pins of torch's runtime already suit this machine, so they stay.
        inputs = with_torch_indexes_as_preferences(inputs, goal.tables)
        return goal._replace(inputs=inputs._replace(preferred_variant=""))
    return goal._replace(inputs=as_preferences(inputs, goal))


def _without_retired_features(
    goal: Goal, workspace: Workspace, current: CurrentState, run: Run
) -> Goal:
    """Forgets the extras and groups that the user once chose, and that the project has dropped."""
    state = current.saved.state
    if state is None or workspace.project.is_dynamic:
        return goal
    retired = set(state.resolution.inputs.features) - set(workspace.features)
    named = features_named(goal.request.extras, goal.request.dependency_groups)
    # A lock file may have features that the project never had.
    staying = [each for each in named if each not in retired]
    offered = {
        "extras": [name for kind, name in staying if kind == "extra"],
        "dependency_groups": [name for kind, name in staying if kind == "group"],
    }
    request, warnings = without_retired(goal.request, offered, goal.config.given.keys())
    run.events.notify(Caution("left-out", warning) for warning in warnings)
    return goal._replace(config=goal.config._replace(request=request))


def _with_metadata_of_build(
    workspace: Workspace,
    goal: Goal,
    current: CurrentState,
    new_context: Callable[[], Context],
    run: Run,
    *,
    use_index: bool,
) -> Goal:
    """Fills in a project's dynamic metadata, by building it or from the result of the last run."""
    project = workspace.project
    state = current.saved.state
    if not project.is_dynamic:
        return goal
    stamp = project_stamp(project)
    saved = state.resolution.inputs if state else Inputs()
    stamps = {item.stamp for item in saved.requirements.install if item.origin == PROJECT}
    # With another Python, or changed code, the build may produce different metadata.
    is_saved_valid = (
        stamp in stamps
        and state is not None
        and state.resolution.is_for_python(goal.host)
        and not (goal.upgrade.allows(project.name) or current.inventory.outdated)
    )
    metadata = saved.built_metadata if stamp in stamps else ""
    if use_index and not is_saved_valid:
        # Imported here, as a healthy rerun builds nothing.
        from studio_installer.stages.project_metadata import build_metadata

        require_python_fits(python_limits(workspace), goal)
        settings = as_preferences(project_inputs(workspace, (), new_context()), goal)
        for_build = goal._replace(inputs=goal.inputs.plus(settings))
        metadata = build_metadata(project, for_build, current, run) or ""
    if not metadata:
        unknown = f"Only a build can determine the dependencies of {project.folder}"
        if use_index:
            note = f"{unknown}, so its extras are not chosen by the hardware."
            note += " Specify any that you need with --extra."
        else:
            note = f"{unknown}, and this command does not build it."
        return goal._replace(inputs=goal.inputs.plus(Inputs(notes=(note,))))
    workspace = workspace.with_project(with_built_metadata(project, metadata.encode()))
    return goal._replace(
        config=goal.config._replace(workspace=workspace),
        inputs=goal.inputs._replace(built_metadata=metadata),
    )


def _with_any_lock(declared: Inputs, goal: Goal, current: CurrentState, run: Run) -> Inputs:
    """Returns the goal's inputs plus the project's, using the lock file if one is usable."""
    path = goal.config.lock
    if path is None:
        return goal.inputs.plus(declared)
    base = goal._replace(inputs=goal.inputs._replace(backend=declared.backend))
    base = with_backend_chosen(base, current)
    unpinned = without_vendor_pins(declared, goal.tables)._replace(warnings=declared.warnings)
    if not goal.config.is_lock_implied:
        return with_lock(path, unpinned, base, current, run)
    outcome = with_lock_if_it_serves(path, unpinned, base, current, run)
    if isinstance(outcome, Inputs):
        return outcome
    warning = f"{path} is not followed. {outcome.reason}"
    if not goal.upgrade.everything:
        warning += " Its versions are kept wherever they fit."
    return goal.inputs.plus(declared).plus(Inputs(unused_lock=outcome, warnings=(warning,)))

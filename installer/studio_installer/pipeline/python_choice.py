"""Chooses the Python of a new venv: the running one, unless the project or torch needs another."""

from collections.abc import Callable

from studio_installer.model.errors import NeedsPythonError, NoTorchError
from studio_installer.model.goal import Config, Goal, Observed
from studio_installer.model.host import Interpreter
from studio_installer.pipeline.outcome import with_way_to_python
from studio_installer.pipeline.pythons import installed_pythons, python_for_new_venv
from studio_installer.util.run import Run

GoalFor = Callable[[Interpreter], Goal]


def goal_with_best_python(goal_for: GoalFor, config: Config, found: Observed, run: Run) -> Goal:
    """Returns the goal under the first Python that fits it."""
    python = found.existing_python or python_for_new_venv(config, run)
    goal: Goal | None = None
    try:
        goal = goal_for(python)
        misfit = goal.selection.refusal if goal.selection else None
    except NeedsPythonError as error:
        misfit = error
    is_fixed = (
        found.scaffold.python or config.request.python or config.options.host or config.bundle
    )
    if isinstance(misfit, NeedsPythonError) and not is_fixed:
        for other in installed_pythons(run):
            if better := _goal_if_it_fits(goal_for, other, goal):
                run.events.warning(
                    f"{misfit.message} The venv gets Python {other.version} ({other.base})."
                )
                return better
    if goal is None:
        assert isinstance(misfit, NeedsPythonError)
        raise with_way_to_python(misfit, config, found)
    return goal


def _goal_if_it_fits(goal_for: GoalFor, python: Interpreter, first: Goal | None) -> Goal | None:
    try:
        goal = goal_for(python)
    except NoTorchError:
        return None
    if goal.selection is None:
        return goal
    # Another Python must not cost the GPU.
    backend = first.selection.backend if first and first.selection else goal.selection.backend
    return goal if goal.selection.builds and goal.selection.backend == backend else None

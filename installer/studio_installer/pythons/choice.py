"""Chooses a venv's Python: its present one or the running one, unless that is unsuitable."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from studio_installer.model.errors import (
    ConflictError,
    NeedsPythonError,
    NetworkError,
    NoTorchError,
    UnresolvableError,
    WheelsElsewhereError,
)
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.host import Interpreter
from studio_installer.pythons.initial import python_for_new_venv
from studio_installer.util.run import Run

T = TypeVar("T")
GoalFor = Callable[[Interpreter], Goal]


def goal_with_best_python(
    goal_for: GoalFor, config: Config, current: CurrentState, run: Run
) -> Goal:
    """Returns the goal for the first Python that suits the requirements and torch."""
    python = current.existing_python or python_for_new_venv(current.machine, config, run)
    goal: Goal | None = None
    try:
        goal = goal_for(python)
        misfit = goal.selection.refusal if goal.selection else None
    except NeedsPythonError as error:
        misfit = error
    if isinstance(misfit, NeedsPythonError) and may_change_python(
        config, current, is_demanded=not goal
    ):
        others = _other_pythons(misfit, config, current, run)
        if current.existing_python is not None:
            # With the same minor version, its packages can stay.
            others = sorted(others, key=lambda other: other.short != python.short)
        for other in others:
            if better := _goal_if_it_fits(goal_for, other, goal):
                run.events.warning(
                    "python", f"{misfit.message} The venv gets Python {other.version}."
                )
                return better
    if goal is None:
        assert isinstance(misfit, NeedsPythonError)
        raise with_python_fix(misfit, config, current, run)
    return goal


def with_python_for_wheels(
    act: Callable[[Config], T], config: Config, current: CurrentState, run: Run
) -> T:
    """Calls `act` to plan or install, and retries with another Python if only that has wheels.

    This applies only to a new venv. If no such Python is available, the run continues with the
    first Python, and builds from source.
    """
    if current.existing_python or not may_change_python(config, current, is_demanded=False):
        return act(config)
    try:
        return act(config._replace(may_change_python=True))
    except WheelsElsewhereError as error:
        misfit = error
    wanted = set(misfit.pythons)
    for python in _other_pythons(misfit, config, current, run):
        if python.short not in wanted:
            continue
        wanted.remove(python.short)
        run.events.warning("python", f"{misfit.message} Trying Python {python.short} for the venv.")
        try:
            return act(config._replace(may_change_python=True, chosen_python=python.short))
        except WheelsElsewhereError as error:
            misfit = error
            wanted.intersection_update(error.pythons)
        except (NoTorchError, ConflictError, NetworkError) as error:
            if isinstance(error, UnresolvableError) and error.is_build:
                raise
            run.events.log(f"Python {python.short} is no better: {error.message}")
    return act(config)


def _other_pythons(
    misfit: NeedsPythonError, config: Config, current: CurrentState, run: Run
) -> Iterable[Interpreter]:
    # Imported here, as a healthy rerun looks for no Python.
    from studio_installer.pythons.search import other_pythons

    return other_pythons(misfit, current.machine, config, run)


def with_python_fix(
    error: NeedsPythonError, config: Config, current: CurrentState, run: Run
) -> NoTorchError:
    """Returns the error with the advice that applies to this venv."""
    if config.host_file:
        return error
    from studio_installer.pythons.sources import python_unavailable_error

    result = python_unavailable_error(error.message, error.version, config, run)
    if not may_change_python(config, current, is_demanded=bool(error.specifier)):
        result.fix = f"Pass --python {error.version}, and a new --venv if that exists."
        if config.request.python and "python" not in config.given:
            result.fix += f" This venv keeps the --python {config.request.python} that made it."
    result.fix = f"{result.fix} {error.more}".strip()
    return result


def may_change_python(config: Config, current: CurrentState, *, is_demanded: bool) -> bool:
    """Whether the installer may choose another Python.

    A venv that the installer manages changes its Python only if `is_demanded`, which means that its
    project or lock file requires another.
    """
    if config.request.python or config.chosen_python or config.host_file or config.bundle:
        return False
    if current.saved.state is not None:
        return is_demanded
    return current.scaffold.python is None


def _goal_if_it_fits(goal_for: GoalFor, python: Interpreter, first: Goal | None) -> Goal | None:
    """Returns the goal for another Python, or None if that has no torch for the same backend."""
    try:
        goal = goal_for(python)
    except NoTorchError:
        return None
    if goal.selection is None:
        return goal
    # Changing the Python must not lose GPU support.
    backend = first.selection.backend if first and first.selection else goal.selection.backend
    return goal if goal.selection.builds and goal.selection.backend == backend else None

"""Follows a project's `.python-version` if it works on this machine, or else warns why not."""

from studio_installer.model.errors import NoTorchError
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.inputs import Inputs
from studio_installer.pythons.choice import GoalFor, goal_with_best_python, may_change_python
from studio_installer.pythons.initial import python_named
from studio_installer.pythons.limits import matches, pinned_release, pinned_series
from studio_installer.util import interpreter
from studio_installer.util.run import Run


def goal_with_pinned_python(
    goal_for: GoalFor, config: Config, current: CurrentState, run: Run
) -> Goal:
    """Returns the goal for the project's pinned Python if possible, or else for the best one."""
    pin, state = config.python_pin, current.saved.state
    if pin is None or config.host_file:
        return goal_with_best_python(goal_for, config, current, run)
    exact, series = pinned_release(pin.wanted), pinned_series(pin.wanted)
    earlier = state.resolution.inputs.python_pin if state else ""
    # A working venv changes its Python only when the project's pin has changed.
    may_change = may_change_python(config, current, is_demanded=earlier not in ("", pin.wanted))
    goal, reason = None, "That is no version of CPython."
    if exact and series and may_change:
        # An existing venv does not change its Python for a different patch release.
        versions = [series] if state else [exact, series]
        goal, reason = _goal_with_one_of(versions, goal_for, config, current, run)
    elif series:
        reason = "It was chosen otherwise."
        if current.existing_python:
            reason = "A venv keeps its Python: name a new folder with --venv to follow that file."
    goal = goal or goal_with_best_python(goal_for, config, current, run)
    from_pin = Inputs(python_pin=pin.wanted)
    is_followed = series is not None and matches(goal.python, series)
    if not is_followed and not config.request.python:
        warning = f"{pin.file} asks for {pin.wanted:.80}, and the Python is {goal.python.version}."
        from_pin = from_pin._replace(warnings=(f"{warning} {reason}",))
    return goal._replace(inputs=goal.inputs.plus(from_pin))


def _goal_with_one_of(
    versions: list[str], goal_for: GoalFor, config: Config, current: CurrentState, run: Run
) -> tuple[Goal | None, str]:
    """Returns the goal for the first version that works, or None and why the last one failed."""
    reason = ""
    present = current.existing_python or interpreter.running()
    for version in dict.fromkeys(versions):
        try:
            python = present
            if not matches(present, version):
                python = python_named(version, current.machine, config, run)
            goal = goal_for(python)
        except NoTorchError as error:
            reason = error.message
            continue
        if goal.selection is None or goal.selection.refusal is None:
            return goal, ""
        reason = goal.selection.refusal.message
    return None, reason

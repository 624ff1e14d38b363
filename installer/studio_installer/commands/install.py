"""`install`. A fresh install, an upgrade and a repair are one procedure."""

from functools import partial

from studio_installer.model.errors import NetworkError, OwnBuildError
from studio_installer.model.goal import Config, Goal, Observed
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Installed
from studio_installer.pythons.choice import with_python_for_wheels
from studio_installer.pythons.limits import as_seen_with_python
from studio_installer.stages.config import read_config, without_lock_if_in_the_way
from studio_installer.stages.goal import read_goal
from studio_installer.stages.observe import audit_fetched_python, observe
from studio_installer.stages.outcome import healthy
from studio_installer.stages.work import work_needed
from studio_installer.state.loading import load_saved
from studio_installer.transaction.target_venv import lock_and_recover
from studio_installer.util.run import Run


def install(options: RunOptions, run: Run) -> Installed:
    """Works out what the venv should be, compares that with what is there, and closes the gap."""
    with lock_and_recover(options, run) as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        found = observe(venv, saved, config, run)
        attempt = partial(without_lock_if_in_the_way, partial(_install, found=found, run=run))
        return with_python_for_wheels(attempt, config, found, run)


def _install(config: Config, found: Observed, run: Run) -> Installed:
    goal = read_goal(config, found, run)
    found = _with_new_python_audited(found, goal)
    if goal.python.to_fetch or found.damaged_python:
        # These imports wait, so that a healthy rerun loads no index, uv, httpx or pip.
        from studio_installer.stages.provide_python import with_python_provided

        try:
            found = with_python_provided(goal.python, config, found, run)
        except NetworkError as error:
            if config.python_pin is None or found.damaged_python or config.request.python:
                raise
            run.cancel.resume_work()
            run.events.warning(f"{config.python_pin.file} is not followed. {error.message}")
            return _install(config._replace(python_pin=None), found, run)
        goal = read_goal(config, found, run)
    found = as_seen_with_python(found, goal.python)
    work = work_needed(goal, found)
    run.events.note_problems(work.problems)
    if not work.is_needed and not work.recheck.is_needed:
        return healthy(goal, found, work, run)

    from studio_installer.reconcile.loop import reconcile

    try:
        return reconcile(goal, found, work, run)
    except OwnBuildError as error:
        # All is undone, so the venv is as it was found.
        run.cancel.resume_work()
        names, cause = ", ".join(sorted(error.packages)), error.message.splitlines()[1].strip()
        run.events.warning(f"Your own build of {names} fails ({cause}). Trying the release.")
        return _install(config, found._replace(giving_way=found.giving_way | error.packages), run)


def _with_new_python_audited(found: Observed, goal: Goal) -> Observed:
    """Notes any damage in a fetched Python that the venv is about to get."""
    state = found.saved.state
    if found.damaged_python or (state and state.interpreter == goal.python.base):
        return found
    home, problems = audit_fetched_python(goal.python.base, deep=goal.config.deep)
    inventory = found.inventory._replace(problems=(*problems, *found.inventory.problems))
    return found._replace(damaged_python=home, inventory=inventory)

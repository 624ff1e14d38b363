"""`install`, `add`, `remove` and `upgrade`. They and a repair all follow this one procedure."""

from functools import partial

from studio_installer.model.errors import InstallError, NetworkError, OwnBuildError
from studio_installer.model.goal import (
    Config,
    CurrentState,
    Goal,
    HeadersNeededError,
    ToolNeededError,
)
from studio_installer.model.layout import Venv
from studio_installer.model.request import RunOptions
from studio_installer.model.request_edits import package_of
from studio_installer.model.results import Installed
from studio_installer.pythons.choice import with_python_for_wheels
from studio_installer.pythons.limits import after_python_change
from studio_installer.stages.config import read_config, retry_without_implied_lock
from studio_installer.stages.goal import read_goal
from studio_installer.stages.observe import audit_fetched_python, observe
from studio_installer.stages.outcome import healthy
from studio_installer.stages.removal import with_names_checked
from studio_installer.stages.work import work_needed
from studio_installer.state.loading import load_saved
from studio_installer.transaction.target_venv import OwnVenv, sharing_until_change
from studio_installer.util.run import Run


def install(options: RunOptions, run: Run) -> Installed:
    """Works out what the venv should contain, and changes whatever differs from that."""

    def act(venv: Venv, own_venv: OwnVenv) -> Installed:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = with_names_checked(config, observe(venv, saved, config, run))
        return install_into(current, config, run, own_venv)

    return sharing_until_change(act, options, run)


def install_into(
    current: CurrentState, config: Config, run: Run, own_venv: OwnVenv = lambda: None
) -> Installed:
    """Brings a venv that is locked and observed to its goal."""
    conda = run.environ.get("CONDA_DEFAULT_ENV", "base")
    if current.existing_python is None and current.venv and conda != "base":
        message = f"The conda environment {conda} is left alone, for the venv {current.venv.root}."
        run.events.warning("conda", message)
    attempt = partial(
        retry_without_implied_lock, partial(_install_equipped, current, run, own_venv)
    )
    try:
        return with_python_for_wheels(attempt, config, current, run)
    except InstallError as error:
        _point_at_earlier_additions(error, config, current)
        raise


def _point_at_earlier_additions(error: InstallError, config: Config, current: CurrentState) -> None:
    """Adds to an error's fix that `remove` takes back an earlier `add` which is involved in it."""
    if current.saved.state is None:
        return
    saved = current.saved.state.resolution
    lines = (line for line in saved.request.add if line in config.request.add)
    names = sorted(error.packages.intersection(package_of(line, saved.plan) for line in lines))
    if names:
        error.earlier_additions = tuple(names)
        commands = " or ".join(f"`remove {name}`" for name in names)
        error.fix = (
            f"You added {' and '.join(names)} earlier: {commands} takes that back. {error.fix}"
        )


def _install_equipped(
    current: CurrentState, run: Run, own_venv: OwnVenv, config: Config
) -> Installed:
    """Installs, and starts again whenever the machine turns out to lack what can be supplied."""
    config = config._replace(build_tools={})
    while True:
        try:
            return _install(config, current, run, own_venv)
        except (ToolNeededError, HeadersNeededError) as lack:
            # Imported here, as a healthy rerun lacks nothing.
            from studio_installer.stages.equipping import equipped

            run.cancel.resume_work()
            config = equipped(config, lack, current, run)


def _install(config: Config, current: CurrentState, run: Run, own_venv: OwnVenv) -> Installed:
    goal = read_goal(config, current, run)
    current = _with_new_python_audited(current, goal)
    if goal.python.to_fetch or current.damaged_python:
        # Imported here, as is `reconcile`, so that a healthy rerun loads no index, uv, httpx or
        # pip.
        from studio_installer.stages.provide_python import with_python_provided

        own_venv()
        try:
            current = with_python_provided(goal.python, config, current, run)
        except NetworkError as error:
            if config.python_pin is None or current.damaged_python or config.request.python:
                raise
            run.cancel.resume_work()
            run.events.warning(
                "python", f"{config.python_pin.file} is not followed. {error.message}"
            )
            return _install(config._replace(python_pin=None), current, run, own_venv)
        goal = read_goal(config, current, run)
    current = after_python_change(current, goal.python)
    work = work_needed(goal, current)
    run.events.note_problems(work.problems)
    if not work.is_needed and not work.recheck.is_needed:
        return healthy(goal, current, work, run)

    from studio_installer.reconcile.loop import reconcile

    try:
        return reconcile(goal, current, work, run, own_venv)
    except OwnBuildError as error:
        # The transaction has been undone, so `current` still describes the venv.
        run.cancel.resume_work()
        names = ", ".join(sorted(error.packages))
        cause = error.message.splitlines()[1].strip()
        run.events.warning(
            "own-build", f"Your own build of {names} fails ({cause}). Trying the release."
        )
        failed = current.failed_own_builds | error.packages
        return _install(config, current._replace(failed_own_builds=failed), run, own_venv)


def _with_new_python_audited(current: CurrentState, goal: Goal) -> CurrentState:
    """Adds to the current state any damage in a fetched Python that the venv is about to use."""
    state = current.saved.state
    if current.damaged_python or (state and state.interpreter == goal.python.base):
        return current
    home, problems = audit_fetched_python(goal.python.base, deep=goal.config.deep)
    inventory = current.inventory._replace(problems=(*problems, *current.inventory.problems))
    return current._replace(damaged_python=home, inventory=inventory)

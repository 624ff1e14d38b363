"""`run`: repairs the venv if it needs that, and says which program to start in it."""

from studio_installer.commands.install import install_into
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.goal import CurrentState
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Installed, Launch, Summary
from studio_installer.stages.config import read_config
from studio_installer.stages.observe import observe
from studio_installer.stages.removal import with_names_checked
from studio_installer.state.loading import load_saved
from studio_installer.studios.programs import activated, located
from studio_installer.transaction.target_venv import lock_and_recover
from studio_installer.util.run import Run


def run_program(options: RunOptions, run: Run) -> Launch:
    """Returns the program to start. The caller starts it, once the venv and the cache are free."""
    if not options.operands:
        raise InputError(
            "run needs the name of a program.", "Write, for example: run python train.py"
        )
    with lock_and_recover(options, run) as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = with_names_checked(config, observe(venv, saved, config, run))
        try:
            installed = install_into(current, config, run)
        except NetworkError as error:
            installed = _as_it_is(current, error, run)
    environment = activated(venv, run.environ)
    return Launch(installed, located(options.operands, venv, environment), environment)


def _as_it_is(current: CurrentState, error: NetworkError, run: Run) -> Installed:
    """Accepts a proven and undamaged venv when only the network keeps it from catching up."""
    state = current.saved.state
    if state is None or current.inventory.problems:
        raise error
    cause = error.message.splitlines()[0]
    run.events.warning("source-unreachable", f"{cause} The venv is used as it is, without changes.")
    plan = state.resolution.plan
    summary = Summary(plan.build, plan.versions, venv=current.venv, capabilities=state.capabilities)
    summary = summary._replace(tools=plan.tools)
    return Installed(summary, state.verified)

"""The stage that fetches or repairs the venv's base Python."""

from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.host import Interpreter
from studio_installer.pythons.fetching import fetch_python, repair_python
from studio_installer.stages.observe import observe
from studio_installer.util.run import Run


def with_python_provided(
    python: Interpreter, config: Config, current: CurrentState, run: Run
) -> CurrentState:
    """Fetches or repairs the base Python, and observes the venv again.

    The problems that were found before are kept in the result.
    """
    if current.damaged_python is not None:
        repair_python(current.damaged_python, current.machine, config, run)
    if python.to_fetch is not None:
        fetch_python(python.to_fetch, current.machine, config, run)
    again = observe(current.venv, current.saved, config, run)
    problems = tuple(dict.fromkeys(current.inventory.problems + again.inventory.problems))
    return again._replace(inventory=again.inventory._replace(problems=problems))

"""Refuses to replace packages while a job uses the venv, as it could fail at its next import."""

import os

from studio_installer.host.processes import processes
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import BusyError
from studio_installer.model.goal import Goal
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Changes
from studio_installer.tables.loading import load_tables
from studio_installer.util.locations import constraints_folder
from studio_installer.util.run import Run
from studio_installer.venv.jobs import jobs_among, packages_leaving

_SHOWN = 3
_FIX = "Close the studio, or let the job end, and run this again. Or add --even-if-running."


def require_no_jobs(changes: Changes, applied: Applied, goal: Goal, venv: Venv, run: Run) -> None:
    """Raises if the changes take away a package that a running job may have been using."""
    names = [
        name for name in packages_leaving(changes, applied.inventory) if name not in applied.fresh
    ]
    if not names or goal.config.even_if_running:
        return
    jobs = jobs_among(processes(venv.root, run.environ), os.getpid(), goal.tables)
    if jobs:
        # A command line may contain a secret, so only the process IDs are shown.
        pids = _first_few([str(job.pid) for job in jobs])
        raise BusyError(
            f"A job is running in {venv.root} (process {pids}), and could fail if "
            f"{_first_few(names)} were replaced or removed. Nothing was changed.",
            _FIX,
        )


def require_idle(venv: Venv, run: Run) -> None:
    """Raises if any job is running in the venv, for a change that takes more than packages."""
    tables = load_tables([constraints_folder()])
    if jobs := jobs_among(processes(venv.root, run.environ), os.getpid(), tables):
        pids = _first_few([str(job.pid) for job in jobs])
        raise BusyError(
            f"A job is running in {venv.root} (process {pids}). Nothing was changed.", _FIX
        )


def _first_few(words: list[str]) -> str:
    more = f" and {len(words) - _SHOWN} more" if len(words) > _SHOWN else ""
    return ", ".join(words[:_SHOWN]) + more

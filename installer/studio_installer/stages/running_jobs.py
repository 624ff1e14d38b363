"""Refuses to replace packages while a job uses the venv, as it could fail at its next import."""

import os
from functools import partial

from studio_installer.host.processes import processes
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import BusyError
from studio_installer.model.goal import Goal
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Changes
from studio_installer.model.tables import Tables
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
    danger = f", and could fail if {_first_few(names)} were replaced or removed"
    run.patiently(
        partial(_refuse_jobs, venv, danger, goal.tables, run), goal.config.seconds_for_jobs
    )


def require_idle(venv: Venv, run: Run, seconds: float) -> None:
    """Raises if a job still runs in the venv after a wait, for a change of more than packages."""
    run.patiently(
        partial(_refuse_jobs, venv, "", load_tables([constraints_folder()]), run), seconds
    )


def _refuse_jobs(venv: Venv, danger: str, tables: Tables, run: Run) -> None:
    if jobs := jobs_among(processes(venv.root, run.environ), os.getpid(), tables):
        # A command line may contain a secret, so only the process IDs are shown.
        pids = _first_few([str(job.pid) for job in jobs])
        message = f"A job is running in {venv.root} (process {pids}){danger}. Nothing was changed."
        raise BusyError(message, _FIX)


def _first_few(words: list[str]) -> str:
    more = f" and {len(words) - _SHOWN} more" if len(words) > _SHOWN else ""
    return ", ".join(words[:_SHOWN]) + more

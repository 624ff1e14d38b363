"""Decides which processes are jobs that use the venv, and which changes could break them."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from studio_installer.model.installed import Inventory
from studio_installer.model.jobs import Process
from studio_installer.model.plan import Changes
from studio_installer.model.tables import Tables


def packages_leaving(changes: Changes, inventory: Inventory) -> list[str]:
    """Returns the installed packages that are replaced or removed, and not merely repaired."""
    names = {*changes.remove, *(package.name for package in changes.install)}
    return sorted((names & inventory.dists.keys()) | {dist.name for dist in inventory.superseded})


def jobs_among(processes: Sequence[Process], own_pid: int, tables: Tables) -> list[Process]:
    """Returns the processes that use the venv and count as jobs.

    That excludes the installer, its ancestors and descendants, and editors' tools.
    """
    by_pid = {process.pid: process for process in processes}
    own_ancestors = {process.pid for process in _with_ancestors(own_pid, by_pid)}

    def is_tool(process: Process) -> bool:
        command = process.command.replace("\\", "/").lower()
        return any(fnmatchcase(command, pattern) for pattern in tables.editor_tools)

    return [
        process
        for process in processes
        if process.is_in_venv
        and process.pid not in own_ancestors
        and not is_tool(process)
        and all(each.pid != own_pid for each in _with_ancestors(process.pid, by_pid))
    ]


def _with_ancestors(pid: int, by_pid: Mapping[int, Process]) -> Iterator[Process]:
    """Yields a process and its ancestors. Windows reuses process IDs, so there can be a cycle."""
    seen = set()
    while pid in by_pid and pid not in seen:
        seen.add(pid)
        yield by_pid[pid]
        pid = by_pid[pid].parent

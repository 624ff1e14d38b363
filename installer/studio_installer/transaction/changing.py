"""Locks a managed folder, recovers from a killed run, and wraps changes in a transaction."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from studio_installer.model.installed import SIZE
from studio_installer.model.layout import RUN_LOCK, SET_ASIDE, ManagedFolder
from studio_installer.model.wording import human_size
from studio_installer.transaction import journal, run_lock
from studio_installer.transaction.journal import Transaction
from studio_installer.transaction.journal_file import Move
from studio_installer.transaction.renaming import require_inside
from studio_installer.transaction.sweeping import stat_records, sweep, work_folders
from studio_installer.util.run import Run

AnyTransaction = TypeVar("AnyTransaction", bound=Transaction)
_SET_ASIDE_SHOWN = 10


@contextlib.contextmanager
def change_folder(folder: Path, run: Run) -> Iterator[Transaction]:
    """Locks a folder and starts a transaction in it, which is undone unless it is committed."""
    managed = ManagedFolder(folder)
    with lock_folder(managed, run), undone_unless_committed(Transaction(managed), run) as tx:
        yield tx


@contextlib.contextmanager
def lock_folder(
    managed: ManagedFolder, run: Run, previous: Callable[[], str | None] = lambda: None
) -> Iterator[None]:
    """Takes the exclusive lock, then undoes and cleans up whatever a killed run left behind.

    `previous` is called after the undo. It returns the name of the work folder to keep for
    `rollback`, or None.
    """
    require_inside(managed.root, [RUN_LOCK])
    with run_lock.for_changing(managed, run):
        if journal.journal_path(managed).exists():
            run.events.stage("recover")
            journal.undo(managed)
            run.events.warning(
                "recovered", "An earlier run was interrupted; its changes are undone."
            )
        if work_folders(managed):
            report_set_aside(sweep(managed, keep=previous()), managed, run)
        yield


@contextlib.contextmanager
def undone_unless_committed(
    tx: AnyTransaction, run: Run, previous: str | None = None
) -> Iterator[AnyTransaction]:
    """Aborts a transaction that the block did not commit, and reports the files it set aside."""
    try:
        yield tx
    finally:
        if not tx.committed:
            run.cancel.stop_work()
            tx.abort(previous)
        report_set_aside(tx.set_aside_moves, tx.managed, run)


def report_set_aside(moves: Sequence[Move], managed: ManagedFolder, run: Run) -> None:
    """Tells the user where their files were moved. The log lists them all."""
    sizes = [_size_of(managed.root / place) for _, place in moves]
    lines = [
        f"{path} was set aside as {managed.root / place} ({human_size(size)})"
        for (path, place), size in zip(moves, sizes, strict=True)
    ]
    for line in lines[:_SET_ASIDE_SHOWN]:
        run.events.warning("set-aside", line)
    if more := lines[_SET_ASIDE_SHOWN:]:
        run.events.log("\n".join(more))
        size = human_size(sum(sizes[_SET_ASIDE_SHOWN:]))
        run.events.warning(
            "set-aside",
            f"{len(more)} more files ({size}) were set aside in {managed.root / SET_ASIDE}",
        )


def _size_of(path: Path) -> int:
    return sum(record[SIZE] for record in stat_records(path.parent, [path.name]).values())

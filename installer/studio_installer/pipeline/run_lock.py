"""Takes hold of the venv for a run, and undoes what a killed or a failed run left."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from studio_installer.formats.journal import Move
from studio_installer.formats.state import read_prefix
from studio_installer.model.goal import Observed
from studio_installer.model.installed import SIZE
from studio_installer.model.layout import (
    PENDING_REQUEST,
    RUN_LOCK,
    SET_ASIDE,
    STATE_FILES,
    UNFINISHED,
    Venv,
)
from studio_installer.model.request import RunOptions
from studio_installer.model.wording import human_size
from studio_installer.report.logs import venv_line
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import same_folder, write_whole
from studio_installer.util.locations import as_others_see_it
from studio_installer.util.run import Run
from studio_installer.venv import journal, runlock
from studio_installer.venv.journal import Transaction
from studio_installer.venv.renaming import require_inside
from studio_installer.venv.saved import load_record, load_state
from studio_installer.venv.sweeping import as_they_are, sweep, work_folders
from studio_installer.venv.target import choose_target, is_usable_as_venv

_SET_ASIDE_SHOWN = 10


@contextlib.contextmanager
def lock_and_recover(options: RunOptions, run: Run) -> Iterator[Venv]:
    """Holds the target venv for a change, after undoing any transaction that was killed.

    One that cannot be written is held for reading, as it may need no change.
    """
    venv = Venv(as_others_see_it(_target(options, run).root, RUN_LOCK))
    is_read_only = os.path.isdir(venv.ours) and not os.access(venv.ours, os.W_OK)
    may_only_read = is_read_only and not journal.journal_path(venv).exists()
    with runlock.for_reading(venv) if may_only_read else hold_and_recover(venv, run):
        yield venv


@contextlib.contextmanager
def hold_and_recover(venv: Venv, run: Run) -> Iterator[None]:
    """Does as `lock_and_recover` for any folder that transactions change, such as a bundle's."""
    require_inside(venv.root, [RUN_LOCK])
    with runlock.for_changing(venv, run):
        if journal.journal_path(venv).exists():
            run.events.stage("recover")
            journal.undo(venv)
            run.events.warning("An earlier run was interrupted; its changes are undone.")
        if work_folders(venv):
            state = load_state(venv)
            name_set_aside(sweep(venv, keep=state.previous if state else None), venv, run)
        yield


@contextlib.contextmanager
def lock_for_reading(options: RunOptions, run: Run) -> Iterator[Venv]:
    """Holds the target venv for a command that changes nothing."""
    venv = _target(options, run)
    with runlock.for_reading(venv):
        yield venv


@contextlib.contextmanager
def transaction(found: Observed, run: Run) -> Iterator[Transaction]:
    """Undoes all that the block did unless it committed. A venv that it made goes again."""
    venv, state = found.venv, found.saved.state
    assert venv is not None
    try:
        with changing(venv, run, previous=state.previous if state else None) as tx:
            yield tx
    finally:
        if not journal.journal_path(venv).exists():
            delete_record(venv.root / PENDING_REQUEST)
            if not is_usable_as_venv(venv):
                write_whole(venv.root / UNFINISHED, b"")


@contextlib.contextmanager
def changing(venv: Venv, run: Run, previous: str | None = None) -> Iterator[Transaction]:
    """Gives a transaction that is undone unless it commits, and names what it sets aside."""
    tx = Transaction(venv)
    try:
        yield tx
    finally:
        if not tx.committed:
            run.cancel.stop_work()
            tx.abort(previous)
        name_set_aside(tx.set_aside_paths, venv, run)


def name_set_aside(moves: Sequence[Move], venv: Venv, run: Run) -> None:
    """Tells the user where their files are now. The log has them all."""
    sizes = [_size_of(venv.root / place) for _, place in moves]
    lines = [
        f"{path} was set aside as {venv.root / place} ({human_size(size)})"
        for (path, place), size in zip(moves, sizes, strict=True)
    ]
    for line in lines[:_SET_ASIDE_SHOWN]:
        run.events.warning(line)
    if more := lines[_SET_ASIDE_SHOWN:]:
        run.events.log("\n".join(more))
        size = human_size(sum(sizes[_SET_ASIDE_SHOWN:]))
        run.events.warning(
            f"{len(more)} more files ({size}) were set aside in {venv.root / SET_ASIDE}"
        )


def _size_of(path: Path) -> int:
    return sum(record[SIZE] for record in as_they_are(path.parent, [path.name]).values())


def _target(options: RunOptions, run: Run) -> Venv:
    """Returns the venv, by the path that its launchers have if another one leads to it too."""
    venv = choose_target(options.venv, run.environ, as_script=options.as_script)
    run.events.log(venv_line(venv.root))
    prefix = load_record(read_prefix, venv.root / STATE_FILES[0])
    return Venv(Path(prefix)) if prefix and same_folder(prefix, venv.root) else venv

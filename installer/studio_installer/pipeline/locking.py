"""Takes hold of the venv for a run, and undoes what a killed or a failed run left."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from studio_installer.formats.state import read_prefix
from studio_installer.model.goal import Observed
from studio_installer.model.layout import OURS, PENDING_REQUEST, STATE_FILES, Venv
from studio_installer.model.request import RunOptions
from studio_installer.util.files import list_folder, remove_tree, same_folder
from studio_installer.util.run import Run
from studio_installer.venv import journal, runlock
from studio_installer.venv.journal import Transaction
from studio_installer.venv.saved import load_record, load_state
from studio_installer.venv.target import choose_target

_SET_ASIDE_SHOWN = 10


@contextlib.contextmanager
def lock_and_recover(options: RunOptions, run: Run) -> Iterator[Venv]:
    """Holds the target venv for a change, after undoing any transaction that was killed."""
    venv = _target(options, run)
    with runlock.for_changing(venv, run):
        if journal.journal_path(venv).exists():
            run.events.stage("recover")
            journal.undo(venv)
            run.events.warning("An earlier run was interrupted; its changes are undone.")
        if journal.work_folders(venv):
            state = load_state(venv)
            journal.sweep(venv, keep=state.previous if state else None)
        yield venv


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
    tx = Transaction(venv)
    before = {*list_folder(venv.root), OURS}
    try:
        yield tx
    finally:
        if not tx.committed:
            run.cancel.stop_work()
            journal.undo(venv)
            journal.sweep(venv, keep=state.previous if state else None)
            if found.existing_python is None:
                for name in set(list_folder(venv.root)) - before:
                    remove_tree(venv.root / name)
            remove_tree(venv.root / PENDING_REQUEST)
    for path, place in tx.set_aside_paths[:_SET_ASIDE_SHOWN]:
        run.events.warning(f"{path} was set aside as {venv.root / place}")
    if (more := len(tx.set_aside_paths) - _SET_ASIDE_SHOWN) > 0:
        run.events.warning(f"{more} more files were set aside in {venv.root / tx.aside_folder}")


def _target(options: RunOptions, run: Run) -> Venv:
    """Returns the venv, by the path that its launchers have if another one leads to it too."""
    venv = choose_target(options.venv, run.environ, as_script=options.as_script)
    prefix = load_record(read_prefix, venv.root / STATE_FILES[0])
    return Venv(Path(prefix)) if prefix and same_folder(prefix, venv.root) else venv

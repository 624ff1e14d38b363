"""The lock and recover stages, and the frame that undoes a failed run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from studio_installer.formats.request import write_pending_request
from studio_installer.formats.state import read_state
from studio_installer.model.layout import OURS, PENDING_REQUEST, STATE_FILES
from studio_installer.pipeline.situation import Situation
from studio_installer.util.files import list_folder, remove_tree, same_folder, write_whole
from studio_installer.util.run import Run
from studio_installer.uv.venvs import create_venv
from studio_installer.venv import journal, runlock
from studio_installer.venv.journal import Transaction
from studio_installer.venv.saved import load_record, load_saved
from studio_installer.venv.target import Venv, choose_target


def target(run: Run) -> Venv:
    """Reached by another path to the same folder, a venv keeps the one that its launchers have."""
    venv = choose_target(run.options.venv, run.environ, as_script=run.options.as_script)
    state = load_record(read_state, venv.root / STATE_FILES[0])
    prefix = state.prefix if state else None
    return (
        Venv(Path(prefix))
        if prefix and prefix != str(venv.root) and same_folder(prefix, venv.root)
        else venv
    )


@contextlib.contextmanager
def exclusive(run: Run) -> Iterator[Venv]:
    venv = target(run)
    with runlock.held(venv):
        if journal.journal_path(venv).exists():
            run.events.stage("recover")
            journal.undo(venv)
            run.events.warning("An earlier run was interrupted; its changes are undone.")
        if journal.work_folders(venv):
            state = load_saved(venv).state
            journal.sweep(venv, state and state.previous)
        yield venv


@contextlib.contextmanager
def transaction(now: Situation) -> Iterator[Transaction]:
    """Whatever leaves the block without a commit is undone. A venv that it made goes again."""
    venv = now.venv
    assert venv is not None
    tx, new = Transaction(venv), not venv.exists()
    before = set(list_folder(venv.root)) | {OURS}
    try:
        if now.state is None:
            write_whole(venv.root / PENDING_REQUEST, write_pending_request(now.request))
        if new:
            create_venv(venv.root, now.python, now.run)
        yield tx
    except BaseException:
        if not tx.committed:
            now.run.cancel.stop_work()
            journal.undo(venv)
            journal.sweep(venv, now.state and now.state.previous)
            for name in set(list_folder(venv.root)) - before if new else ():
                remove_tree(venv.root / name)
            remove_tree(venv.root / PENDING_REQUEST)
        raise
    for path, place in tx.set_aside_paths[:10]:
        now.run.events.warning(f"{path} was set aside as {venv.root / place}")
    if len(tx.set_aside_paths) > 10:
        now.run.events.warning(
            f"{len(tx.set_aside_paths) - 10} more files were set aside in "
            f"{venv.root / tx.aside_folder}"
        )

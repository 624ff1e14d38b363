"""Locks the target venv for a run, and undoes what a killed or failed run left behind."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from studio_installer.model.goal import CurrentState
from studio_installer.model.layout import (
    JOURNAL,
    PENDING_MOVE,
    PENDING_REQUEST,
    RUN_LOCK,
    RUN_OWNER,
    STATE_FILES,
    UNFINISHED,
    Venv,
)
from studio_installer.model.request import RunOptions
from studio_installer.state.loading import load_record, load_state
from studio_installer.state.state_file import read_prefix
from studio_installer.transaction import journal, run_lock
from studio_installer.transaction.changing import lock_folder, undone_unless_committed
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.pending_move import (
    HANDOVER_VARIABLE,
    pending_move,
    undo_pending_move,
)
from studio_installer.transaction.sweeping import work_folders
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import same_folder, stamp_of, write_atomically
from studio_installer.util.locations import real_store_path
from studio_installer.util.run import Run
from studio_installer.venv.target import choose_target, is_usable_as_venv

T = TypeVar("T")
OwnVenv = Callable[[], None]
"""Turns a run's shared lock into an exclusive one, unless it is that already."""


@contextlib.contextmanager
def lock_and_recover(options: RunOptions, run: Run) -> Iterator[Venv]:
    """Locks the target venv for a change, and undoes any transaction that was killed.

    A read-only venv is locked for reading instead, since it may need no change.
    """
    venv = Venv(real_store_path(_target(options, run).root, RUN_LOCK))
    is_read_only = os.path.isdir(venv.records) and not os.access(venv.records, os.W_OK)
    may_only_read = is_read_only and not journal.journal_path(venv).exists()
    with contextlib.ExitStack() as stack:
        if may_only_read:
            _enter(stack, partial(run_lock.for_reading, venv), options, run)
        else:
            previous = partial(_previous_generation, venv)
            _enter(stack, partial(lock_folder, venv, run, previous), options, run)
            _undo_unfinished_update(venv, run)
        yield venv


def sharing_until_change(act: Callable[[Venv, OwnVenv], T], options: RunOptions, run: Run) -> T:
    """Calls `act` under a lock that many runs can share, as most find nothing to change.

    Before a change, `act` must call the function that it is given, to get the venv for itself.
    If another run has changed the venv by then, `act` is stopped there and called again.
    """
    with contextlib.ExitStack() as stack, contextlib.suppress(_OvertakenError):
        venv = stack.enter_context(lock_for_reading(options, run))
        state_file = venv.root / STATE_FILES[0]
        seen = stamp_of(state_file)

        @cache
        def own_venv() -> None:
            stack.close()
            stack.enter_context(lock_and_recover(options, run))
            if stamp_of(state_file) != seen:
                raise _OvertakenError

        if seen and not _has_leftovers(venv):
            return act(venv, own_venv)
    with lock_and_recover(options, run) as venv:
        return act(venv, lambda: None)


class _OvertakenError(Exception):
    """Another run has changed the venv since this one looked at it."""


def _has_leftovers(venv: Venv) -> bool:
    """Whether a run that was killed, or an update that is under way, has left something to do."""
    if any(os.path.lexists(venv.root / name) for name in (JOURNAL, PENDING_MOVE, RUN_OWNER)):
        return True
    folders = work_folders(venv)
    return bool(folders) and folders != [_previous_generation(venv)]


def _enter(
    stack: contextlib.ExitStack,
    lock: Callable[[], contextlib.AbstractContextManager[None]],
    options: RunOptions,
    run: Run,
) -> None:
    """Takes a lock, and waits for it as long as the options say."""
    run.patiently(lambda: stack.enter_context(lock()), options.seconds_for_runs)


def _undo_unfinished_update(venv: Venv, run: Run) -> None:
    move = pending_move(venv)
    if move is None or move.after == run.environ.get(HANDOVER_VARIABLE):
        return
    if undo_pending_move(venv, run):
        message = f"{move.folder} is back at {move.before[:7]}, as its update did not succeed."
        run.events.warning("recovered", message)


@contextlib.contextmanager
def lock_for_reading(options: RunOptions, run: Run) -> Iterator[Venv]:
    """Locks the target venv for a command that changes nothing."""
    venv = _target(options, run)
    with contextlib.ExitStack() as stack:
        _enter(stack, partial(run_lock.for_reading, venv), options, run)
        yield venv


@contextlib.contextmanager
def transaction(current: CurrentState, run: Run) -> Iterator[VenvTransaction]:
    """Starts a transaction on the venv, which is undone unless the block commits it.

    Undoing also removes a venv that the block created.
    """
    venv, state = current.venv, current.saved.state
    assert venv is not None
    previous = state.previous if state else None
    try:
        with undone_unless_committed(VenvTransaction(venv), run, previous) as tx:
            yield tx
    finally:
        if not journal.journal_path(venv).exists():
            delete_record(venv.root / PENDING_REQUEST)
            if not is_usable_as_venv(venv):
                write_atomically(venv.root / UNFINISHED, b"")


def _previous_generation(venv: Venv) -> str | None:
    state = load_state(venv)
    return state.previous if state else None


def _target(options: RunOptions, run: Run) -> Venv:
    """Returns the target venv. If its saved path leads to the same folder, that path is used.

    The venv's scripts contain the saved path.
    """
    venv = choose_target(
        options.venv,
        run.environ,
        as_script=options.as_script,
        only_examines=options.command == "check",
    )
    run.events.note_venv(venv.root)
    prefix = load_record(read_prefix, venv.root / STATE_FILES[0])
    return Venv(Path(prefix)) if prefix and same_folder(prefix, venv.root) else venv

"""Ties a move of the studio's code to the venv's transaction, so that both happen or neither.

The move is written down before git makes it. The venv's commit takes that record away by a
journaled rename. Whoever finds the record afterwards knows that the venv did not follow, and moves
the code back.
"""

from pathlib import Path

from studio_installer.checkouts.git import Git
from studio_installer.checkouts.moving import move_checkout
from studio_installer.model.errors import InputError
from studio_installer.model.layout import PENDING_MOVE, Venv
from studio_installer.model.state import CheckoutMove
from studio_installer.state.loading import load_record
from studio_installer.util import schema
from studio_installer.util.deleting import delete_record
from studio_installer.util.envelope import unwrap, wrap
from studio_installer.util.files import write_atomically
from studio_installer.util.run import Run

MOVE_FORMAT = 1
HANDOVER_VARIABLE = "STUDIO_INSTALL_UPDATING_TO"
"""Tells the installer that `update` starts to complete the move to this commit, not undo it."""


def begin_move(move: CheckoutMove, venv: Venv, run: Run, *, may_download: bool) -> None:
    """Records a move, and makes it. If it fails halfway, it is undone."""
    git = Git(Path(move.folder), venv, run)
    write_atomically(venv.root / PENDING_MOVE, wrap(schema.dump(move), MOVE_FORMAT), durable=True)
    try:
        move_checkout(git, move, may_download=may_download)
    except BaseException:
        undo_pending_move(venv, run)
        raise


def pending_move(venv: Venv) -> CheckoutMove | None:
    """Returns the move that the venv has not followed yet, if there is one."""
    return load_record(_read_move, venv.root / PENDING_MOVE)


def undo_pending_move(venv: Venv, run: Run) -> bool:
    """Moves the code back, unless the user has moved it since. Returns whether it did."""
    has_moved = False
    if move := pending_move(venv):
        git = Git(Path(move.folder), venv, run)
        try:
            if git.head == move.after:
                move_checkout(git, move.reversed, may_download=False)
                has_moved = True
        except InputError as error:
            run.events.warning("recovered", f"The studio's code could not go back. {error.message}")
    delete_record(venv.root / PENDING_MOVE)
    return has_moved


def _read_move(raw: bytes, where: object) -> CheckoutMove:
    return schema.load_stored(CheckoutMove, unwrap(raw, MOVE_FORMAT, where).data)

"""Reads and writes `.studio/journal`, which has a line of JSON for each batch of renames."""

import contextlib
import json
import os
from collections.abc import Sequence

from studio_installer.model.layout import JOURNAL, RECORDS_FOLDER
from studio_installer.util.fields import Fields, check_format

JOURNAL_FORMAT = 1

# In bytes of UTF-8: Windows allows 255 characters.
_LONGEST_NAME = 3 * 255
Move = tuple[str, str]
"""A rename's source and target, relative to the managed folder."""


def write_batch(moves: Sequence[Move]) -> bytes:
    """Returns the journal's line for one batch."""
    return json.dumps({"format": JOURNAL_FORMAT, "moves": moves}).encode() + b"\n"


def read_moves(raw: bytes, where: object) -> list[Move]:
    """Returns a journal's renames in order, except any that would leave the managed folder."""
    moves: list[Move] = []
    for line in raw.splitlines():
        # A partly written line was never acted on. The audit finds the effects of any other loss.
        with contextlib.suppress(ValueError, RecursionError):
            batch = json.loads(line)
            check_format(batch, JOURNAL_FORMAT, where)
            moves += [
                (source, target)
                for source, target in Fields(batch).items("moves", list)
                if _is_inside(source) and _is_inside(target)
            ]
    return moves


def _is_inside(path: object) -> bool:
    """Whether this is a valid relative path that a rename may use, which excludes the journal."""
    if not isinstance(path, str) or os.path.splitdrive(path)[0] or "\0" in path:
        return False
    if path == RECORDS_FOLDER or f"{path}/".startswith(f"{JOURNAL}/"):
        return False
    names = os.fsencode(path.replace(os.sep, "/")).split(b"/")
    return all(name not in (b"", b".", b"..") and len(name) <= _LONGEST_NAME for name in names)

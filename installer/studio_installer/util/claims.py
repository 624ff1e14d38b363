"""A lock for file systems that have none: a file that says who holds it, and that they live."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from studio_installer.util.deleting import delete_record
from studio_installer.util.files import read_or_empty

_SECONDS_BETWEEN_BEATS = 5
_SECONDS_UNTIL_ABANDONED = 120
"""Longer than a network's file system may show a file's old time."""


def is_claimed(path: Path) -> bool:
    """Whether a run holds the claim. One on another machine counts while it touches the file."""
    try:
        silent_for = time.time() - path.stat().st_mtime
    except OSError:
        return False
    place, _, pid = read_or_empty(path).decode("utf-8", "replace").rpartition(" ")
    has_died = place == _this_place() and pid.isdecimal() and not _is_alive(int(pid))
    return not has_died and silent_for < _SECONDS_UNTIL_ABANDONED


def try_claim(path: Path) -> bool:
    """Takes the claim if it is free or abandoned. Follow this with `keeping`."""
    if os.path.lexists(path) and not is_claimed(path):
        delete_record(path)
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(_signature())
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def keeping(path: Path) -> Iterator[None]:
    """Shows that this run lives for as long as the block lasts, and then gives the claim up."""
    has_ended = threading.Event()

    def beat() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_BEATS):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
        # A run that was suspended for long has lost its claim to another.
        if read_or_empty(path) == _signature().encode():
            delete_record(path)


def _signature() -> str:
    return f"{_this_place()} {os.getpid()}"


def _this_place() -> str:
    """Returns a name for where process numbers mean the same: a machine, or a container on it."""
    if sys.platform == "win32":
        return ""
    return f"{os.uname().nodename} {os.path.realpath('/proc/self/ns/pid').rpartition('/')[2]}"


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        # It is another user's.
        pass
    return True

"""A substitute for a lock, for file systems that have no locks.

A claim is a file that identifies its owner. The owner touches it regularly, to show that it is
still running.
"""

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
"""This is longer than a network file system may cache a file's modification time."""


def is_claimed(path: Path) -> bool:
    """Whether a live run has the claim.

    A run on another machine counts as live while it keeps touching the file.
    """
    try:
        silent_for = time.time() - path.stat().st_mtime
    except OSError:
        return False
    namespace, _, pid = read_or_empty(path).decode("utf-8", "replace").rpartition(" ")
    has_died = namespace == _pid_namespace() and pid.isdecimal() and not _is_alive(int(pid))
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
    """Keeps the claim alive while the block runs, and then releases it."""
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
        # A run that was suspended for long may have lost its claim to another run.
        if read_or_empty(path) == _signature().encode():
            delete_record(path)


def _signature() -> str:
    return f"{_pid_namespace()} {os.getpid()}"


def _pid_namespace() -> str:
    """Identifies this machine and PID namespace, within which process ids can be compared."""
    if sys.platform == "win32":
        return ""
    return f"{os.uname().nodename} {os.path.realpath('/proc/self/ns/pid').rpartition('/')[2]}"


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        # The process exists, and belongs to another user.
        pass
    return True

"""File locks that end with the process that holds them."""

import sys


def try_lock(descriptor: int) -> bool:
    """An exclusive lock that dies with the process. (`filelock` takes 60 ms to import.)"""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some cluster file systems have no locks at all; that is no reason to refuse them.
        return sys.platform != "win32" and not isinstance(error, BlockingIOError | PermissionError)
    return True

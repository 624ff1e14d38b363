"""File locks that are released when their process ends. (`filelock` takes 50 ms to import.)"""

import errno
import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# msvcrt has no shared locks. So a shared lock is one random byte of this range, and an exclusive
# lock is all of it.
_BYTES = 1 << 30


def has_locks(path: Path) -> bool:
    """Whether the file system of a lock file has locks. Some on clusters have none."""
    try:
        with open(path, "rb") as file:
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return True


def try_lock(descriptor: int, *, shared: bool = False, if_unsupported: bool = True) -> bool:
    """Takes a lock if it is free, and returns whether it did. Closing the file releases it.

    Some cluster file systems have no locks at all, which is seldom a reason to refuse them. The
    result there is `if_unsupported`.
    """
    try:
        if sys.platform == "win32":
            offset = int.from_bytes(os.urandom(4), "big") % _BYTES if shared else 0
            os.lseek(descriptor, offset, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1 if shared else _BYTES)
        else:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        is_held = sys.platform == "win32" or isinstance(error, BlockingIOError | PermissionError)
        return if_unsupported and not is_held
    return True

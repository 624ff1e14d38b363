"""Flushes a venv's new files to the disk, so that a power cut cannot leave them empty."""

import errno
import os
import sys
from collections.abc import Collection
from pathlib import Path

from studio_installer.model.errors import from_os_error
from studio_installer.util.files import on_disk
from studio_installer.util.tasks import in_parallel

_MOST_FILES_ONE_BY_ONE = 100
"""Up to this many are flushed singly. Flushing the disk also waits for other programs' data."""
_DATA_WAS_LOST = (errno.EIO, errno.ENOSPC, getattr(errno, "EDQUOT", errno.ENOSPC))


def flush(root: Path, paths: Collection[str]) -> None:
    """Waits until these files are on the disk. Raises if the disk is full or failing."""
    if len(paths) <= _MOST_FILES_ONE_BY_ONE or not _flush_whole_disk(root):
        in_parallel(_flush_file, [on_disk(root, path) for path in paths], None)


def _flush_whole_disk(root: Path) -> bool:
    """Flushes the file system of `root` with `syncfs`. Returns False if that is absent or fails."""
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:
        # Some Pythons were built without it.
        return False
    descriptor = os.open(root, os.O_RDONLY)
    try:
        has_failed = ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0
    finally:
        os.close(descriptor)
    # The error may concern another program's file, so the caller then flushes file by file.
    return not has_failed


def _flush_file(path: str) -> None:
    try:
        # Windows flushes only a file that is open for writing.
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _DATA_WAS_LOST:
            raise from_os_error(error, path) from error

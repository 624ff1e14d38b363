"""The one place that deletes. A caller says what is ours, and all else stays where it is."""

import contextlib
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from studio_installer.util.files import entries_of, is_link, on_disk, retry_if_locked

IsOurs = Callable[[str], bool]
"""Is given a path below some folder, with forward slashes. A folder's path ends with one."""


def delete_ours(folder: Path, is_ours: IsOurs) -> None:
    """Deletes our files and links below a folder, and those of our folders that are then empty.

    It follows no link. What is in use stays, for a later run.
    """
    folders = [""]
    for current in folders:
        if is_ours(current):
            _open_up(on_disk(folder, current))
        for name, is_folder in entries_of(on_disk(folder, current)):
            path = current + name
            if is_folder:
                folders.append(f"{path}/")
            elif is_ours(path):
                _unlink(on_disk(folder, path))
    for current in filter(is_ours, reversed(folders)):
        with contextlib.suppress(OSError):
            os.rmdir(on_disk(folder, current))


def delete_scratch(path: Path) -> None:
    """Deletes a file or a folder that only this run has written to."""
    if os.path.isdir(path) and not is_link(path):
        delete_ours(path, lambda _: True)
    else:
        _unlink(str(path))


def delete_scratch_file(path: str) -> None:
    """Deletes one file in a folder that is ours alone."""
    _unlink(path)


def delete_record(path: Path) -> None:
    """Deletes one of our own records, which is ours by its name. Raises if it cannot."""
    retry_if_locked(lambda: path.unlink(missing_ok=True))


def delete_empty_folders(folder: Path) -> None:
    """Deletes the folders that hold no file, up to this one."""
    if not is_link(folder):
        delete_ours(folder, is_folder_path)


def is_folder_path(path: str) -> bool:
    """Whether a path that `IsOurs` is given names a folder."""
    return not path or path.endswith("/")


def _open_up(folder: str) -> None:
    """Gives us the right to list and to empty a folder."""
    with contextlib.suppress(OSError):
        mode = os.lstat(folder).st_mode
        if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
            os.chmod(folder, mode | stat.S_IRWXU)


def _unlink(path: str) -> None:
    with contextlib.suppress(OSError):
        try:
            os.unlink(path)
        except PermissionError:
            # Only Windows protects a read-only file. Elsewhere, other links share its mode.
            if sys.platform == "win32" and not is_link(path):
                os.chmod(path, stat.S_IWRITE)
                os.unlink(path)

"""All deleting goes through this module.

A caller specifies which paths are the installer's, and everything else is left in place.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from studio_installer.util.files import entries_of, is_link, on_disk, retry_if_locked

PathFilter = Callable[[str], bool]
"""Returns whether a path is the installer's, and so may be deleted.

The path is relative to some folder, with forward slashes. A folder's path ends with a slash, and
the top folder's is empty.
"""


def delete_matching(folder: Path, is_ours: PathFilter) -> None:
    """Deletes the files, links and emptied folders below `folder` that `is_ours` accepts.

    It never follows a link. A file that is in use stays, for a later run to delete.
    """
    folders = [""]
    for current in folders:
        if is_ours(current):
            _grant_owner_access(on_disk(folder, current))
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
        delete_matching(path, lambda _: True)
    else:
        _unlink(str(path))


def delete_record(path: Path) -> None:
    """Deletes a file whose name shows it to be the installer's record. Raises if that fails."""
    retry_if_locked(lambda: path.unlink(missing_ok=True))


def delete_empty_folders(folder: Path) -> None:
    """Deletes the folders below `folder` that contain no file, and `folder` too if it has none."""
    if not is_link(folder):
        delete_matching(folder, is_folder_path)


def is_folder_path(path: str) -> bool:
    """Whether a path that is passed to an `PathFilter` function is that of a folder."""
    return not path or path.endswith("/")


def _grant_owner_access(folder: str) -> None:
    """Gives a folder's owner permission to list and to empty it."""
    with contextlib.suppress(OSError):
        mode = os.lstat(folder).st_mode
        if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
            os.chmod(folder, mode | stat.S_IRWXU)


def _unlink(path: str) -> None:
    with contextlib.suppress(OSError):
        try:
            os.unlink(path)
        except PermissionError:
            # Only Windows refuses to delete a read-only file. Elsewhere, chmod would only change
            # the mode of the file's other hard links.
            if sys.platform == "win32" and not is_link(path):
                os.chmod(path, stat.S_IWRITE)
                os.unlink(path)

"""Renames paths in a managed folder, never over a file or through a link that leaves it."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.errors import DiskError, from_os_error
from studio_installer.model.layout import RECORDS_FOLDER
from studio_installer.transaction.journal_file import Move
from studio_installer.util.files import ancestors, is_link, on_disk, retry_if_locked, walk


class LayeredFolderError(DiskError):
    """A folder cannot be renamed in one step, as on overlayfs if it is in a container's image."""


def rename(root: Path, source: str, target: str) -> None:
    """Renames one path, and creates the target's parent folders."""
    require_inside(root, (source, target))
    origin, destination = on_disk(root, source), on_disk(root, target)
    try:
        if os.path.lexists(destination):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), destination)
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        retry_if_locked(lambda: os.rename(origin, destination))
    except PermissionError as error:
        raise _in_use_error(root, source, target, error) from error
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise from_os_error(error, root / target) from error
        kind = LayeredFolderError if os.path.isdir(origin) and not is_link(origin) else DiskError
        raise kind(
            f"{root / _path_to_report(source, target)} is on another file system than {root}.",
            "Mount the whole folder from one disk, and no part of it from another.",
        ) from error


def file_by_file(root: Path, source: str, target: str) -> list[Move]:
    """Returns the renames that move a folder's files one at a time."""
    return [(path, target + path.removeprefix(source)) for path in walk(root, source)]


def is_taken(root: Path, path: str) -> bool:
    """Whether a path exists, or cannot be created because one of its parents is not a folder."""
    present = (root / folder for folder in ancestors(path) if os.path.lexists(root / folder))
    return os.path.lexists(on_disk(root, path)) or not all(map(os.path.isdir, present))


def link_leaving(root: Path, path: str) -> str | None:
    """Returns the topmost parent of a path that is a link to somewhere outside `root`, or None."""
    for folder in reversed(list(ancestors(path))):
        if is_link(root / folder):
            destination = Path(os.path.realpath(root / folder))
            if not destination.is_relative_to(os.path.realpath(root)):
                return folder
    return None


def require_inside(root: Path, paths: Iterable[str]) -> None:
    """Raises if writing to one of these paths would change something outside `root`."""
    for path in paths:
        if link := link_leaving(root, path):
            raise DiskError(
                f"{root / link} is a link to {os.path.realpath(root / link)}, and nothing outside "
                f"{root} is ever changed.",
                f"Put a real folder in its place. To use another disk, link all of {root} there.",
            )


def _path_to_report(source: str, target: str) -> str:
    """Returns the side of a rename that the user would recognize: the one outside `.studio`."""
    return target if source.startswith(RECORDS_FOLDER) else source


def _in_use_error(root: Path, source: str, target: str, error: PermissionError) -> DiskError:
    culprit = root / (_locked_file(root, source) or _path_to_report(source, target))
    return DiskError(
        f"{culprit} is in use, or is protected ({error.strerror}).",
        "Close the studio and any Python that uses this venv, check that folder's "
        "permissions, and run this again.",
    )


def _locked_file(root: Path, folder: str) -> str | None:
    """Returns the first file in a folder that cannot be opened for writing, on Windows only."""
    if os.name != "nt":
        return None
    for path in walk(root, folder):
        try:
            with open(root / path, "r+b"):
                continue
        except OSError:
            return path
    return None

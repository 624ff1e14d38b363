"""Tells when a local project's code has changed, without reading the datasets in its folder."""

import contextlib
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.errors import raise_if_shortage
from studio_installer.model.surroundings import ProjectCode

_IMPORTED = (".py", ".so", ".pyd")
_COMPILED = (
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".hip", ".pyx", ".pxd", ".rs"),
    *("CMakeLists.txt", "meson.build", "Cargo.toml", "MANIFEST.in"),
)
_NEVER_CODE = ("__pycache__", "node_modules")
_MOST_ENTRIES_WITHOUT_CODE = 1000
"""A tree that shows no code among this many names is taken for data, and is left."""


class _Folder(NamedTuple):
    """A folder to list."""

    path: str
    in_package: bool = False


class _File(NamedTuple):
    """A file that is code, or that a build takes."""

    path: str
    size: int
    mtime_ns: int


def editable_code(folder: Path) -> ProjectCode:
    """Returns the checksums of a project that runs from its folder."""
    files = _files(folder, lambda name, _: name.endswith((*_IMPORTED, *_COMPILED)))
    live = [file for file in files if file.path.endswith(_IMPORTED)]
    compiled = [file for file in files if file.path.endswith(_COMPILED)]
    return ProjectCode(_checksum(live), _checksum(compiled))


def copied_code(folder: Path, installed_names: Set[str]) -> tuple[ProjectCode, int]:
    """Returns the checksums of a project whose build was installed, and its latest change.

    The build takes the code, all that lies in a package, and whatever has the name of one of the
    installed files, as it may have been taken from anywhere.
    """

    def counts(name: str, in_package: bool) -> bool:
        return in_package or name.endswith((*_IMPORTED, *_COMPILED)) or name in installed_names

    files = _files(folder, counts)
    return ProjectCode("", _checksum(files)), max((file.mtime_ns for file in files), default=0)


def _checksum(files: list[_File]) -> str:
    return f"{zlib.crc32(ascii([tuple(file) for file in sorted(files)]).encode()):08x}"


def _files(top: Path, counts: Callable[[str, bool], bool]) -> list[_File]:
    files = []
    for entry in _counted_entries(str(top), counts):
        with contextlib.suppress(OSError):
            status = entry.stat()
            path = entry.path.removeprefix(str(top))
            files.append(_File(path, status.st_size, status.st_mtime_ns))
    return files


def _counted_entries(top: str, counts: Callable[[str, bool], bool]) -> Iterator["os.DirEntry[str]"]:
    """Yields the files that count. Each tree beside such a file is searched by itself."""
    trees, followed = [deque([_Folder(top)])], {os.path.realpath(top)}
    while trees:
        pending, allowance = trees.pop(), _MOST_ENTRIES_WITHOUT_CODE
        while pending and allowance > 0:
            folder = pending.popleft()
            entries = _listing(folder.path)
            names = {entry.name for entry in entries}
            if folder.path != top and not names.isdisjoint(("pyvenv.cfg", "conda-meta")):
                continue
            in_package = folder.in_package or ("__init__.py" in names and folder.path != top)
            below = [
                _Folder(entry.path, in_package)
                for entry in entries
                if _may_hold_code(entry, in_package, folder.path == top, followed)
            ]
            counted = [e for e in entries if counts(e.name, in_package) and not _is_folder(e)]
            yield from counted
            if counted or folder.path == top:
                trees += (deque([each]) for each in below)
                allowance = _MOST_ENTRIES_WITHOUT_CODE
            else:
                pending += sorted(below)
                allowance -= len(entries)


def _listing(folder: str) -> list["os.DirEntry[str]"]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise_if_shortage(error)
        return []


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    with contextlib.suppress(OSError):
        return entry.is_dir()
    return False


def _may_hold_code(
    entry: "os.DirEntry[str]", in_package: bool, is_at_top: bool, followed: set[str]
) -> bool:
    """Whether to list a folder. A link is followed once, and so cannot lead in a circle."""
    name = entry.name
    if not _is_folder(entry) or name in _NEVER_CODE or name.endswith(".egg-info"):
        return False
    # Builds write to `build` themselves.
    if (
        name == ".git"
        or (name.startswith(".") and not in_package)
        or (is_at_top and name == "build")
    ):
        return False
    if not entry.is_symlink():
        return True
    target = os.path.realpath(entry.path)
    is_new = target not in followed
    followed.add(target)
    return is_new

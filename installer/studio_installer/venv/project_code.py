"""Detects changes to a local project's code, without reading the datasets in its folder."""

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
"""A folder tree with no code in this many entries is assumed to be data, and is skipped."""


class _Folder(NamedTuple):
    """A folder that is still to be searched."""

    path: str
    in_package: bool = False


class _File(NamedTuple):
    """A source file, or another input of the project's build."""

    path: str
    size: int
    mtime_ns: int


def editable_code(folder: Path) -> ProjectCode:
    """Returns the checksums of an editable project's Python code and of its compiled sources."""
    files = _files(folder, lambda name, _: name.endswith((*_IMPORTED, *_COMPILED)))
    live = [file for file in files if file.path.endswith(_IMPORTED)]
    compiled = [file for file in files if file.path.endswith(_COMPILED)]
    return ProjectCode(_checksum(live), _checksum(compiled))


def copied_code(folder: Path, installed_names: Set[str]) -> tuple[ProjectCode, int]:
    """Returns the checksums of a non-editable project, and the latest mtime of its files.

    The build's inputs are assumed to be the code, every file inside a package, and every file with
    the same name as an installed file, since the build may have copied it from anywhere.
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
    """Yields the files below `top` for which `counts(name, in_package)` is true.

    Each subfolder of `top`, and of a folder that has such a file, gets a fresh allowance of entries
    to search.
    """
    trees = [deque([_Folder(top)])]
    followed = {os.path.realpath(top)}
    while trees:
        pending = trees.pop()
        allowance = _MOST_ENTRIES_WITHOUT_CODE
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
                if _may_contain_code(entry, in_package, folder.path == top, followed)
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


def _may_contain_code(
    entry: "os.DirEntry[str]", in_package: bool, is_at_top: bool, followed: set[str]
) -> bool:
    """Whether to search a folder. Each link target is followed only once, to avoid cycles."""
    name = entry.name
    if not _is_folder(entry) or name in _NEVER_CODE or name.endswith(".egg-info"):
        return False
    if name == ".git" or (name.startswith(".") and not in_package):
        return False
    # The top-level `build` folder is a build's output.
    if is_at_top and name == "build":
        return False
    if not entry.is_symlink():
        return True
    target = os.path.realpath(entry.path)
    is_new = target not in followed
    followed.add(target)
    return is_new

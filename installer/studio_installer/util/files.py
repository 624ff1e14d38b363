"""Small file operations that several stages share."""

import contextlib
import ntpath
import os
import shutil
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from studio_installer.model.errors import InputError, from_os_error, raise_if_shortage
from studio_installer.model.urls import is_url

SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
"""Names that an operating system creates in folders that look empty to their user."""
DRAFT_NAME = r"\.[0-9a-f]{8}\.tmp"
"""The pattern for the temporary name that `write_atomically` uses until a file is complete."""
# Windows allows 260 characters for a file, and 248 for a folder.
_LONG_PATH = 248
_JUNCTION_TAG = 0xA0000003


def on_disk(root: str | Path, path: str) -> str:
    """Joins a folder and a relative path, in a form that Windows accepts at any length."""
    joined = f"{root}/{path}"
    if sys.platform == "win32" and len(joined) >= _LONG_PATH:
        return extended_path(joined)
    return joined


def extended_path(path: str) -> str:
    """Returns an absolute Windows path in the form that has no limit on its length."""
    path = ntpath.normpath(path)
    if path.startswith("\\\\?\\"):
        return path
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def is_link(path: str | Path) -> bool:
    """Whether a path is a symbolic link, or a junction on Windows."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION_TAG


def ancestors(path: str) -> Iterator[str]:
    """Yields the folders above a relative path, nearest first."""
    while (cut := path.rfind("/")) > 0:
        path = path[:cut]
        yield path


def unique_name() -> str:
    """Returns a short random name."""
    return os.urandom(4).hex()


def write_atomically(path: Path, data: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Writes a file atomically, through a temporary file and a rename.

    A hard link to the old file keeps the old content. With `durable`, the data is flushed to disk
    before the rename.
    """
    temporary = path.with_name(f".{unique_name()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        retry_if_locked(lambda: os.replace(temporary, path))
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise from_os_error(error, path) from error


def retry_if_locked(action: Callable[[], None], seconds: float = 5.0) -> None:
    """Retries an action on PermissionError, as virus scanners and sync tools lock files briefly."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-links a file, or copies it where that fails. Makes the target's folders."""
    try:
        try:
            os.link(source, target)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.link(source, target)
    except FileExistsError:
        # Two packages ship this file. Copying over it would also change its other hard links.
        return
    except OSError:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copy2(source, target)


def unshared_size(files: Iterable[Path]) -> int:
    """Returns the bytes that deleting these files would free.

    A file that has a hard link elsewhere frees nothing.
    """
    links_seen: Counter[tuple[int, int]] = Counter()
    size = 0
    for path in files:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            file = status.st_dev, status.st_ino
            links_seen[file] += 1
            if links_seen[file] == status.st_nlink:
                size += status.st_size
    return size


def files_below(*folders: Path) -> Iterator[Path]:
    """Yields every file and link below some folders."""
    return (folder / path for folder in folders for path in walk(folder))


def list_folder(folder: str | Path) -> list[str]:
    """Returns the sorted names in a folder, or an empty list if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        raise_if_shortage(error)
        return []


def stamp_of(path: str | Path) -> str:
    """Returns a string that changes when a file is replaced, or a folder gains or loses a name."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def working_folder() -> str | None:
    """Returns the working folder, or None if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return None


def absolute(location: str, base: str | Path = "") -> str:
    """Makes a path absolute, relative to `base`, and expands `~`. A URL is returned unchanged."""
    if is_url(location):
        return location
    path = os.path.join(base, os.path.expanduser(location))
    if not os.path.isabs(path) and working_folder() is None:
        message = f"'{location}' is relative to the working folder, which has been deleted."
        raise InputError(message, "Change to a folder that exists.")
    return os.path.abspath(path)


def as_url(location: str) -> str:
    """Converts a path to a file: URL. A URL is returned unchanged."""
    return location if is_url(location) else Path(absolute(location)).as_uri()


def same_folder(first: str | Path, second: str | Path | None) -> bool:
    """Whether two paths lead to one folder."""
    try:
        return second is not None and os.path.samefile(first, second)
    except OSError:
        return False


def entries_of(folder: str) -> list[tuple[str, bool]]:
    """Returns each name in a folder, and whether it is a real folder: a link to one is not."""
    try:
        with os.scandir(folder) as entries:
            return [(entry.name, _is_real_folder(entry)) for entry in entries]
    except OSError as error:
        raise_if_shortage(error)
        return []


def _is_real_folder(entry: "os.DirEntry[str]") -> bool:
    is_folder = entry.is_dir(follow_symlinks=False)
    return is_folder and not (sys.platform == "win32" and is_link(entry.path))


def walk(root: Path, folder: str = "") -> list[str]:
    """Returns every file and link below a folder of `root`, relative to `root`."""
    found: list[str] = []
    pending = [f"{folder}/" if folder else ""]
    while pending:
        current = pending.pop()
        for name, is_folder in entries_of(on_disk(root, current)):
            if is_folder:
                pending.append(f"{current}{name}/")
            else:
                found.append(current + name)
    return found


def read_or_empty(path: Path) -> bytes:
    """Returns a file's bytes, or empty bytes if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise_if_shortage(error)
        return b""


def make_executable(file: str | Path) -> None:
    """Lets everyone who may read a file also run it."""
    mode = os.stat(file).st_mode
    os.chmod(file, mode | (mode & 0o444) >> 2)

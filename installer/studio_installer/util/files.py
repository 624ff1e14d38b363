"""Small file operations that several stages share."""

import contextlib
import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from studio_installer.model.errors import from_os_error
from studio_installer.model.urls import is_url

SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
"""What a system leaves in folders that are empty to their user."""


def unique_name() -> str:
    """Returns a short random name."""
    return os.urandom(4).hex()


def write_whole(path: Path, data: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Replaces a file in one step. A hard link to the old one keeps the old content."""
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
    """Retries an action on PermissionError: scanners and sync tools hold files briefly."""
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
    except OSError:
        import shutil

        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copy2(source, target)


def remove_tree(path: Path) -> None:
    """Removes a file or a folder as far as it can. What is in use goes on a later run."""
    import shutil

    if path.is_symlink() or path.is_file():
        with contextlib.suppress(OSError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, folders, names in os.walk(path):
            # Elsewhere a file's mode does not stop its removal, and the cache shares that mode.
            for name in ["", *folders, *(names if sys.platform == "win32" else ())]:
                with contextlib.suppress(OSError):
                    if not os.path.islink(entry := os.path.join(folder, name)):
                        os.chmod(entry, stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def unshared_size(folders: Iterable[Path]) -> int:
    """Returns what removing these folders would free: not files with a link elsewhere."""
    links_seen: Counter[tuple[int, int]] = Counter()
    size = 0
    for folder in folders:
        for path in walk(folder, "."):
            status = os.lstat(folder / path)
            file = status.st_dev, status.st_ino
            links_seen[file] += 1
            if links_seen[file] == status.st_nlink:
                size += status.st_size
    return size


def list_folder(folder: str | Path) -> list[str]:
    """Returns the sorted names in a folder, or none if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def absolute(location: str, base: str | Path = "") -> str:
    """Returns a path that means the same from any working directory. A URL passes through."""
    if is_url(location):
        return location
    return os.path.abspath(os.path.join(base, os.path.expanduser(location)))


def as_url(location: str) -> str:
    """Returns a path as a file: URL. A URL passes through."""
    return location if is_url(location) else Path(os.path.expanduser(location)).absolute().as_uri()


def same_folder(first: str | Path, second: str | Path | None) -> bool:
    """Whether two paths lead to one folder."""
    try:
        return second is not None and os.path.samefile(first, second)
    except OSError:
        return False


def walk(root: Path, folder: str) -> list[str]:
    """Returns every file and link below a folder, relative to `root`."""
    found: list[str] = []
    pending = [folder]
    while pending:
        current = pending.pop()
        try:
            with os.scandir(f"{root}/{current}") as entries:
                for entry in entries:
                    path = f"{current}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(path)
                    else:
                        found.append(path)
        except OSError:
            continue
    return found


def read_or_empty(path: Path) -> bytes:
    """Returns a file's bytes, or none if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError:
        return b""

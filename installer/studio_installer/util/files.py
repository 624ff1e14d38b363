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


def unique_name() -> str:
    return os.urandom(4).hex()


def write_whole(path: Path, data: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Readers see the old file or the new one, and a hard link to the old one stays as it was."""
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
    """Scanners and sync tools hold files for a moment."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def link_or_copy(source: str | Path, target: str | Path) -> None:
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
    """Best effort: what is still in use goes on a later run."""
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
    """What removing them would free: not the files that have a link elsewhere."""
    links: Counter[tuple[int, int]] = Counter()
    size = 0
    for folder, _, names in (level for top in folders for level in os.walk(top)):
        for status in (os.lstat(os.path.join(folder, name)) for name in names):
            links[status.st_dev, status.st_ino] += 1
            size += status.st_size * (links[status.st_dev, status.st_ino] == status.st_nlink)
    return size


def list_folder(folder: str | Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def absolute(location: str, base: str | Path = "") -> str:
    """A path that means the same from any working directory; URLs pass through."""
    if is_url(location):
        return location
    return os.path.abspath(os.path.join(base, os.path.expanduser(location)))


def as_url(location: str) -> str:
    return location if is_url(location) else Path(os.path.expanduser(location)).absolute().as_uri()


def same_folder(first: str | Path, second: str | Path | None) -> bool:
    try:
        return second is not None and os.path.samefile(first, second)
    except OSError:
        return False


def walk(root: Path, folder: str) -> list[str]:
    """Every file and link below a folder."""
    found: list[str] = []
    pending = [folder]
    while pending:
        current = pending.pop()
        try:
            with os.scandir(f"{root}/{current}") as entries:
                for entry in entries:
                    (pending if entry.is_dir(follow_symlinks=False) else found).append(
                        f"{current}/{entry.name}"
                    )
        except OSError:
            continue
    return found


def read_or_empty(path: Path) -> bytes:
    """Returns a file's bytes, or none if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError:
        return b""

"""Small file operations that several stages share."""

import contextlib
import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from studio_installer.errors import from_os_error


def sha256_of(path: str | Path) -> str:
    return digest_of(path, "sha256").hex()


def digest_of(path: str | Path, algorithm: str) -> bytes:
    import hashlib

    digest = hashlib.new(algorithm)
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.digest()


def key_of(data: str | bytes) -> str:
    import hashlib

    raw = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
    return hashlib.sha256(raw).hexdigest()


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
        patiently(lambda: os.replace(temporary, path))
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise from_os_error(error, path) from error


def patiently(action: Callable[[], None], seconds: float = 5.0) -> None:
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


def listing(folder: str | Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def try_lock(descriptor: int) -> bool:
    """An exclusive lock that dies with the process. (`filelock` takes 60 ms to import.)"""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some cluster file systems have no locks at all; that is no reason to refuse them.
        return sys.platform != "win32" and not isinstance(error, BlockingIOError | PermissionError)
    return True


def human_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"

"""Compares files on disk with their recorded size, mtime, hash and mode."""

import contextlib
import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.errors import InterruptedRunError, raise_if_shortage
from studio_installer.model.installed import HASH, LINK, UNKNOWN_FILE, FileDamage, FileRecord
from studio_installer.model.layout import WINDOWS
from studio_installer.util.files import list_folder, on_disk
from studio_installer.util.hashes import record_hash
from studio_installer.util.tasks import Cancel, Task, in_parallel, usable_cores
from studio_installer.venv.distributions import record_of

_EXTENSIONS = (".so", ".pyd")
_NEVER_LARGE = (".py", ".pyi", ".pyc", ".h")
_OWNER_READ_AND_RUN = 0o500
_WORTH_A_THREAD = 1 << 20
_MAX_THREADS = 16
_BATCH = 64
_SLOW_BATCH_SECONDS = 0.1


class Comparison(NamedTuple):
    """How files on disk differ from their records."""

    damaged: dict[str, FileDamage]
    times_moved: bool
    """Whether a file had to be hashed because its mtime has changed."""


def compare(
    root: Path, files: Mapping[str, FileRecord], *, deep: bool = False, cancel: Cancel | None = None
) -> Comparison:
    """Checks each file's size, mtime and mode, and its hash if the mtime changed or if `deep`."""
    damaged: dict[str, FileDamage] = {}
    to_hash = []
    times_moved = False
    # A healthy rerun spends most of its time in this loop, so the usual case comes first.
    prefix = f"{root}/"
    status_of = os.stat
    for path, (size, mtime, digest, mode) in files.items():
        try:
            status = status_of(on_disk(root, path) if WINDOWS else prefix + path)
        except OSError as error:
            raise_if_shortage(error)
            if digest and digest == link_digest(on_disk(root, path)):
                continue
            is_unreadable = isinstance(error, PermissionError)
            damaged[path] = "unreadable-file" if is_unreadable else "missing-file"
            continue
        if (
            status.st_mtime_ns == mtime
            and status.st_size == size
            and status.st_mode & 0o777 == mode
            and not deep
        ):
            continue
        if digest and digest.startswith(LINK):
            if digest != link_digest(on_disk(root, path)):
                damaged[path] = "modified-file"
            continue
        has_new_time = mtime not in (None, status.st_mtime_ns)
        if damage := _visible_damage(status, size, mode):
            damaged[path] = damage
        elif digest and (deep or has_new_time):
            to_hash.append(path)
            times_moved |= has_new_time
    hashed = hashed_records(root, to_hash, cancel)
    for path in to_hash:
        if hashed.get(path, UNKNOWN_FILE)[HASH] != files[path][HASH]:
            damaged[path] = "modified-file"
    return Comparison(damaged, times_moved)


def link_digest(file: str) -> str | None:
    """Returns what a symbolic link's record has in place of a hash, or None for anything else."""
    try:
        return LINK + os.readlink(file)
    except OSError:
        return None


def _visible_damage(
    status: os.stat_result, size: int | None, mode: int | None
) -> FileDamage | None:
    if not stat.S_ISREG(status.st_mode):
        return "missing-file"
    if size is not None and status.st_size != size:
        return "truncated-file" if status.st_size < size else "modified-file"
    lost_permissions = (mode or stat.S_IRUSR) & _OWNER_READ_AND_RUN & ~status.st_mode
    return "wrong-permissions" if lost_permissions else None


def hashed_records(
    root: Path, paths: Iterable[str], cancel: Cancel | None = None
) -> dict[str, FileRecord]:
    """Returns the size, mtime, hash and mode of each of these files that can be read."""
    records: dict[str, FileRecord] = {}

    def read(batch: Iterable[str]) -> None:
        for path in batch:
            file = on_disk(root, path)
            try:
                status = os.stat(file)
                if stat.S_ISREG(status.st_mode):
                    records[path] = record_of(status, record_hash(file))
            except OSError as error:
                raise_if_shortage(error)

    large, small = by_size(root, paths)
    waiting = deque(large)

    def read_large() -> None:
        with contextlib.suppress(IndexError):
            while path := waiting.popleft():
                if cancel and cancel.is_set():
                    raise InterruptedRunError
                read([path])

    other_cores = min(usable_cores(), _MAX_THREADS) - 1
    tasks = [Task(read_large) for _ in large[:other_cores]]
    # With small files, threads only slow each other down. They help if each read has to wait, as on
    # a network drive or with a virus scanner, so they are used once a batch is slow.
    batches = (small[start : start + _BATCH] for start in range(0, len(small), _BATCH))
    for batch in batches:
        began = time.monotonic()
        read(batch)
        if time.monotonic() - began > _SLOW_BATCH_SECONDS or (cancel and cancel.is_set()):
            break
    in_parallel(read, batches, cancel)
    # On a CPU without SHA instructions, most of the large files are still waiting.
    if waiting:
        tasks.append(Task(read_large))
    for task in tasks:
        task.result(cancel)
    return records


def by_size(root: Path, paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """Splits paths into the files that are worth a thread, largest first, and the small ones."""
    large, small = {}, []
    for path in paths:
        try:
            size = 0 if path.endswith(_NEVER_LARGE) else os.stat(on_disk(root, path)).st_size
        except OSError:
            size = 0
        if size >= _WORTH_A_THREAD:
            large[path] = size
        else:
            small.append(path)
    return sorted(large, key=large.__getitem__, reverse=True), small


def folders_changed_since(root: Path, folders: Iterable[str], time_ns: int) -> list[str]:
    """Returns the folders that gained or lost an entry at or after `time_ns`."""
    changed = []
    for folder in folders:
        try:
            if os.stat(f"{root}/{folder}").st_mtime_ns >= time_ns:
                changed.append(folder)
        except OSError:
            continue
    return changed


def shadows(root: Path, folders: Iterable[str], owned: Mapping[str, object]) -> dict[str, str]:
    """Finds the unowned packages and extension modules that shadow an installed `.py` module.

    The result maps the path of each to the module that Python would no longer import.
    """
    shadowing = {}
    for folder in folders:
        for name in list_folder(f"{root}/{folder}"):
            path, module = f"{folder}/{name}", f"{folder}/{name.partition('.')[0]}.py"
            if path in owned or module not in owned:
                continue
            init = f"{path}/__init__.py"
            is_package = "." not in name and init not in owned and (root / init).exists()
            if is_package or name.endswith(_EXTENSIONS):
                shadowing[path] = module
    return shadowing

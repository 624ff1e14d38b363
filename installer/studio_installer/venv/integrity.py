"""Compares files on disk with what is known of them."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, FileDamage, FileRecord
from studio_installer.util.files import list_folder
from studio_installer.util.hashes import record_hash
from studio_installer.util.tasks import in_parallel

_EXTENSIONS = (".so", ".pyd")
_OWNER_READ_AND_RUN = 0o500
_HASH_BATCH = 64


class Comparison(NamedTuple):
    """How files on disk differ from their records."""

    damaged: dict[str, FileDamage]
    times_moved: bool


def compare(root: Path, files: Mapping[str, FileRecord], *, deep: bool = False) -> Comparison:
    """Checks each file's size, time and mode, and its hash if its time moved or if `deep`."""
    damaged: dict[str, FileDamage] = {}
    to_hash = []
    times_moved = False
    # A healthy rerun spends most of its time in this loop, so the usual case comes first.
    prefix, status_of = f"{root}/", os.stat
    for path, (size, mtime, digest, mode) in files.items():
        try:
            status = status_of(prefix + path)
        except OSError as error:
            damaged[path] = (
                "unreadable-file" if isinstance(error, PermissionError) else "missing-file"
            )
            continue
        if (
            status.st_mtime_ns == mtime
            and status.st_size == size
            and status.st_mode & 0o777 == mode
            and not deep
        ):
            continue
        has_new_time = mtime not in (None, status.st_mtime_ns)
        if damage := _visible_damage(status, size, mode):
            damaged[path] = damage
        elif digest and (deep or has_new_time):
            to_hash.append(path)
            times_moved |= has_new_time
    for path in _with_other_hash(root, to_hash, files):
        damaged[path] = "modified-file"
    return Comparison(damaged, times_moved)


def _visible_damage(
    status: os.stat_result, size: int | None, mode: int | None
) -> FileDamage | None:
    if not stat.S_ISREG(status.st_mode):
        return "missing-file"
    if size is not None and status.st_size != size:
        return "truncated-file" if status.st_size < size else "modified-file"
    lost_permissions = (mode or stat.S_IRUSR) & _OWNER_READ_AND_RUN & ~status.st_mode
    return "wrong-permissions" if lost_permissions else None


def _with_other_hash(
    root: Path, paths: list[str], files: Mapping[str, FileRecord]
) -> Iterator[str]:
    def differing(batch: list[str]) -> list[str]:
        return [path for path in batch if _hash_or_none(f"{root}/{path}") != files[path][HASH]]

    batches = [paths[start : start + _HASH_BATCH] for start in range(0, len(paths), _HASH_BATCH)]
    return chain.from_iterable(in_parallel(differing, batches, None, min(os.cpu_count() or 1, 8)))


def _hash_or_none(path: str) -> str | None:
    try:
        return record_hash(path)
    except OSError:
        return None


def folders_changed_since(root: Path, folders: Iterable[str], time_ns: int) -> list[str]:
    """Returns the folders that gained or lost an entry at or after a time."""
    changed = []
    for folder in folders:
        try:
            if os.stat(f"{root}/{folder}").st_mtime_ns >= time_ns:
                changed.append(folder)
        except OSError:
            continue
    return changed


def shadows(root: Path, folders: Iterable[str], owned: Mapping[str, object]) -> dict[str, str]:
    """Returns the unowned files that Python would import in place of an owned module, with it."""
    found = {}
    for folder in folders:
        for name in list_folder(f"{root}/{folder}"):
            path, module = f"{folder}/{name}", f"{folder}/{name.partition('.')[0]}.py"
            if path in owned or module not in owned:
                continue
            init = f"{path}/__init__.py"
            is_package = "." not in name and init not in owned and (root / init).exists()
            if is_package or name.endswith(_EXTENSIONS):
                found[path] = module
    return found

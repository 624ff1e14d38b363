"""Compares files on disk with what is known of them."""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import FileRecord
from studio_installer.util.hashes import record_hash
from studio_installer.util.tasks import in_parallel

_EXTENSIONS = (".so", ".pyd")
_OWNER_READ_AND_RUN = 0o500
_HASH_BATCH = 64


class Comparison(NamedTuple):
    damaged: dict[str, str]
    """Each path with its kind of problem."""
    touched: bool
    """Some file's time moved while its content did not."""


def compare(root: Path, files: Mapping[str, FileRecord], *, deep: bool = False) -> Comparison:
    """Presence, size, time and mode of each file. The hash if its time moved, or if `deep`."""
    damaged, suspects, touched = {}, [], False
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
        if not stat.S_ISREG(status.st_mode):
            damaged[path] = "missing-file"
        elif size is not None and status.st_size != size:
            damaged[path] = "truncated-file" if status.st_size < size else "modified-file"
        elif (mode or stat.S_IRUSR) & _OWNER_READ_AND_RUN & ~status.st_mode:
            damaged[path] = "wrong-permissions"
        elif digest and (deep or mtime not in (None, status.st_mtime_ns)):
            suspects.append(path)
            touched = touched or mtime not in (None, status.st_mtime_ns)

    def differing(batch: list[str]) -> list[str]:
        return [path for path in batch if _hash_or_none(prefix + path) != files[path][2]]

    batches = [
        suspects[start : start + _HASH_BATCH] for start in range(0, len(suspects), _HASH_BATCH)
    ]
    for batch in in_parallel(differing, batches, None, min(os.cpu_count() or 1, 8)):
        damaged.update(dict.fromkeys(batch, "modified-file"))
    return Comparison(damaged, touched)


def _hash_or_none(path: str) -> str | None:
    try:
        return record_hash(path)
    except OSError:
        return None


def folders_changed_since(root: Path, folders: Iterable[str], time_ns: int) -> list[str]:
    changed = []
    for folder in folders:
        try:
            if os.stat(f"{root}/{folder}").st_mtime_ns >= time_ns:
                changed.append(folder)
        except OSError:
            continue
    return changed


def shadows(root: Path, folders: Iterable[str], owned: Mapping[str, object]) -> dict[str, str]:
    """Files of nobody's that Python would import in place of an owned module, with that module."""
    found = {}
    for folder in folders:
        try:
            names = os.listdir(f"{root}/{folder}")
        except OSError:
            continue
        for name in names:
            path, module = f"{folder}/{name}", f"{folder}/{name.partition('.')[0]}.py"
            if path in owned or module not in owned:
                continue
            package = (
                "." not in name
                and f"{path}/__init__.py" not in owned
                and (root / path / "__init__.py").exists()
            )
            if package or name.endswith(_EXTENSIONS):
                found[path] = module
    return found

"""Repairs a few files of a large, uncached wheel by downloading only those parts of it."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO

from studio_installer.index import Index
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import NetworkError
from studio_installer.model.installed import HASH, MODE, MTIME, SIZE, Dist, FileRecord
from studio_installer.model.packages import LockedPackage
from studio_installer.util.deleting import delete_scratch
from studio_installer.util.files import on_disk
from studio_installer.util.run import Run
from studio_installer.venv.integrity import hashed_records
from studio_installer.venv.wheels import members_of

# Each file costs a round trip.
_MOST_FILES = 100
# The files come over one connection, cannot be resumed, and are not cached.
_MOST_BYTES = 32 << 20
_READ_SIZE = 8 << 20
_UNREADABLE = (NetworkError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def stage_single_files(
    package: LockedPackage,
    damaged: Collection[str],
    applied: Applied,
    folder: Path,
    index: Index,
    run: Run,
) -> Dist | None:
    """Stages new copies of a package's damaged files, and returns the repaired distribution.

    Returns None if the entire wheel is needed.
    """
    dist = applied.inventory.dists[package.name]
    if not _has_trusted_hashes(package, dist, damaged, applied) or len(damaged) > _MOST_FILES:
        return None
    size = sum(dist.files[path][SIZE] or 0 for path in damaged)
    if size > _MOST_BYTES or index.is_local_file(package.as_file()):
        return None
    try:
        wheel = index.peek(package.as_file())
        if wheel is None or isinstance(wheel, Path):
            return None
        _extract(wheel, dist, damaged, folder)
    except _UNREADABLE as error:
        run.events.log(f"cannot read single files of {package.filename}: {error}")
    staged = hashed_records(folder, damaged, run.cancel)
    if all(path in staged and staged[path][HASH] == dist.files[path][HASH] for path in damaged):
        run.events.log(f"read {len(staged)} of the files in {package.filename}")
        return dist._replace(files=dist.files | staged)
    for path in damaged:
        delete_scratch(folder / path)
    return None


def _has_trusted_hashes(
    package: LockedPackage, dist: Dist, paths: Collection[str], applied: Applied
) -> bool:
    """Whether these files' hashes were recorded while unpacking the hash-checked wheel."""
    if not (package.is_wheel and package.sha256) or package.name in applied.user_installed:
        return False
    # A record without an mtime comes from a RECORD file, which any tool can rewrite.
    records = (dist.files.get(path) for path in paths)
    return bool(paths) and all(each and each[HASH] and each[MTIME] is not None for each in records)


def _extract(wheel: IO[bytes], dist: Dist, paths: Collection[str], folder: Path) -> None:
    """Unpacks these files, but only if the wheel has all of them, at their recorded sizes."""
    with zipfile.ZipFile(wheel) as archive:
        members = members_of(archive, dist.site)
        entries = {path: members[path].entry for path in paths if path in members}
        for path in paths:
            if path not in entries or entries[path].file_size != dist.files[path][SIZE]:
                return
        for path, entry in entries.items():
            with archive.open(entry) as member:
                _write(member, on_disk(folder, path), dist.files[path])


def _write(content: IO[bytes], target: str, record: FileRecord) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(target, "wb") as output:
        shutil.copyfileobj(content, output, _READ_SIZE)
    os.chmod(target, record[MODE])

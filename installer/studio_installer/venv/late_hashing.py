"""Hashes the large files of newly unpacked wheels during verification, instead of before it.

Until then, such a file is recorded with the hash that its wheel's RECORD claims for it.
"""

import contextlib
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from studio_installer.model.installed import (
    HASH,
    MODE,
    MTIME,
    SIZE,
    Claim,
    Dist,
    FileRecord,
    file_record,
)
from studio_installer.util.files import on_disk
from studio_installer.util.tasks import Cancel
from studio_installer.venv import integrity
from studio_installer.venv.distributions import record_of
from studio_installer.venv.unsharing import largest_copy
from studio_installer.venv.wheels import Member, hash_in

_SMALLEST = 2 << 20


def large_binaries(listed: Dist) -> set[str]:
    """Returns the files of a distribution whose hashing is worth putting off."""
    return {
        path
        for path, record in listed.files.items()
        if (record[SIZE] or 0) > _SMALLEST and record[SIZE] > largest_copy(path)
    }


def claim_for(folder: Path, path: str, member: Member, wheel: Path) -> Claim | None:
    """Returns what a wheel claims of a staged file, or None if the file must be hashed now."""
    with contextlib.suppress(OSError):
        status = os.stat(on_disk(folder, path))
        if member.digest and status.st_size == member.entry.file_size:
            return Claim(record_of(status, member.digest), wheel, member.entry.filename)
    return None


def refuted(
    root: Path, claims: Mapping[str, Claim], dists: Iterable[Dist], cancel: Cancel
) -> dict[str, FileRecord]:
    """Hashes the files. For each that is not as claimed, returns the record that it should have.

    Either the file is damaged or the RECORD is wrong, so that record has the hash of the wheel's
    actual content.
    """
    # A file that has been replaced since, as by another package's, has a new and true record.
    records = {
        path: dist.files[path]
        for dist in dists
        for path in claims.keys() & dist.files.keys()
        if dist.files[path] == claims[path].record
    }
    differing = integrity.compare(root, records, deep=True, cancel=cancel).damaged
    return {path: _record_from_wheel(claims[path]) for path in differing}


def _record_from_wheel(claim: Claim) -> FileRecord:
    record, digest = claim.record, claim.record[HASH]
    # If the wheel is gone, the claim stands, and a repair fetches the wheel again.
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(claim.wheel) as archive:
        digest = hash_in(archive, archive.getinfo(claim.member))
    return file_record(record[SIZE], record[MTIME], digest, record[MODE])

"""Checks the files in a staging folder against their wheels, as uv's cache may be damaged."""

import contextlib
import os
import shutil
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, MODE, UNKNOWN_FILE, Claim, Dist, FileRecord
from studio_installer.model.layout import WINDOWS
from studio_installer.util.deleting import delete_scratch
from studio_installer.util.files import on_disk, unique_name
from studio_installer.util.run import Run
from studio_installer.util.tasks import Cancel, Task, usable_cores
from studio_installer.venv.bulk_hashing import unshared_and_hashed
from studio_installer.venv.distributions import record_of
from studio_installer.venv.integrity import hashed_records
from studio_installer.venv.late_hashing import claim_for
from studio_installer.venv.wheels import (
    Member,
    additions,
    differing_scripts_and_headers,
    files_differing_from_wheel,
    members_of,
)

_FILES_AT_ONCE = 15_000
"""Wheels are checked in groups of about this many files, to limit the use of memory."""


class StagedDist(NamedTuple):
    """A staged distribution, with a record of each file as it is."""

    dist: Dist
    unlike: frozenset[str]
    """The files that are missing, differ from the wheel, or are not in it."""
    shipped: Sequence[str]
    """The files that the wheel contains."""
    claims: dict[str, Claim]
    """The files whose hash is still to be confirmed."""


class StagedWheel(NamedTuple):
    """A wheel that has been unpacked, and is yet to be checked."""

    wheel: Path
    listed: Dist
    """The distribution as its staged RECORD describes it."""
    unused: Mapping[str, FileRecord]
    """In a repair, the installed files that are undamaged, so their new copies are not used."""
    hashed_late: Set[str] = frozenset()


def check_wheels(folder: Path, wheels: Iterable[StagedWheel], run: Run) -> Iterator[StagedDist]:
    """Compares staged files with their wheels, and corrects their modes. Yields in input order."""
    group: list[StagedWheel] = []
    for wheel in wheels:
        group.append(wheel)
        if sum(len(each.listed.files) for each in group) > _FILES_AT_ONCE:
            yield from _check_together(folder, group, run)
            group = []
    yield from _check_together(folder, group, run)


def _check_together(folder: Path, wheels: Sequence[StagedWheel], run: Run) -> list[StagedDist]:
    paths = []
    for _, listed, unused, hashed_late in wheels:
        paths += [path for path in listed.files if path not in unused and path not in hashed_late]
    paths = list(dict.fromkeys(paths))
    hashing = Task(partial(unshared_and_hashed, folder, paths, usable_cores(), run))
    # The wheel that takes longest to list is read while the hashing goes on.
    ordered = sorted(wheels, key=lambda wheel: len(wheel.listed.files), reverse=True)
    checked = {each.wheel: _check_wheel(folder, each, hashing, run.cancel) for each in ordered}
    return [checked[each.wheel] for each in wheels]


def _check_wheel(
    folder: Path, staged: StagedWheel, hashing: Task[dict[str, FileRecord]], cancel: Cancel
) -> StagedDist:
    wheel, listed, unused, hashed_late = staged
    with zipfile.ZipFile(wheel) as archive:
        members = members_of(archive, listed.site)
        unchanged = {
            path: unused[path]
            for path in unused.keys() & members.keys()
            if unused[path][HASH] is not None and unused[path][HASH] == members[path].digest
        }
        needed = {path: member for path, member in members.items() if path not in unchanged}
        paths = {*listed.files, *members} - unchanged.keys()
        hashed = hashing.result(cancel)
        files = {path: hashed[path] for path in paths if path in hashed}
        claims = {
            path: claim
            for path in (hashed_late & needed.keys()) - files.keys()
            if (claim := claim_for(folder, path, needed[path], wheel))
        }
        files |= {path: claim.record for path, claim in claims.items()}
        files |= hashed_records(folder, paths - files.keys(), cancel)
        mismatched = files_differing_from_wheel(files, needed, archive)
        mismatched |= differing_scripts_and_headers(folder, listed, archive)
    files |= _with_wheels_modes(folder, files, needed, listed.info)
    dist = listed._replace(files=files | unchanged)
    mismatched |= additions(dist, members) | (members.keys() - listed.files.keys())
    # Reuse the strings in `dist.files`, so that a large venv's paths are in memory only once.
    shipped = [path for path in dist.files if path in members] + list(members.keys() - dist.files)
    claims = {path: claim._replace(record=files[path]) for path, claim in claims.items()}
    return StagedDist(dist, frozenset(mismatched), shipped, claims)


def faulty_files(staged: StagedDist, beside: Iterable[StagedDist]) -> set[str]:
    """Returns the staged files of a package that do not match its wheel.

    A file is accepted if a package in `beside` ships the same path, and the file matches that
    wheel.
    """
    damaged = set(staged.unlike)
    for other in beside:
        if damaged and other is not staged:
            damaged -= damaged.intersection(other.shipped) - other.unlike
    return damaged


def _with_wheels_modes(
    folder: Path, files: Mapping[str, FileRecord], members: Mapping[str, Member], info: str
) -> dict[str, FileRecord]:
    """Corrects modes that were changed through a hard link to the cache. Returns new records."""
    # The RECORD has just been written, so it shows the mode that new files get here.
    default_mode = files.get(f"{info}/RECORD", UNKNOWN_FILE)[MODE]
    if default_mode is None:
        return {}
    has_modes = not WINDOWS and not default_mode & stat.S_IXUSR
    compared_bits = 0o766 if has_modes else 0o666
    corrected = {}
    for path in members.keys() & files.keys():
        mode = default_mode | 0o111 if members[path].is_executable else default_mode
        if files[path][MODE] & compared_bits != mode & compared_bits:
            file = on_disk(folder, path)
            _change_mode_of_own_copy(file, mode)
            corrected[path] = record_of(os.stat(file), files[path][HASH])
    return corrected


def _change_mode_of_own_copy(file: str, mode: int) -> None:
    """Changes a file's mode. Hard links share their mode, so a linked file is copied first."""
    if os.stat(file).st_nlink > 1:
        copy = shutil.copy2(file, f"{file}.{unique_name()}")
        delete_scratch(Path(file))
        os.rename(copy, file)
    with contextlib.suppress(OSError):
        os.chmod(file, mode)

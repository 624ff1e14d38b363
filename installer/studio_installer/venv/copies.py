"""Picks one copy of each installed distribution, and compares the versions with the lock file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, UNKNOWN_FILE, Dist, Problem
from studio_installer.model.versions import release_numbers, same_version
from studio_installer.venv import integrity
from studio_installer.venv.distributions import is_metadata_folder, project_of, read_dist

_METADATA_FILES = ("METADATA", "RECORD", "PKG-INFO")


class Copies(NamedTuple):
    """The distributions in a venv, one per name, and the `stale` copies to remove.

    The fields mean the same as in `Inventory`.
    """

    dists: dict[str, Dist]
    in_manifest: frozenset[str]
    by_hand: frozenset[str]
    stale: list[Dist]
    problems: list[Problem]


def find_copies(
    root: Path,
    site: str,
    names: Iterable[str],
    recorded: Mapping[str, Dist],
    locked: Mapping[str, str],
) -> Copies:
    """Reads the metadata folders among `names`, and picks one copy of each distribution.

    `names` lists site-packages. `recorded` has the distributions in the manifest, and `locked` the
    versions in the lock file.
    """
    folders = defaultdict(list)
    for folder in filter(is_metadata_folder, names):
        folders[project_of(folder)].append(f"{site}/{folder}")
    of_this_python = {name: dist for name, dist in recorded.items() if dist.site == site}
    stale = [dist for name, dist in recorded.items() if name not in of_this_python]
    dists, problems = {}, []
    for name in sorted(folders.keys() | of_this_python.keys()):
        recorded_copy = of_this_python.get(name)
        if recorded_copy and _is_overwritten(root, recorded_copy):
            stale.append(of_this_python.pop(name))
            recorded_copy = None
        others = [
            read_dist(root, info)
            for info in folders[name]
            if not recorded_copy or info != recorded_copy.info
        ]
        copies = _best_first(root, others, locked.get(name))
        if (
            recorded_copy
            and copies
            and not any((root / recorded_copy.info / each).exists() for each in _METADATA_FILES)
        ):
            # Another tool replaced the recorded copy, and may have left some of its files behind.
            stale.append(recorded_copy)
        elif recorded_copy:
            copies.insert(0, recorded_copy)
        dists[name], *duplicates = copies
        if duplicates:
            stale += duplicates
            listed = " and ".join(dist.info.rpartition("/")[2] for dist in copies)
            problems.append(Problem("duplicate", name, f"it is installed twice: {listed}"))
    in_manifest = frozenset(
        name for name, dist in of_this_python.items() if dists[name].info == dist.info
    )
    by_hand: frozenset[str] = frozenset()
    if recorded:
        of_other_python = {name for name, dist in recorded.items() if dist.site != site}
        by_hand = frozenset((locked.keys() & dists.keys()) - in_manifest - of_other_python)
    problems += _differences_from_lock(dists, locked, by_hand)
    return Copies(dists, in_manifest, by_hand, stale, problems)


def _is_overwritten(root: Path, recorded: Dist) -> bool:
    """Whether another build of the same version was installed over the recorded copy.

    That is so if the RECORD has changed, and at least one of its new hashes matches a file on disk.
    """
    record_file = f"{recorded.info}/RECORD"
    if record_file not in recorded.files:
        return False
    if not integrity.compare(root, {record_file: recorded.files[record_file]}).damaged:
        return False
    new = {
        path: record
        for path, record in read_dist(root, recorded.info).files.items()
        if path.startswith(f"{recorded.site}/")
        and not path.startswith(f"{recorded.info}/")
        and record[HASH] not in (None, recorded.files.get(path, UNKNOWN_FILE)[HASH])
    }
    return len(integrity.compare(root, new, deep=True).damaged) < len(new)


def _best_first(root: Path, copies: list[Dist], locked_version: str | None) -> list[Dist]:
    """Sorts copies of one package: locked version first, then with a RECORD, undamaged, newest."""

    def merit(dist: Dist) -> tuple[object, ...]:
        damage = integrity.compare(root, dist.files, deep=True).damaged
        is_locked = dist.version == locked_version
        return is_locked, dist.has_record, -len(damage), release_numbers(dist.version)

    return sorted(copies, key=merit, reverse=True) if len(copies) > 1 else copies


def _differences_from_lock(
    dists: Mapping[str, Dist], locked: Mapping[str, str], by_hand: Set[str]
) -> Iterator[Problem]:
    for name, version in locked.items():
        if name not in dists:
            yield Problem("missing-package", name, f"{version} is not installed")
        elif not same_version(dists[name].version, version):
            detail = f"{dists[name].version} is installed, but the lock has {version}"
            yield Problem("drift", name, detail)
        elif name in by_hand:
            yield Problem("drift", name, f"another build of {version} is installed")

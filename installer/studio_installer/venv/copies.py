"""Which copy of each distribution counts, and how the installed versions differ from the lock."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, UNKNOWN_FILE, Dist, Problem
from studio_installer.model.versions import release_numbers, same_version
from studio_installer.venv import integrity
from studio_installer.venv.distributions import is_metadata_folder, project_of, read_dist

_LISTS = ("METADATA", "RECORD", "PKG-INFO")


class Copies(NamedTuple):
    """The distributions of a venv: one of each name, and the rest."""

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
    """Sorts out the metadata folders among `names`. `recorded` is the manifest's distributions."""
    folders = defaultdict(list)
    for folder in filter(is_metadata_folder, names):
        folders[project_of(folder)].append(f"{site}/{folder}")
    of_this_python = {name: dist for name, dist in recorded.items() if dist.site == site}
    stale = [dist for name, dist in recorded.items() if name not in of_this_python]
    dists, problems = {}, []
    for name in sorted(folders.keys() | of_this_python.keys()):
        ours = of_this_python.get(name)
        if ours and _is_overwritten(root, ours):
            stale.append(of_this_python.pop(name))
            ours = None
        others = [read_dist(root, info) for info in folders[name] if not ours or info != ours.info]
        copies = _best_first(root, others, locked.get(name))
        if ours and copies and not any((root / ours.info / each).exists() for each in _LISTS):
            # Another installer replaced ours, and may have left some of its files and folders.
            stale.append(ours)
        elif ours:
            copies.insert(0, ours)
        dists[name], *duplicates = copies
        if duplicates:
            stale += duplicates
            listed = " and ".join(dist.info.rpartition("/")[2] for dist in copies)
            problems.append(Problem("duplicate", name, f"it is installed twice: {listed}"))
    in_manifest = frozenset(
        name for name, dist in of_this_python.items() if dists[name].info == dist.info
    )
    by_hand = frozenset((locked.keys() & dists.keys()) - in_manifest if recorded else ())
    by_hand -= {name for name, dist in recorded.items() if dist.site != site}
    problems += _against_lock(dists, locked, by_hand)
    return Copies(dists, in_manifest, by_hand, stale, problems)


def _is_overwritten(root: Path, ours: Dist) -> bool:
    """Whether a new RECORD truly says that another build of our version is in its place."""
    listing = f"{ours.info}/RECORD"
    if (
        listing not in ours.files
        or not integrity.compare(root, {listing: ours.files[listing]}).damaged
    ):
        return False
    new = {
        path: record
        for path, record in read_dist(root, ours.info).files.items()
        if path.startswith(f"{ours.site}/")
        and not path.startswith(f"{ours.info}/")
        and record[HASH] not in (None, ours.files.get(path, UNKNOWN_FILE)[HASH])
    }
    return len(integrity.compare(root, new, deep=True).damaged) < len(new)


def _best_first(root: Path, copies: list[Dist], locked_version: str | None) -> list[Dist]:
    def merit(dist: Dist) -> tuple[object, ...]:
        damage = integrity.compare(root, dist.files, deep=True).damaged
        is_locked = dist.version == locked_version
        return is_locked, dist.has_record, -len(damage), release_numbers(dist.version)

    return sorted(copies, key=merit, reverse=True) if len(copies) > 1 else copies


def _against_lock(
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

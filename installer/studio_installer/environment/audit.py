"""The venv's packages against what was saved at commit. Reads only."""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from studio_installer.environment import integrity
from studio_installer.environment.distributions import (
    Dist,
    Entry,
    identity,
    is_info,
    read_dist,
    read_metadata,
)
from studio_installer.environment.state import Manifest
from studio_installer.environment.venv import SCRIPTS, same_folder
from studio_installer.files import listing
from studio_installer.names import numbers

_WORDS = {
    "missing-file": "missing",
    "truncated-file": "cut short",
    "modified-file": "changed",
    "unreadable-file": "unreadable",
    "wrong-permissions": "without its permissions",
    "stale-launcher": "pointing at the venv's old place",
    "broken-metadata": "missing or unreadable",
}
_LARGEST_LAUNCHER = 1 << 20


class Problem(NamedTuple):
    kind: str
    package: str | None
    detail: str

    @property
    def key(self) -> str:
        return f"{self.kind} {self.package}"


class Inventory(NamedTuple):
    """What is in the venv, and what must give way or be mended."""

    dists: dict[str, Dist] = {}
    damaged: dict[str, dict[str, str]] = {}
    contested: dict[str, set[str]] = {}
    """Shared paths that hold another owner's content."""
    stale: tuple[Dist, ...] = ()
    litter: tuple[str, ...] = ()
    """Worthless: pip's leftovers and bad bytecode."""
    intruders: tuple[str, ...] = ()
    """Harmful, but not ours to delete."""
    problems: tuple[Problem, ...] = ()
    surroundings: str = ""
    touched: bool = False
    folders: tuple[str, ...] = ()


def surroundings(root: Path, site: str) -> str:
    """Changes when something else adds to site-packages, which calls for a new verification."""
    marks = []
    for name in listing(root / site):
        if name.endswith((".pth", "customize.py")) and os.path.isfile(path := root / site / name):
            marks.append(f"{name} {os.path.getsize(path)}")
        elif name != "__pycache__" and not name.startswith("."):
            marks.append(name)
    return f"{zlib.crc32(ascii(marks).encode()):08x}"


def audit(
    root: Path,
    site: str,
    manifest: Manifest | None,
    locked: Mapping[str, str],
    old_prefix: str | None,
    *,
    deep: bool,
    unaudited: Sequence[str] = (),
) -> Inventory:
    """`old_prefix` is where the venv was at commit, if it ever had one."""
    names = listing(root / site)
    litter = [f"{site}/{name}" for name in names if name.startswith("~")]
    problems = [
        Problem("leftover", None, f"{path} was left by an interrupted pip") for path in litter
    ]
    known = manifest.dists if manifest else {}
    dists, stale = _distributions(root, site, names, known, locked, problems)
    ours = {name: dist for name, dist in dists.items() if known.get(name) is dist}
    owned: dict[str, Entry] = {}
    for dist in ours.values():
        owned.update(dist.files)
    found, touched = integrity.compare(root, owned, deep=deep)
    damaged = {
        name: {p: kind for p, kind in found.items() if p in dist.files}
        for name, dist in ours.items()
    }
    for name in dists.keys() - ours.keys():
        own = {path: entry for path, entry in dists[name].files.items() if path not in owned}
        damaged[name] = integrity.compare(root, own, deep=deep).damaged | _dead_metadata(
            root, dists[name]
        )
    contested = _contested({name: dists[name] for name in dists.keys() - ours.keys()}, damaged)
    if old_prefix is None or not same_folder(old_prefix, root):
        for name, dist in dists.items():
            damaged[name] |= dict.fromkeys(
                _stale_launchers(root, dist, old_prefix), "stale-launcher"
            )
    for paths in damaged.values():
        for path in [
            p for p in paths if any(fnmatchcase(p, f"{site}/{glob}") for glob in unaudited)
        ]:
            del paths[path]
    damaged = {name: paths for name, paths in damaged.items() if paths}
    problems += [
        problem for name in sorted(damaged) for problem in _problems(name, damaged[name], site)
    ]
    folders = {path[: path.rfind("/")] for path in owned if path.startswith(site)}
    since = 0 if deep or manifest is None else manifest.written_ns
    changed = integrity.folders_changed_since(root, folders, since)
    for name in dists.keys() - ours.keys():
        owned.update(dists[name].files)
    shadows = integrity.shadows(root, changed, owned)
    for path, module in shadows.items():
        owner = next(name for name, dist in dists.items() if module in dist.files)
        problems.append(Problem("stray-file", owner, f"{path} is imported in place of {module}"))
    return Inventory(
        dists,
        damaged,
        contested,
        tuple(stale),
        tuple(litter),
        tuple(shadows),
        tuple(problems),
        surroundings(root, site),
        touched,
        tuple(folders),
    )


def _distributions(
    root: Path,
    site: str,
    names: list[str],
    known: Mapping[str, Dist],
    locked: Mapping[str, str],
    problems: list[Problem],
) -> tuple[dict[str, Dist], list[Dist]]:
    infos = defaultdict(list)
    for name in filter(is_info, names):
        infos[identity(name)[0]].append(f"{site}/{name}")
    dists, stale = {}, []
    for name in sorted(infos.keys() | known.keys()):
        own = known.get(name)
        if own is not None and not own.info.startswith(f"{site}/"):
            stale.append(own)
            own = None
        copies = [
            own if own and own.info == info else read_dist(root, info) for info in infos[name]
        ]
        if own is not None and own.info not in infos[name]:
            (stale if copies else copies).append(own)
        if len(copies) > 1:
            copies.sort(
                key=lambda dist: (
                    dist is own,
                    dist.version == locked.get(name),
                    *_soundness(root, dist),
                ),
                reverse=True,
            )
            listed = " and ".join(dist.info.rpartition("/")[2] for dist in copies)
            problems.append(Problem("duplicate", name, f"it is installed twice: {listed}"))
        if copies:
            dists[name] = copies[0]
            stale += copies[1:]
    for name, version in locked.items():
        if name not in dists:
            problems.append(Problem("missing-package", name, f"{version} is not installed"))
        elif not same_version(dists[name].version, version):
            problems.append(
                Problem(
                    "drift", name, f"{dists[name].version} is installed, but the lock has {version}"
                )
            )
    return dists, stale


def same_version(first: str, second: str) -> bool:
    if first == second:
        return True
    from packaging.utils import canonicalize_version

    return canonicalize_version(first) == canonicalize_version(second)


def _soundness(root: Path, dist: Dist) -> tuple[object, ...]:
    return (
        dist.has_record,
        -len(integrity.compare(root, dist.files, deep=True).damaged),
        numbers(dist.version),
    )


def _dead_metadata(root: Path, dist: Dist) -> dict[str, str]:
    if dist.info.endswith(".egg-info"):
        return {}
    # A whole RECORD lists the METADATA beside it; one that was cut short may not.
    listed = dist.files.get(f"{dist.info}/METADATA")
    if b"Name:" not in read_metadata(root, dist):
        return {f"{dist.info}/METADATA": "broken-metadata"}
    return {} if listed and listed[2] else {f"{dist.info}/RECORD": "broken-metadata"}


def _contested(
    dists: Mapping[str, Dist], damaged: dict[str, dict[str, str]]
) -> dict[str, set[str]]:
    """Takes out of `damaged` the shared files that are whole for some other owner."""
    contested: dict[str, set[str]] = defaultdict(set)
    for name in dists:
        for path in list(damaged[name]):
            if any(
                path in other.files
                and path not in damaged[key]
                and path not in contested.get(key, ())
                for key, other in dists.items()
            ):
                contested[name].add(path)
                del damaged[name][path]
    return dict(contested)


def _stale_launchers(root: Path, dist: Dist, old_prefix: str | None) -> Iterable[str]:
    for path in (path for path in dist.files if path.startswith(f"{SCRIPTS}/")):
        try:
            with open(root / path, "rb") as file:
                data = file.read(_LARGEST_LAUNCHER)
        except OSError:
            continue
        if old_prefix is not None:
            if os.fsencode(os.path.join(old_prefix, SCRIPTS)) in data:
                yield path
        elif match := re.match(rb"#!(?:/bin/sh\n'''exec' ['\"]?)?(/.+)/bin/python", data):
            place = os.fsdecode(match[1])
            if not same_folder(place, root) and not place.startswith("/usr"):
                yield path


def _problems(name: str, damaged: Mapping[str, str], site: str) -> Iterable[Problem]:
    for kind, count in Counter(damaged.values()).items():
        first = min(path for path in damaged if damaged[path] == kind).removeprefix(f"{site}/")
        more = f" (and {count - 1} more)" if count > 1 else ""
        yield Problem(kind, name, f"{first} is {_WORDS[kind]}{more}")

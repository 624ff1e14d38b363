"""The venv's packages against what was saved at commit. Reads only."""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from studio_installer.model.installed import Dist, FileRecord, Inventory, Manifest, Problem
from studio_installer.model.layout import SCRIPTS
from studio_installer.model.versions import release_numbers, same_version
from studio_installer.util.files import list_folder, same_folder
from studio_installer.venv import integrity
from studio_installer.venv.distributions import (
    is_metadata_folder,
    project_of,
    read_dist,
    read_metadata,
)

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


def site_listing(root: Path, site: str) -> str:
    """Changes when something else adds to site-packages, which calls for a new verification."""
    marks = []
    for name in list_folder(root / site):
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
    names, known = list_folder(root / site), manifest.dists if manifest else {}
    problems: list[Problem] = []
    dists, stale = _distributions(root, site, names, known, locked, problems)
    ours = {name: dist for name, dist in dists.items() if known.get(name) is dist}
    owned: dict[str, FileRecord] = {}
    for dist in ours.values():
        owned.update(dist.files)
    found, touched = integrity.compare(root, owned, deep=deep)
    links = _linked_folders(root, site, found)
    found |= {
        path: "missing-file" for link in links for path in owned if path.startswith(f"{link}/")
    }
    damaged = {
        name: {p: found[p] for p in dist.files.keys() & found.keys()} for name, dist in ours.items()
    }
    others = {name: dist for name, dist in dists.items() if name not in ours}
    for name, dist in others.items():
        own = {path: entry for path, entry in dist.files.items() if path not in owned}
        differing = integrity.compare(root, own, deep=deep).damaged
        damaged[name] = {
            p: kind
            for p, kind in differing.items()
            if name in locked or not _is_patch(root, p, own[p])
        }
        damaged[name] |= _dead_metadata(root, dist)
    contested = _contested(others, damaged)
    if old_prefix is None or not same_folder(old_prefix, root):
        for name, dist in dists.items():
            damaged[name] |= dict.fromkeys(
                _stale_launchers(root, dist, old_prefix), "stale-launcher"
            )
    damaged = _without(damaged, [f"{site}/{pattern}" for pattern in unaudited])
    stale += [_overlaid(root, ours[name]) for name in ours if f"{ours[name].info}/RECORD" in found]
    problems += [p for name in sorted(damaged) for p in _problems(dists[name], damaged[name], site)]

    folders = {path[: path.rfind("/")] for path in owned if path.startswith(site)}
    since = 0 if deep or manifest is None else manifest.written_ns
    for dist in others.values():
        owned.update(dist.files)
    shadows = integrity.shadows(root, integrity.folders_changed_since(root, folders, since), owned)
    for path, module in shadows.items():
        owner = next(name for name, dist in dists.items() if module in dist.files)
        problems.append(Problem("stray-file", owner, f"{path} is imported in place of {module}"))
    to_delete = [
        f"{site}/{name}"
        for name in names
        if name[0] == "~" and _is_leftover(root, site, name, owned)
    ]
    problems += [
        Problem("leftover", None, f"{path} was left by an interrupted pip") for path in to_delete
    ]
    return Inventory(
        dists,
        damaged,
        contested,
        stale=tuple(stale),
        to_delete=tuple(to_delete),
        to_set_aside=(*shadows, *links),
        problems=tuple(problems),
        site_listing=site_listing(root, site),
        touched=touched,
        folders=tuple(folders),
    )


def _without(
    damaged: Mapping[str, dict[str, str]], patterns: list[str]
) -> dict[str, dict[str, str]]:
    kept = {
        name: {
            p: kind
            for p, kind in paths.items()
            if not any(fnmatchcase(p, glob) for glob in patterns)
        }
        for name, paths in damaged.items()
    }
    return {name: paths for name, paths in kept.items() if paths}


def _linked_folders(root: Path, site: str, damaged: Iterable[str]) -> set[str]:
    """A package swapped for a link to somebody's checkout, which we must not write into."""
    tops = {
        path[: path.find("/", len(site) + 1)]
        for path in damaged
        if path.count("/") > site.count("/") + 1 and path.startswith(site)
    }
    return {top for top in tops if (root / top).is_symlink()}


def _overlaid(root: Path, own: Dist) -> Dist:
    """What a copy of the same version, installed by hand over ours, brought along."""
    files = read_dist(root, own.info).files
    listed = {path: entry for path, entry in files.items() if path not in own.files and entry[2]}
    return own._replace(files=listed)


def _is_leftover(root: Path, site: str, name: str, owned: Iterable[str]) -> bool:
    """pip overwrites the start of a name to set it aside. Not every tilde is its work."""
    if name.endswith((".dist-info", ".egg-info")) or (root / site / name / "__init__.py").exists():
        return len(name) > 1
    tail = name.lstrip("~-.=%0123456789")
    tops = {path[len(site) + 1 :].partition("/")[0] for path in owned}
    return bool(tail) and any(len(top) == len(name) and top.endswith(tail) for top in tops)


def _distributions(
    root: Path,
    site: str,
    names: list[str],
    known: Mapping[str, Dist],
    locked: Mapping[str, str],
    problems: list[Problem],
) -> tuple[dict[str, Dist], list[Dist]]:
    infos = defaultdict(list)
    for name in filter(is_metadata_folder, names):
        infos[project_of(name)].append(f"{site}/{name}")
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


def _soundness(root: Path, dist: Dist) -> tuple[object, ...]:
    return (
        dist.has_record,
        -len(integrity.compare(root, dist.files, deep=True).damaged),
        release_numbers(dist.version),
    )


def _is_patch(root: Path, path: str, entry: FileRecord) -> bool:
    """In a package that we never witnessed, a module that grew and still parses is no accident."""
    import ast

    try:
        source = (root / path).read_bytes() if path.endswith(".py") else b""
        return len(source) > (entry[0] or 0) and bool(ast.parse(source))
    except (OSError, SyntaxError, ValueError):
        return False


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


def _problems(dist: Dist, damaged: Mapping[str, str], site: str) -> Iterable[Problem]:
    name = dist.name
    if len(damaged) == len(dist.files) and set(damaged.values()) == {"missing-file"}:
        yield Problem("missing-package", name, f"{dist.version} is not installed")
        return
    for kind, count in Counter(damaged.values()).items():
        first = min(path for path in damaged if damaged[path] == kind).removeprefix(f"{site}/")
        more = f" (and {count - 1} more)" if count > 1 else ""
        yield Problem(kind, name, f"{first} is {_WORDS[kind]}{more}")

"""Compares the venv's packages with what was saved at commit. Reads only."""

import ast
import contextlib
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import (
    HASH,
    SIZE,
    UNKNOWN_FILE,
    Dist,
    FileDamage,
    FileRecord,
    Inventory,
    Manifest,
    Problem,
    files_of,
    owner_of,
)
from studio_installer.model.layout import SCRIPTS
from studio_installer.util.files import ancestors, is_link, list_folder, same_folder, walk
from studio_installer.venv import integrity
from studio_installer.venv.copies import find_copies
from studio_installer.venv.distributions import is_bytecode, read_dist, read_metadata
from studio_installer.venv.exports import lost_targets
from studio_installer.venv.scaffold import is_hook

Damage = dict[str, dict[str, FileDamage]]
"""For each package, its damaged files."""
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


class _Leftovers(NamedTuple):
    """What an interrupted pip left in site-packages."""

    certain: list[str]
    """Named after a package that is or was installed."""
    likely: list[str]
    unlisted: list[str]
    """Files inside the certain ones that no package is known to have had."""


def audit(
    root: Path,
    site: str,
    manifest: Manifest | None,
    locked: Mapping[str, str],
    old_prefix: str | None,
    *,
    deep: bool,
    components: Collection[str],
    unaudited: Sequence[str] = (),
) -> Inventory:
    """Returns what is in site-packages, and what is wrong with it.

    `locked` has the lock's versions, and `old_prefix` is where the venv was at commit.
    `components` names what is not a package. `unaudited` matches files that packages rewrite.
    """
    names = list_folder(root / site)
    copies = find_copies(root, site, names, manifest.dists if manifest else {}, locked)
    ours = [dist for name, dist in copies.dists.items() if name in copies.in_manifest]
    others = [dist for name, dist in copies.dists.items() if name not in copies.in_manifest]

    our_files = files_of(ours)
    differing, times_moved = integrity.compare(root, our_files, deep=deep)
    links = _linked_folders(root, site, differing)
    differing |= _behind_links(links, our_files)
    damage = _by_owner(differing, ours)
    for dist in others:
        damage[dist.name] = _damage_by_record(
            root, dist, our_files, deep=deep, is_locked=dist.name in locked
        )
    contested = _contested(others, damage)
    for name, launchers in _stale_launchers(root, copies.dists, old_prefix).items():
        damage[name] |= dict.fromkeys(launchers, "stale-launcher")
    damage = _that_counts(damage, contested, [f"{site}/{pattern}" for pattern in unaudited])

    owned = our_files | files_of(others) if others else our_files
    folders = _module_folders(our_files, site)
    since = 0 if deep or manifest is None else manifest.written_ns
    shadows = integrity.shadows(root, integrity.folders_changed_since(root, folders, since), owned)
    leftovers = _leftovers(root, site, names, owned)
    problems = _problems(copies.dists, damage, shadows, leftovers.certain + leftovers.likely)
    overlaid = [_overlay_on(root, dist) for dist in ours if f"{dist.info}/RECORD" in differing]
    return Inventory(
        dists={name: dist for name, dist in copies.dists.items() if name not in components},
        components={name: dist for name, dist in copies.dists.items() if name in components},
        in_manifest=copies.in_manifest,
        by_hand=copies.by_hand,
        damaged=damage,
        contested=contested,
        stale=(*copies.stale, *overlaid),
        to_delete=tuple(leftovers.certain),
        to_set_aside=(*shadows, *links, *leftovers.likely, *leftovers.unlisted),
        hooks=tuple(f"{site}/{name}" for name in filter(is_hook, names)),
        problems=(*copies.problems, *problems),
        site_listing=site_listing(root, site),
        times_moved=times_moved,
        folders=folders,
    )


def site_listing(root: Path, site: str) -> str:
    """Returns a checksum of the names in site-packages, and of its start-up hooks' sizes.

    It also changes when a folder that an editable points at is gone.
    """
    marks = []
    folder = root / site
    for name in list_folder(folder):
        if is_hook(name) and os.path.isfile(path := root / site / name):
            marks.append(f"{name} {os.path.getsize(path)}")
        elif name != "__pycache__" and not name.startswith("."):
            marks.append(name)
        if lost := lost_targets(folder, name):
            marks.append(f"{lost} lost")
    return f"{zlib.crc32(ascii(marks).encode()):08x}"


def _by_owner(files: Mapping[str, FileDamage], dists: Iterable[Dist]) -> Damage:
    return {
        dist.name: {path: files[path] for path in dist.files.keys() & files.keys()}
        for dist in dists
    }


def _module_folders(files: Iterable[str], site: str) -> tuple[str, ...]:
    folders = {path.rpartition("/")[0] for path in files if path.endswith(".py")}
    return tuple(folder for folder in folders if folder.startswith(site))


def _linked_folders(root: Path, site: str, damaged: Iterable[str]) -> set[str]:
    """Returns folders that were swapped for a link to a checkout, which we must not write into."""
    folders = {folder for path in damaged for folder in ancestors(path)}
    links = {each for each in folders if each.startswith(f"{site}/") and is_link(root / each)}
    return {link for link in links if links.isdisjoint(ancestors(link))}


def _behind_links(links: Set[str], files: Iterable[str]) -> dict[str, FileDamage]:
    """Counts all files behind a link as missing, since the link will be set aside."""
    prefixes = tuple(f"{link}/" for link in links)
    return {path: "missing-file" for path in files if path.startswith(prefixes)} if links else {}


def _damage_by_record(
    root: Path, dist: Dist, our_files: Mapping[str, FileRecord], *, deep: bool, is_locked: bool
) -> dict[str, FileDamage]:
    """Audits a distribution that the manifest lacks, by its own RECORD."""
    files = {path: record for path, record in dist.files.items() if path not in our_files}
    damage = integrity.compare(root, files, deep=deep).damaged
    if not is_locked:
        damage = {
            path: kind for path, kind in damage.items() if not _is_patch(root, path, files[path])
        }
    if broken := _broken_metadata(root, dist):
        damage[broken] = "broken-metadata"
    return damage


def _is_patch(root: Path, path: str, record: FileRecord) -> bool:
    """Whether a module was edited on purpose: it grew, and still parses."""
    try:
        source = (root / path).read_bytes() if path.endswith(".py") else b""
        return len(source) > (record[SIZE] or 0) and bool(ast.parse(source))
    except (OSError, SyntaxError, ValueError):
        return False


def _broken_metadata(root: Path, dist: Dist) -> str | None:
    if dist.info.endswith(".egg-info"):
        return None
    if b"Name:" not in read_metadata(root, dist):
        return f"{dist.info}/METADATA"
    # A whole RECORD lists the METADATA beside it; one that was cut short may not.
    is_listed = dist.files.get(f"{dist.info}/METADATA", UNKNOWN_FILE)[HASH]
    return None if is_listed else f"{dist.info}/RECORD"


def _contested(dists: Sequence[Dist], damage: Damage) -> dict[str, set[str]]:
    """Returns the files that differ for one owner only because they are whole for another."""
    contested = {}
    for dist in dists:
        paths = {
            path
            for path in damage[dist.name]
            if any(path in other.files and path not in damage[other.name] for other in dists)
        }
        if paths:
            contested[dist.name] = paths
    return contested


def _that_counts(
    damage: Damage, contested: Mapping[str, Set[str]], unaudited: Sequence[str]
) -> Damage:
    counted: Damage = {}
    for name, files in damage.items():
        for path, kind in files.items():
            is_unaudited = any(fnmatchcase(path, pattern) for pattern in unaudited)
            if not is_unaudited and path not in contested.get(name, ()):
                counted.setdefault(name, {})[path] = kind
    return counted


def _stale_launchers(
    root: Path, dists: Mapping[str, Dist], old_prefix: str | None
) -> dict[str, list[str]]:
    """Returns each package's commands that name another place's Python, if the venv has moved."""
    stale = defaultdict(list)
    if old_prefix is not None and same_folder(old_prefix, root):
        return {}
    for name, dist in dists.items():
        for path in (path for path in dist.files if path.startswith(f"{SCRIPTS}/")):
            with contextlib.suppress(OSError), open(root / path, "rb") as file:
                if _names_other_venv(file.read(_LARGEST_LAUNCHER), root, old_prefix):
                    stale[name].append(path)
    return stale


def _names_other_venv(launcher: bytes, root: Path, old_prefix: str | None) -> bool:
    if old_prefix is not None:
        return os.fsencode(os.path.join(old_prefix, SCRIPTS)) in launcher
    shebang = re.match(rb"#!(?:/bin/sh\n'''exec' ['\"]?)?(/.+)/bin/python", launcher)
    if shebang is None:
        return False
    place = os.fsdecode(shebang[1])
    return not same_folder(place, root) and not place.startswith("/usr")


def _leftovers(root: Path, site: str, names: Sequence[str], owned: Iterable[str]) -> _Leftovers:
    """Sorts the names that pip may have left: it moves one away by putting a tilde at its start."""
    marked = [name for name in names if name.startswith("~") and name != "~"]
    if not marked:
        return _Leftovers([], [], [])
    infos = [name for name in marked if name.endswith((".dist-info", ".egg-info"))]
    listed = {*owned, *chain.from_iterable(read_dist(root, f"{site}/{i}").files for i in infos)}
    tops = {path.removeprefix(f"{site}/").partition("/")[0] for path in listed}
    leftovers = _Leftovers([], [], [])
    for name in marked:
        tail = name.lstrip("~-.=%0123456789")
        alike = (top for top in tops if len(top) == len(name) and top != name)
        originals = [top for top in alike if tail and top.endswith(tail)]
        if (name in infos or originals) and not is_link(root / site / name):
            leftovers.certain.append(f"{site}/{name}")
            # pip moves a folder whole, with whatever the user kept in it.
            for path in walk(root / site / name) if name not in infos else ():
                is_listed = any(f"{site}/{top}/{path}" in listed for top in originals)
                if not is_listed and not is_bytecode(path):
                    leftovers.unlisted.append(f"{site}/{name}/{path}")
        elif (root / site / name / "__init__.py").exists():
            leftovers.likely.append(f"{site}/{name}")
    return leftovers


def _overlay_on(root: Path, ours: Dist) -> Dist:
    """Returns the files that a copy of the same version, installed over ours, brought along."""
    files = read_dist(root, ours.info).files
    extra = {
        path: record for path, record in files.items() if path not in ours.files and record[HASH]
    }
    return ours._replace(files=extra)


def _problems(
    dists: Mapping[str, Dist], damage: Damage, shadows: Mapping[str, str], leftovers: Iterable[str]
) -> Iterator[Problem]:
    for name in sorted(damage):
        yield from _file_problems(dists[name], damage[name])
    for path, module in shadows.items():
        yield Problem(
            "stray-file", owner_of(module, dists), f"{path} is imported in place of {module}"
        )
    for path in leftovers:
        yield Problem("leftover", None, f"{path} was left by an interrupted pip")


def _file_problems(dist: Dist, damaged: Mapping[str, FileDamage]) -> Iterator[Problem]:
    """Yields one problem for each kind of damage in a package."""
    if len(damaged) == len(dist.files) and set(damaged.values()) == {"missing-file"}:
        yield Problem("missing-package", dist.name, f"{dist.version} is not installed")
        return
    for kind, count in Counter(damaged.values()).items():
        first = min(path for path in damaged if damaged[path] == kind).removeprefix(f"{dist.site}/")
        more = f" (and {count - 1} more)" if count > 1 else ""
        yield Problem(kind, dist.name, f"{first} is {_WORDS[kind]}{more}")

"""Compares the venv's packages with the manifest from the last commit. It changes nothing."""

import ast
import contextlib
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from fnmatch import fnmatchcase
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
from studio_installer.model.tools import is_tool
from studio_installer.util.files import ancestors, is_link, list_folder, same_folder, walk
from studio_installer.venv import integrity
from studio_installer.venv.copies import find_copies
from studio_installer.venv.distributions import is_bytecode, read_dist, read_metadata
from studio_installer.venv.exports import lost_targets
from studio_installer.venv.scaffold import is_hook

Damage = dict[str, dict[str, FileDamage]]
"""Maps each package's name to its damaged files, and each file to the kind of damage."""
_DAMAGE_DESCRIPTIONS = {
    "missing-file": "missing",
    "truncated-file": "truncated",
    "modified-file": "changed",
    "unreadable-file": "unreadable",
    "wrong-permissions": "no longer readable or executable",
    "stale-launcher": "pointing at the venv's old location",
    "broken-metadata": "missing or unreadable",
}
_LARGEST_LAUNCHER = 1 << 20


class _Leftovers(NamedTuple):
    """The files and folders that an interrupted pip left in site-packages."""

    certain: list[str]
    """Entries that are named after a package that is or was installed. They are deleted."""
    likely: list[str]
    """Python packages whose name starts with `~`, but matches no known one. They are set aside."""
    unlisted: list[str]
    """Files inside the `certain` folders that no RECORD or manifest lists. They are set aside."""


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
    """Returns the distributions in site-packages, and everything that is wrong with them.

    `locked` has the versions in the lock file, and `old_prefix` is the venv's path at the last
    commit. `deep` hashes every file. `components` lists the names that are components rather than
    packages. `unaudited` has glob patterns for files that packages rewrite themselves.
    """
    names = list_folder(root / site)
    copies = find_copies(root, site, names, manifest.dists if manifest else {}, locked)
    in_manifest = [dist for name, dist in copies.dists.items() if name in copies.in_manifest]
    others = [dist for name, dist in copies.dists.items() if name not in copies.in_manifest]

    manifest_files = files_of(in_manifest)
    differing, times_moved = integrity.compare(root, manifest_files, deep=deep)
    links = _linked_folders(root, site, differing)
    differing |= _behind_links(links, manifest_files)
    damage = _by_owner(differing, in_manifest)
    for dist in others:
        damage[dist.name] = _damage_by_record(
            root, dist, manifest_files, deep=deep, is_locked=dist.name in locked
        )
    contested = _contested(others, damage)
    for name, launchers in _stale_launchers(root, copies.dists, old_prefix).items():
        damage[name] |= dict.fromkeys(launchers, "stale-launcher")
    damage = _without_ignored(damage, contested, [f"{site}/{pattern}" for pattern in unaudited])

    owned = manifest_files | files_of(others) if others else manifest_files
    folders = _module_folders(manifest_files, site)
    since = 0 if deep or manifest is None else manifest.written_ns
    shadows = integrity.shadows(root, integrity.folders_changed_since(root, folders, since), owned)
    leftovers = _leftovers(root, site, names, owned)
    problems = _problems(copies.dists, damage, shadows, leftovers.certain + leftovers.likely)
    overlaid = [
        _added_by_reinstall(root, dist)
        for dist in in_manifest
        if f"{dist.info}/RECORD" in differing
    ]
    own = {name for name, dist in copies.dists.items() if name in components or is_tool(dist)}
    return Inventory(
        dists={name: dist for name, dist in copies.dists.items() if name not in own},
        components={name: dist for name, dist in copies.dists.items() if name in own},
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

    The checksum also changes when a folder that an editable install points at disappears.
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
    """Returns the package folders that were replaced by a link, for example to a git checkout.

    A repair must not write through such a link.
    """
    folders = {folder for path in damaged for folder in ancestors(path)}
    links = {each for each in folders if each.startswith(f"{site}/") and is_link(root / each)}
    return {link for link in links if links.isdisjoint(ancestors(link))}


def _behind_links(links: Set[str], files: Iterable[str]) -> dict[str, FileDamage]:
    """Counts all files behind a link as missing, since the link will be set aside."""
    prefixes = tuple(f"{link}/" for link in links)
    return {path: "missing-file" for path in files if path.startswith(prefixes)} if links else {}


def _damage_by_record(
    root: Path, dist: Dist, manifest_files: Mapping[str, FileRecord], *, deep: bool, is_locked: bool
) -> dict[str, FileDamage]:
    """Audits a distribution that is not in the manifest, using its RECORD file."""
    files = {path: record for path, record in dist.files.items() if path not in manifest_files}
    damage = integrity.compare(root, files, deep=deep).damaged
    if not is_locked:
        damage = {
            path: kind for path, kind in damage.items() if not _is_patch(root, path, files[path])
        }
    if broken := _broken_metadata(root, dist):
        damage[broken] = "broken-metadata"
    return damage


def _is_patch(root: Path, path: str, record: FileRecord) -> bool:
    """Whether a module looks edited on purpose: it has grown, and is still valid Python."""
    try:
        source = (root / path).read_bytes() if path.endswith(".py") else b""
        return len(source) > (record[SIZE] or 0) and bool(ast.parse(source))
    except (OSError, SyntaxError, ValueError):
        return False


def _broken_metadata(root: Path, dist: Dist) -> str | None:
    """Returns the path of the distribution's METADATA or RECORD, if that file is unusable."""
    if dist.info.endswith(".egg-info"):
        return None
    if b"Name:" not in read_metadata(root, dist):
        return f"{dist.info}/METADATA"
    # A complete RECORD lists the METADATA next to it; a truncated one may not.
    is_listed = dist.files.get(f"{dist.info}/METADATA", UNKNOWN_FILE)[HASH]
    return None if is_listed else f"{dist.info}/RECORD"


def _contested(dists: Sequence[Dist], damage: Damage) -> dict[str, set[str]]:
    """Returns each package's files that only look damaged because another package shares them.

    Such a file has the content that the other package's RECORD expects.
    """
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


def _without_ignored(
    damage: Damage, contested: Mapping[str, Set[str]], unaudited: Sequence[str]
) -> Damage:
    """Returns the damage without the contested files and those that match `unaudited`."""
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
    """Returns each package's scripts that still start the Python at the venv's previous path."""
    stale = defaultdict(list)
    if old_prefix is not None and same_folder(old_prefix, root):
        return {}
    for name, dist in dists.items():
        scripts = [path for path in dist.files if path.startswith(f"{SCRIPTS}/")]
        for path in scripts:
            with contextlib.suppress(OSError), open(root / path, "rb") as file:
                if _starts_other_venv(file.read(_LARGEST_LAUNCHER), root, old_prefix):
                    stale[name].append(path)
    return stale


def _starts_other_venv(launcher: bytes, root: Path, old_prefix: str | None) -> bool:
    if old_prefix is not None:
        return os.fsencode(os.path.join(old_prefix, SCRIPTS)) in launcher
    shebang = re.match(rb"#!(?:/bin/sh\n'''exec' ['\"]?)?(/.+)/bin/python", launcher)
    if shebang is None:
        return False
    prefix = os.fsdecode(shebang[1])
    return not same_folder(prefix, root) and not prefix.startswith("/usr")


def _leftovers(root: Path, site: str, names: Sequence[str], owned: Iterable[str]) -> _Leftovers:
    """Finds and classifies what an interrupted pip left behind.

    Before pip removes a folder, it renames it by overwriting the start of its name, as in `~orch`
    for `torch`.
    """
    renamed = [name for name in names if name.startswith("~") and name != "~"]
    if not renamed:
        return _Leftovers([], [], [])
    infos = [name for name in renamed if name.endswith((".dist-info", ".egg-info"))]
    listed = set(owned)
    for info in infos:
        listed.update(read_dist(root, f"{site}/{info}").files)
    top_names = {path.removeprefix(f"{site}/").partition("/")[0] for path in listed}
    leftovers = _Leftovers([], [], [])
    for name in renamed:
        tail = name.lstrip("~-.=%0123456789")
        same_length = (top for top in top_names if len(top) == len(name) and top != name)
        originals = [top for top in same_length if tail and top.endswith(tail)]
        if (name in infos or originals) and not is_link(root / site / name):
            leftovers.certain.append(f"{site}/{name}")
            if name in infos:
                continue
            # pip renames the entire folder, including any files that the user put in it.
            for path in walk(root / site / name):
                is_listed = any(f"{site}/{top}/{path}" in listed for top in originals)
                if not is_listed and not is_bytecode(path):
                    leftovers.unlisted.append(f"{site}/{name}/{path}")
        elif (root / site / name / "__init__.py").exists():
            leftovers.likely.append(f"{site}/{name}")
    return leftovers


def _added_by_reinstall(root: Path, recorded: Dist) -> Dist:
    """Returns the extra files that another tool added by installing over the same version."""
    files = read_dist(root, recorded.info).files
    extra = {
        path: record
        for path, record in files.items()
        if path not in recorded.files and record[HASH]
    }
    return recorded._replace(files=extra)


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
        yield Problem(kind, dist.name, f"{first} is {_DAMAGE_DESCRIPTIONS[kind]}{more}")

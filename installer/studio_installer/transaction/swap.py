"""Replaces installed packages with staged ones, renaming entire folders wherever it can."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, Dist, FileRecord
from studio_installer.model.layout import TOOLS_FOLDER
from studio_installer.transaction.journal import Transaction
from studio_installer.transaction.renaming import link_leaving
from studio_installer.util.files import ancestors, list_folder, read_or_empty
from studio_installer.venv.distributions import parse_record


class Swap(NamedTuple):
    """One exchange of packages in a venv."""

    staying: Sequence[Dist]
    leaving: Sequence[Dist]
    arriving: Sequence[Dist]
    patches: Mapping[str, FileRecord | None] = {}
    """Single files of `staying` packages to replace, or to remove if the value is None."""
    patched: Sequence[Dist] = ()
    """The packages that `patches` changes, as they were before."""
    to_set_aside: Sequence[Dist] = ()
    """The `leaving` packages whose files are the user's, and must not be deleted."""


def swap_in(swap: Swap, staging: str, site: str, tx: Transaction) -> str:
    """Moves the leaving packages out and the staged ones in. Returns where the old files are."""
    root = tx.root
    occupied = _folders(path for dist in swap.staying for path in dist.files)
    occupied |= {site, *ancestors(site)}
    old = _not_owned({path for dist in swap.leaving for path in dist.files}, swap.staying)
    new = {path: record for dist in swap.arriving for path, record in dist.files.items()}
    affected = chain(old, new, (dist.info for dist in swap.leaving))
    units = _paths_to_rename(affected, occupied) - occupied
    units = _not_owned(units, swap.staying) | {path for path in units if path in new}
    placed = [*new, *(path for path, record in swap.patches.items() if record)]

    _make_reachable(root, swap.patches)

    # A module that is renamed without its folder takes its bytecode along.
    modules = [path for path in (*units, *swap.patches) if path.endswith(".py")]
    deletable = (dist for dist in (*swap.leaving, *swap.patched) if dist not in swap.to_set_aside)
    own_files = (_as_shipped(root, dist) for dist in deletable)
    shared = (
        {path: dist.files[path] for path in dist.files.keys() & overwritten.keys()}
        for dist in swap.staying
        for overwritten in (new, swap.patches)
    )
    displaced = tx.displace(
        [*units, *swap.patches, *_bytecode_of(root, modules)], *own_files, *shared
    )
    placed += _bytecode_of(root / staging, [path for path in modules if path in new])

    tx.move([(f"{staging}/{path}", path) for path in sorted(_topmost_missing(root, placed))])
    return displaced


def _as_shipped(root: Path, dist: Dist) -> dict[str, FileRecord]:
    """Returns a package's files with the hashes from its RECORD, where the manifest's differ.

    The manifest may have adopted a file that the user had patched, which cleanup must not delete.
    """
    shipped = parse_record(read_or_empty(root / dist.info / "RECORD"), dist.site)
    files = dict(dist.files)
    for path, record in dist.files.items():
        if shipped.get(path, record)[HASH] not in (None, record[HASH]):
            files[path] = shipped[path]
        elif (
            path not in shipped
            and f"{dist.info}/METADATA" in shipped
            and path.startswith(f"{dist.info}/")
        ):
            del files[path]
    return files


def _not_owned(paths: set[str], dists: Iterable[Dist]) -> set[str]:
    owned: set[str] = set()
    for dist in dists:
        owned |= paths.intersection(dist.files)
    return paths - owned


def _folders(paths: Iterable[str]) -> set[str]:
    """Returns every folder above these paths."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents.union(chain.from_iterable(map(ancestors, parents)))


def _paths_to_rename(paths: Iterable[str], occupied: set[str]) -> set[str]:
    """Returns the paths to rename. For a package or a tool, that is the topmost free folder.

    `occupied` has the folders that contain files of staying packages. Without a free folder, the
    file is renamed by itself.
    """
    tops: dict[str, str | None] = {}
    units = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        if folder not in tops:
            free = [
                parent
                for parent in (folder, *ancestors(folder))
                if parent not in occupied
                and ("/site-packages/" in parent or parent.startswith(f"{TOOLS_FOLDER}/"))
            ]
            tops[folder] = free[-1] if free else None
        units.add(tops[folder] or path)
    return units


def _topmost_missing(root: Path, paths: Iterable[str]) -> set[str]:
    """Returns each path's topmost folder that does not exist yet, or else the path itself.

    Renaming those into place means that an undo leaves no empty folder behind.
    """
    tops: dict[str, str | None] = {"": None}

    def top_of(folder: str) -> str | None:
        if folder not in tops:
            above = top_of(folder.rpartition("/")[0])
            if above:
                tops[folder] = above
            else:
                tops[folder] = None if os.path.isdir(f"{root}/{folder}") else folder
        return tops[folder]

    return {top_of(path.rpartition("/")[0]) or path for path in paths}


def _bytecode_of(root: Path, modules: Iterable[str]) -> list[str]:
    stems: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        folder, _, name = module.rpartition("/")
        stems[f"{folder}/__pycache__"].add(name.removesuffix(".py"))
    compiled = []
    for folder in stems:
        for name in list_folder(root / folder):
            if name.rpartition(".cpython")[0] in stems[folder]:
                compiled.append(f"{folder}/{name}")
    return compiled


def _make_reachable(root: Path, paths: Iterable[str]) -> None:
    """Restores the owner's permissions on parent folders that cannot be entered.

    Such a folder hides files that may be undamaged.
    """
    for folder in sorted(_folders(paths)):
        with contextlib.suppress(OSError):
            mode = os.lstat(root / folder).st_mode
            lacks_access = ~mode & (stat.S_IRUSR | stat.S_IXUSR)
            if stat.S_ISDIR(mode) and lacks_access and link_leaving(root, folder) is None:
                os.chmod(root / folder, mode | stat.S_IRWXU)

"""Swaps staged packages in for installed ones, with as few renames as ownership allows."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, Dist, FileRecord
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
    """Single files of staying packages to replace, or to remove (None)."""
    patched: Sequence[Dist] = ()
    """Those packages as they were installed."""
    to_set_aside: Sequence[Dist] = ()
    """Those among the leaving whose files are the user's."""


def swap_in(swap: Swap, staging: str, site: str, tx: Transaction) -> str:
    """Moves the leaving out and the staged in. Returns the folder that now holds what left."""
    root = tx.root
    occupied = _folders(path for dist in swap.staying for path in dist.files)
    occupied |= {site, *ancestors(site)}
    old = _not_owned({path for dist in swap.leaving for path in dist.files}, swap.staying)
    new = {path: record for dist in swap.arriving for path, record in dist.files.items()}
    affected = [*old, *new, *(dist.info for dist in swap.leaving)]
    units = _units(affected, occupied) - occupied
    units = _not_owned(units, swap.staying) | {path for path in units if path in new}
    placed = [*new, *(path for path, record in swap.patches.items() if record)]

    _make_reachable(root, swap.patches)

    # A module that moves alone takes its bytecode along.
    modules = [path for path in (*units, *swap.patches) if path.endswith(".py")]
    going = (dist for dist in (*swap.leaving, *swap.patched) if dist not in swap.to_set_aside)
    ours = (_as_shipped(root, dist) for dist in going)
    overwritten = new.keys() | swap.patches.keys()
    shared = (
        {path: dist.files[path] for path in dist.files.keys() & overwritten}
        for dist in swap.staying
    )
    displaced = tx.displace([*units, *swap.patches, *_bytecode_of(root, modules)], *ours, *shared)
    placed += _bytecode_of(root / staging, [path for path in modules if path in new])

    tx.move([(f"{staging}/{path}", path) for path in sorted(_topmost_missing(root, placed))])
    return displaced


def _as_shipped(root: Path, dist: Dist) -> dict[str, FileRecord]:
    """Returns a package's files as its RECORD has them, as we may have adopted a patch."""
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
    return paths - {path for dist in dists for path in dist.files if path in paths}


def _folders(paths: Iterable[str]) -> set[str]:
    """Returns every folder above these paths."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents.union(chain.from_iterable(map(ancestors, parents)))


def _units(paths: Iterable[str], occupied: set[str]) -> set[str]:
    """Returns what to rename: in site-packages, a whole folder if no other package is in it."""
    tops: dict[str, str | None] = {}
    units = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        if folder not in tops:
            free = [
                f
                for f in (folder, *ancestors(folder))
                if f not in occupied and "/site-packages/" in f
            ]
            tops[folder] = free[-1] if free else None
        units.add(tops[folder] or path)
    return units


def _topmost_missing(root: Path, paths: Iterable[str]) -> set[str]:
    """Returns the highest folders to rename in, so that undoing leaves no empty one."""
    tops: dict[str, str | None] = {"": None}

    def top_of(folder: str) -> str | None:
        if folder not in tops:
            above = top_of(folder.rpartition("/")[0])
            tops[folder] = above or (None if os.path.isdir(f"{root}/{folder}") else folder)
        return tops[folder]

    return {top_of(path.rpartition("/")[0]) or path for path in paths}


def _bytecode_of(root: Path, modules: Iterable[str]) -> list[str]:
    stems: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        folder, _, name = module.rpartition("/")
        stems[f"{folder}/__pycache__"].add(name.removesuffix(".py"))
    return [
        f"{folder}/{name}"
        for folder in stems
        for name in list_folder(root / folder)
        if name.rpartition(".cpython")[0] in stems[folder]
    ]


def _make_reachable(root: Path, paths: Iterable[str]) -> None:
    """Opens folders that cannot be entered, which hide files that may be whole."""
    for folder in sorted(_folders(paths)):
        with contextlib.suppress(OSError):
            mode = os.lstat(root / folder).st_mode
            if stat.S_ISDIR(mode) and ~mode & 0o500 and link_leaving(root, folder) is None:
                os.chmod(root / folder, mode | stat.S_IRWXU)

"""Swaps staged packages in for installed ones, with as few renames as ownership allows."""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import MODE, Dist, FileRecord, content_only
from studio_installer.util.files import list_folder, walk
from studio_installer.venv import integrity
from studio_installer.venv.distributions import is_bytecode
from studio_installer.venv.journal import Transaction, ancestors

# A changed file of up to this size may be somebody's edit, and is kept.
_LARGEST_EDIT = 1 << 20


class Swap(NamedTuple):
    """One exchange of packages in a venv."""

    staying: Sequence[Dist]
    leaving: Sequence[Dist]
    arriving: Sequence[Dist]
    patches: Mapping[str, FileRecord | None] = {}
    """Single files of staying packages to replace, or to remove (None)."""
    edited: Sequence[str] = ()
    """Files about to go whose content has changed since they were installed."""


def swap_in(swap: Swap, staging: str, site: str, tx: Transaction) -> str:
    """Moves the leaving out and the staged in. Returns the folder that now holds what left."""
    root = tx.venv.root
    owned = {path for dist in swap.staying for path in dist.files}
    occupied = _folders(owned) | {site, *ancestors(site)}
    old = {path for dist in swap.leaving for path in dist.files} - owned
    new = {path: record for dist in swap.arriving for path, record in dist.files.items()}
    affected = [*old, *new, *(dist.info for dist in swap.leaving)]
    units = _units(affected, occupied) - (owned - new.keys()) - occupied
    placed = [*new, *(path for path, record in swap.patches.items() if record)]

    _make_reachable(root, swap.patches)
    tx.set_aside(
        [
            *_foreign(root, units, old | owned, new),
            *_worth_keeping(root, swap, _folders(placed) & occupied),
        ]
    )
    # A module that moves alone takes its bytecode along.
    modules = [path for path in (*units, *swap.patches) if path.endswith(".py")]
    displaced = tx.displace([*units, *swap.patches, *_bytecode_of(root, modules)])
    placed += _bytecode_of(root / staging, [path for path in modules if path in new])
    _restore_modes(root / staging, swap.patches)
    tx.move([(f"{staging}/{path}", path) for path in sorted(_topmost_missing(root, placed))])
    return displaced


def _worth_keeping(root: Path, swap: Swap, folders: Iterable[str]) -> list[str]:
    """Returns edited files, folders where a file belongs, and files where a folder belongs."""
    edits = [path for path in swap.edited if 0 < _size(root / path) <= _LARGEST_EDIT]
    not_files = [path for path in swap.patches if (root / path).is_dir()]
    present = (folder for folder in folders if os.path.lexists(root / folder))
    return [*edits, *not_files, *(folder for folder in present if not (root / folder).is_dir())]


def _restore_modes(staging: Path, patches: Mapping[str, FileRecord | None]) -> None:
    for path, record in patches.items():
        mode = record[MODE] if record else None
        if mode and os.stat(staging / path).st_mode & 0o777 != mode:
            os.chmod(staging / path, mode)


def _folders(paths: Iterable[str]) -> set[str]:
    """Returns every folder above these paths."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents.union(*map(ancestors, parents))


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


def _foreign(
    root: Path, units: Iterable[str], accounted: set[str], new: Mapping[str, FileRecord]
) -> list[str]:
    """Returns what lies in the way and belongs to no package, unless it equals what replaces it."""
    present = []
    for unit in units:
        if (root / unit).is_dir() and not (root / unit).is_symlink():
            present += walk(root, unit)
        elif os.path.lexists(root / unit):
            present.append(unit)
    unowned = [path for path in present if path not in accounted and not is_bytecode(path)]
    replaced = {path: content_only(new[path]) for path in unowned if path in new}
    differing = integrity.compare(root, replaced, deep=True).damaged
    return [path for path in unowned if path not in new or path in differing]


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
    found = []
    for module in modules:
        folder, _, name = module.rpartition("/")
        prefix = f"{name.removesuffix('.py')}.cpython"
        cached = list_folder(root / folder / "__pycache__")
        found += [f"{folder}/__pycache__/{pyc}" for pyc in cached if pyc.startswith(prefix)]
    return found


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0


def _make_reachable(root: Path, paths: Iterable[str]) -> None:
    """Opens folders that cannot be entered, which hide files that may be whole."""
    for folder in sorted(_folders(paths)):
        with contextlib.suppress(OSError):
            mode = os.stat(root / folder).st_mode
            if stat.S_ISDIR(mode) and ~mode & 0o500:
                os.chmod(root / folder, mode | stat.S_IRWXU)

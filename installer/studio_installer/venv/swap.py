"""Swaps staged packages in for installed ones, with as few renames as ownership allows."""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from studio_installer.model.installed import Dist, FileRecord
from studio_installer.util.files import list_folder, walk
from studio_installer.venv import integrity
from studio_installer.venv.distributions import is_bytecode
from studio_installer.venv.journal import Transaction, ancestors

# A changed file of up to this size may be somebody's edit, and is kept.
_LARGEST_EDIT = 1 << 20


def publish(
    tx: Transaction,
    site: str,
    stage: str,
    *,
    staying: Iterable[Dist],
    leaving: Sequence[Dist],
    arriving: Sequence[Dist],
    patches: Mapping[str, FileRecord | None],
    edited: Iterable[str] = (),
) -> str:
    """`patches` are single files to replace, or remove (None). Returns where the old went."""
    root = tx.venv.root
    owned = {path for dist in staying for path in dist.files}
    held = {site, *ancestors(site)}
    for folder in {path.rpartition("/")[0] for path in owned}:
        held.update((folder, *ancestors(folder)))
    old = {path for dist in leaving for path in dist.files} - owned
    new = {path: entry for dist in arriving for path, entry in dist.files.items()}
    units = (
        _units([*old, *new, *(dist.info for dist in leaving)], held) - (owned - new.keys()) - held
    )
    placed = [*new, *(path for path, entry in patches.items() if entry)]
    _make_reachable(root, patches)
    aside = [path for path in edited if 0 < _size(root / path) <= _LARGEST_EDIT]
    aside += _foreign(root, units, old | owned, new)
    aside += [path for path in patches if (root / path).is_dir()]
    aside += [
        folder
        for folder in _folders(placed) & held
        if os.path.lexists(root / folder) and not (root / folder).is_dir()
    ]
    tx.set_aside(aside)
    singles = [path for path in (*units, *patches) if path.endswith(".py")]
    kept = tx.displace(
        [*units, *patches, *(pyc for path in singles for pyc in bytecode_of(root, path))]
    )
    placed += [pyc for path in singles if path in new for pyc in bytecode_of(root / stage, path)]
    for path, entry in patches.items():
        if entry and entry[3] and os.stat(root / stage / path).st_mode & 0o777 != entry[3]:
            os.chmod(root / stage / path, entry[3])
    tx.move([(f"{stage}/{path}", path) for path in sorted(_topmost_missing(root, placed))])
    return kept


def _folders(paths: Iterable[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents.union(*map(ancestors, parents))


def _units(paths: Iterable[str], held: set[str]) -> set[str]:
    """In site-packages a folder moves whole if no other package has files in it."""
    tops: dict[str, str | None] = {}
    units = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        if folder not in tops:
            free = [
                f for f in (folder, *ancestors(folder)) if f not in held and "/site-packages/" in f
            ]
            tops[folder] = free[-1] if free else None
        units.add(tops[folder] or path)
    return units


def _foreign(
    root: Path, units: Iterable[str], accounted: set[str], new: Mapping[str, FileRecord]
) -> list[str]:
    """What lies in the way and belongs to no package, unless it equals what replaces it."""
    present = []
    for unit in units:
        if os.path.lexists(root / unit):
            present += (
                walk(root, unit)
                if (root / unit).is_dir() and not (root / unit).is_symlink()
                else [unit]
            )
    unowned = [path for path in present if path not in accounted and not is_bytecode(path)]
    rivals = {path: (new[path][0], None, new[path][2], None) for path in unowned if path in new}
    differing = integrity.compare(root, rivals, deep=True).damaged
    return [path for path in unowned if path not in new or path in differing]


def _topmost_missing(root: Path, paths: Iterable[str]) -> set[str]:
    """So that undoing leaves no empty folder behind."""
    tops: dict[str, str | None] = {"": None}

    def top_of(folder: str) -> str | None:
        if folder not in tops:
            above = top_of(folder.rpartition("/")[0])
            tops[folder] = above or (None if os.path.isdir(f"{root}/{folder}") else folder)
        return tops[folder]

    return {top_of(path.rpartition("/")[0]) or path for path in paths}


def bytecode_of(root: Path, source: str) -> list[str]:
    folder, _, name = source.rpartition("/")
    names = list_folder(root / folder / "__pycache__")
    return [f"{folder}/__pycache__/{pyc}" for pyc in names if pyc.startswith(name[:-2] + "cpython")]


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0


def _make_reachable(root: Path, paths: Iterable[str]) -> None:
    """A folder that cannot be entered hides files that may be perfectly whole."""
    for folder in sorted(_folders(paths)):
        with contextlib.suppress(OSError):
            mode = os.stat(root / folder).st_mode
            if stat.S_ISDIR(mode) and ~mode & 0o500:
                os.chmod(root / folder, mode | stat.S_IRWXU)

"""What the last change of versions displaced, kept so that rollback needs no source."""

from collections.abc import Mapping
from pathlib import Path

from studio_installer.formats.state import read_generation, write_generation
from studio_installer.model.installed import Dist
from studio_installer.model.layout import Venv
from studio_installer.model.state import DisplacedPackage, Generation
from studio_installer.util.files import link_or_copy, list_folder, remove_tree, write_whole
from studio_installer.venv import integrity
from studio_installer.venv.distributions import with_current_stats
from studio_installer.venv.journal import Transaction
from studio_installer.venv.saved import load_record

_FILE = "previous.json"


def save(tx: Transaction, generation: Generation) -> None:
    """Writes a generation into the transaction's folder, beside the packages that it keeps."""
    write_whole(tx.venv.root / tx.work / _FILE, write_generation(generation), durable=True)


def trim(tx: Transaction, kept: Mapping[str, DisplacedPackage]) -> None:
    """Removes all from a committed transaction's folder but the displaced packages."""
    needed = {_FILE, *(item.folder.rpartition("/")[2] for item in kept.values())}
    for name in set(list_folder(tx.venv.root / tx.work)) - needed:
        remove_tree(tx.venv.root / tx.work / name)


def load(venv: Venv, name: str | None) -> Generation | None:
    """Returns the generation in that transaction's folder, or None if it is gone or damaged."""
    return load_record(read_generation, venv.ours / name / _FILE) if name else None


def restage(venv: Venv, kept: DisplacedPackage, stage: Path) -> Dist | None:
    """Links a displaced package into a staging folder. Returns None if it is damaged."""
    source = venv.root / kept.folder
    if integrity.compare(source, kept.dist.files).damaged:
        return None
    for path in kept.dist.files:
        link_or_copy(f"{source}/{path}", f"{stage}/{path}")
    return with_current_stats(stage, kept.dist)

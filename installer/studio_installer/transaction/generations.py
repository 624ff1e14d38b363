"""What the last change of versions displaced, kept so that rollback needs no source."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.installed import Dist, content_only
from studio_installer.model.layout import Venv
from studio_installer.model.state import DisplacedPackage, Generation
from studio_installer.state.loading import load_record
from studio_installer.state.state_file import read_generation, write_generation
from studio_installer.transaction.journal import Transaction
from studio_installer.transaction.sweeping import GENERATION
from studio_installer.util.files import link_or_copy, on_disk, write_whole
from studio_installer.venv import integrity
from studio_installer.venv.distributions import with_current_stats


def save(tx: Transaction, generation: Generation) -> None:
    """Writes a generation into the transaction's folder, beside the packages that it keeps."""
    write_whole(tx.root / tx.work / GENERATION, write_generation(generation), durable=True)


def load(venv: Venv, name: str | None) -> Generation | None:
    """Returns the generation in that transaction's folder, or None if it is gone or damaged."""
    return load_record(read_generation, venv.records / name / GENERATION) if name else None


def mend(venv: Venv, kept: DisplacedPackage, unpacked: Iterable[Path]) -> None:
    """Fills the gaps that edits and damage left in a kept package, from unpacked wheels."""
    folder, site = venv.root / kept.folder, f"{kept.dist.site}/"
    files = kept.dist.files
    gaps = {
        path.removeprefix(site): content_only(files[path])
        for path in files
        if path.startswith(site) and not os.path.lexists(on_disk(folder, path))
    }
    for source in unpacked:
        for member in gaps.keys() - integrity.compare(source, gaps, deep=True).damaged.keys():
            with contextlib.suppress(OSError):
                (folder / site / member).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(on_disk(source, member), on_disk(folder, site + member))


def restage(venv: Venv, kept: DisplacedPackage, stage: Path) -> Dist | None:
    """Links a displaced package into a staging folder. Returns None if it is damaged."""
    source = venv.root / kept.folder
    info = kept.dist.info
    # Of an old package that lists no files, only the metadata was kept.
    is_hollow = info.endswith(".egg-info") and all(
        path.startswith(info) for path in kept.dist.files
    )
    if is_hollow or integrity.compare(source, kept.dist.files, deep=True).damaged:
        return None
    for path in kept.dist.files:
        link_or_copy(on_disk(source, path), on_disk(stage, path))
    return with_current_stats(stage, kept.dist)

"""Keeps the packages that the last version change replaced, so `rollback` needs no download."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.installed import Dist, content_only, is_link_record
from studio_installer.model.layout import Venv
from studio_installer.model.state import DisplacedPackage, Generation
from studio_installer.state.loading import load_record
from studio_installer.state.state_file import read_generation, write_generation
from studio_installer.transaction.journal import Transaction
from studio_installer.transaction.sweeping import GENERATION
from studio_installer.util.files import link_or_copy, on_disk, write_atomically
from studio_installer.venv import integrity
from studio_installer.venv.distributions import with_current_stats


def save(tx: Transaction, generation: Generation) -> None:
    """Writes a generation's description into the transaction's folder, next to its packages."""
    write_atomically(tx.root / tx.work / GENERATION, write_generation(generation), durable=True)


def load(venv: Venv, name: str | None) -> Generation | None:
    """Returns the generation in the work folder `name`, or None if it is missing or damaged."""
    return load_record(read_generation, venv.records / name / GENERATION) if name else None


def restore_missing_files(venv: Venv, kept: DisplacedPackage, unpacked: Iterable[Path]) -> None:
    """Restores the missing files of a package kept for `rollback`, from unpacked wheels.

    Files are missing there if they were edited or damaged before the package was replaced.
    """
    folder = venv.root / kept.folder
    site = f"{kept.dist.site}/"
    files = kept.dist.files
    missing = {
        path.removeprefix(site): content_only(files[path])
        for path in files
        if path.startswith(site) and not os.path.lexists(on_disk(folder, path))
    }
    for source in unpacked:
        for member in missing.keys() - integrity.compare(source, missing, deep=True).damaged.keys():
            with contextlib.suppress(OSError):
                (folder / site / member).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(on_disk(source, member), on_disk(folder, site + member))


def restage(venv: Venv, kept: DisplacedPackage, stage: Path) -> Dist | None:
    """Links a package kept for `rollback` into a staging folder. Returns None if it is damaged."""
    source = venv.root / kept.folder
    info = kept.dist.info
    # If an `.egg-info` package has no list of files, only its metadata was kept.
    if info.endswith(".egg-info") and all(path.startswith(info) for path in kept.dist.files):
        return None
    if integrity.compare(source, kept.dist.files, deep=True).damaged:
        return None
    for path, record in kept.dist.files.items():
        if is_link_record(record):
            (stage / path).parent.mkdir(parents=True, exist_ok=True)
            (stage / path).symlink_to(os.readlink(source / path))
        else:
            link_or_copy(on_disk(source, path), on_disk(stage, path))
    return with_current_stats(stage, kept.dist)

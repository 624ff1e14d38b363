"""The versions that stay on offer whatever the sources say: the installed and the locked ones."""

import re
import zipfile
from collections.abc import Mapping

from studio_installer.index import Index
from studio_installer.model.installed import Dist, Inventory
from studio_installer.model.packages import INSTALLED, LockedPackage, PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build
from studio_installer.model.versions import local_label
from studio_installer.pipeline.situation import Situation
from studio_installer.venv import runtime_package
from studio_installer.venv.distributions import read_metadata


def at_hand(
    now: Situation,
    inventory: Inventory,
    known: Mapping[str, LockedPackage],
    build: Build | None,
    index: Index,
) -> list[PackageFile]:
    listed = (package.as_file() for package in known.values() if package.kind in ("wheel", "sdist"))
    files = {file.name: file for file in listed if index.stored_path(file)}
    for name, dist in inventory.dists.items():
        drifted = name in files and files[name].version != dist.version
        damage = set(inventory.damaged.get(name, {}).values()) - {"stale-launcher"}
        # A damaged package can be mended only if we know where it came from.
        if not drifted and (name in known or not damage) and (stub := _stub(now, dist)):
            files[name] = stub
    installed = inventory.dists.get("torch")
    return [file for file in files.values() if _goes_with(build, file, installed, now.tables)]


def _goes_with(build: Build | None, file: PackageFile, torch: Dist | None, tables: Tables) -> bool:
    if build is None or file.name not in {"torch", *tables.companions}:
        return True
    if file.name == "torch":
        return file.version == build.version
    variant = local_label(file.version)
    if variant and variant in (local_label(build.version), build.variant):
        return True
    # Beside the torch that it came with, a companion of unknown make is judged by its import.
    return (
        torch is not None and torch.version == build.version and not tables.variant_named(variant)
    )


def _stub(now: Situation, dist: Dist) -> PackageFile | None:
    """A wheel of metadata alone, which is all that the resolver reads."""
    metadata = read_metadata(now.venv.root, dist) if now.venv else b""
    readable = b"Name:" in metadata and re.fullmatch(r"\d[\w.+!]*", dist.version)
    if not readable or dist.name == runtime_package.NAME:
        return None
    stem = f"{dist.name.replace('-', '_')}-{dist.version}"
    path = now.run.new_folder() / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
    return PackageFile(dist.name, dist.version, path.name, path.as_uri(), INSTALLED)

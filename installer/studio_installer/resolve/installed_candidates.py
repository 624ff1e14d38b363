"""Offers the installed and the locked packages to the resolver, even if no source lists them.

That is how an adopted venv keeps a torch that no index has.
"""

from collections.abc import Mapping
from pathlib import Path

from studio_installer.index import Index, package_file
from studio_installer.model.installed import Dist, Inventory
from studio_installer.model.layout import Venv
from studio_installer.model.packages import INSTALLED, LockedPackage, PackageFile
from studio_installer.util.run import Run
from studio_installer.uv.stubs import stub_name, write_stub
from studio_installer.venv.distributions import read_metadata


def installed_candidates(
    venv: Venv | None,
    inventory: Inventory,
    known: Mapping[str, LockedPackage],
    index: Index,
    run: Run,
) -> list[PackageFile]:
    """Returns a file for each installed or locked package that a resolution may keep.

    It is a metadata-only wheel of the installed copy, or else the locked file if that is cached.
    """
    locked = (package.as_file() for package in known.values() if package.is_listed)
    files = {file.name: file for file in locked if index.stored_path(file)}
    if venv is None:
        return list(files.values())
    folder = run.new_folder()
    for name, dist in inventory.dists.items():
        has_drifted = name in files and files[name].version != dist.version
        is_damaged = set(inventory.damaged.get(name, {}).values()) - {"stale-launcher"}
        # A damaged package can be repaired only if its source is known.
        has_source = name in known and known[name].kind != "adopted"
        if has_drifted or (is_damaged and not has_source):
            continue
        if stub := _metadata_wheel(dist, read_metadata(venv.root, dist), folder):
            files[name] = stub
    return list(files.values())


def _metadata_wheel(dist: Dist, metadata: bytes, folder: Path) -> PackageFile | None:
    if b"Name:" not in metadata:
        return None
    if package_file(f"file:///{stub_name(dist.name, dist.version)}") is None:
        return None
    path = write_stub(dist.name, dist.version, metadata, folder)
    return PackageFile(dist.name, dist.version, path.name, path.as_uri(), INSTALLED)

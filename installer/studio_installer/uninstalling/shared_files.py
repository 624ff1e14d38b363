"""Finds the entries of the cache, and the fetched Python, that no other venv is known to use."""

import glob
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from studio_installer.model.layout import Venv
from studio_installer.model.packages import LockedPackage
from studio_installer.model.state import State
from studio_installer.pythons.folder import home_of
from studio_installer.state import folder_manifest
from studio_installer.state.loading import load_manifest, load_state
from studio_installer.state.users import cache_register, other_venvs, python_register
from studio_installer.transaction.sweeping import is_unedited
from studio_installer.uninstalling.items import Item
from studio_installer.util.cache import is_ours_in_cache
from studio_installer.util.deleting import is_folder_path
from studio_installer.util.files import is_link, on_disk
from studio_installer.util.run import Run
from studio_installer.uv.cache import UV_CACHE_SHAPES, unpacked_copies
from studio_installer.venv.distributions import is_bytecode


def unshared_packages(venv: Venv, state: State, run: Run) -> list[LockedPackage]:
    """Returns the venv's packages that no other venv of this cache has in the same version."""
    others = (load_state(Venv(root)) for root in other_venvs(venv.root, cache_register(run.cache)))
    plans = [other.resolution.plan for other in others if other]
    packages = state.resolution.plan.packages
    return [p for p in packages if all(plan.versions.get(p.name) != p.version for plan in plans)]


def cache_items(venv: Venv, state: State, run: Run) -> Iterator[Item]:
    """Yields the downloads, builds, unpacked copies and bytecode of the unshared packages."""
    cache, manifest = run.cache, load_manifest(venv)
    for package in unshared_packages(venv, state, run):
        dist = manifest.dists.get(package.name) if manifest else None
        folders = []
        if sha256 := package.sha256:
            folders += [cache / "wheels" / sha256[:20], *cache.glob(f"bytecode/*/{sha256[:12]}")]
        if dist:
            stem = glob.escape(dist.info.rpartition("/")[2].removesuffix(".dist-info"))
            folders += [wheel.parent for wheel in cache.glob(f"built/*/{stem}-*.whl")]
            folders += unpacked_copies(dist, run)
        for folder in folders:
            if folder.is_dir() and folder.is_relative_to(cache):
                yield Item(folder, partial(_is_cached, folder.relative_to(cache).as_posix()))


def _is_cached(folder: str, path: str) -> bool:
    in_cache = f"{folder}/{path}"
    is_uvs = any(re.fullmatch(shape, in_cache, re.DOTALL) for shape in UV_CACHE_SHAPES)
    return is_uvs or is_ours_in_cache(in_cache)


def python_item(venv: Venv, state: State) -> Item | None:
    """Returns the venv's Python, if the installer fetched it and no other venv uses it."""
    home = home_of(state.interpreter)
    if home is None or not python_register(home).is_dir():
        return None
    # A registered venv that is gone may only have been moved, or lie on a disk that is not mounted.
    if other_venvs(venv.root, python_register(home)):
        return None
    # Windows cannot delete a program that is running.
    if sys.platform == "win32" and Path(sys.base_prefix).is_relative_to(home):
        return None
    files = folder_manifest.recorded_files(home) or {}

    def is_ours(path: str) -> bool:
        if is_folder_path(path) or is_bytecode(path) or is_link(home / path):
            return True
        return path in files and is_unedited(on_disk(home, path), files[path])

    return Item(home, is_ours) if files else None

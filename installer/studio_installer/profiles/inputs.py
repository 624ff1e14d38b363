"""Runs a profile's adapter, and looks up the studio's packages for it."""

import shutil
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet

from studio_installer.index import Catalog, open_index
from studio_installer.model.errors import ConflictError
from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.versions import satisfies, version_order
from studio_installer.profiles.adapter import Studio
from studio_installer.profiles.loading import ProfileAdapter
from studio_installer.util.cache import discard_cached
from studio_installer.util.files import list_folder
from studio_installer.util.hashes import sha256_of_text
from studio_installer.util.run import Run
from studio_installer.venv import integrity


class IndexNeededError(Exception):
    """The adapter needs information from an index, but this run may not query one."""


def profile_inputs(
    profile: Path, config: Config, current: CurrentState, host: Host, run: Run, *, use_index: bool
) -> Inputs:
    """Returns the requirements and flags that the profile's adapter adds."""

    @cache
    def open_catalog() -> Catalog:
        index = open_index(
            config.request,
            host,
            config.tables,
            run,
            offline=config.offline,
            venv=current.venv,
        )
        return Catalog(index, config.tables, None)

    locked = {**current.saved.versions, **config.start.versions}
    packages = _StudioPackages(current, locked, open_catalog if use_index else None, run)
    studio = Studio(run.environ, host, packages, no_torch=config.request.no_torch)
    adapter = ProfileAdapter(profile)
    for warning in adapter.warnings():
        run.events.warning("input", warning)
    adapter.add_requirements(studio)
    return studio.inputs()


class _StudioPackages:
    """Implements `StudioPackages` from the venv and the cache if it can, or else from the index."""

    def __init__(
        self,
        current: CurrentState,
        locked: Mapping[str, str],
        open_catalog: Callable[[], Catalog] | None,
        run: Run,
    ) -> None:
        self._current = current
        self._locked = locked
        self._open_catalog = open_catalog
        self._run = run

    def version_of(self, name: str, specifier: str, *, newest: bool) -> str:
        dist = self._current.inventory.dists.get(name)
        present = dist.version if dist else self._locked.get(name)
        versions = [present] if present and satisfies(present, specifier) else []
        if versions and (not newest or self._open_catalog is None):
            return versions[0]
        catalog = self._catalog(name)
        listed = (
            file.version for file in catalog.all_files(name) if file.is_wheel and not file.yanked
        )
        versions += SpecifierSet(specifier).filter(listed)
        if not versions:
            absent = ConflictError(
                f"No source offers {name}{specifier}.", "Check the name and the index."
            )
            raise catalog.index.outage_or(absent)
        return max(versions, key=version_order)

    def files_of(self, name: str, version: str, folders: tuple[str, ...]) -> Path:
        copy = self._run.cache / "profiles" / sha256_of_text(f"{name} {version}")[:20]
        if all(list_folder(copy / folder) for folder in folders):
            return copy
        prefixes = tuple(f"{folder}/" for folder in folders)
        draft = self._run.new_folder()
        if not self._copy_installed(name, version, prefixes, draft):
            self._extract(name, version, prefixes, draft)
        copy.parent.mkdir(parents=True, exist_ok=True)
        discard_cached(self._run.cache, copy)
        try:
            draft.rename(copy)
        except OSError:
            # Another run may have got there first.
            if not copy.exists():
                raise
        return copy

    def _catalog(self, name: str) -> Catalog:
        if self._open_catalog is None:
            message = f"The profile's packages are not listed: only an index knows {name}."
            raise IndexNeededError(message)
        return self._open_catalog()

    def _copy_installed(
        self, name: str, version: str, prefixes: tuple[str, ...], target: Path
    ) -> bool:
        """Copies the files from the venv, if that has them undamaged."""
        venv = self._current.venv
        dist = self._current.inventory.dists.get(name)
        if venv is None or dist is None or dist.version != version:
            return False
        members = {
            path.removeprefix(f"{dist.site}/"): record for path, record in dist.files.items()
        }
        wanted = {
            member: record for member, record in members.items() if member.startswith(prefixes)
        }
        if not wanted or integrity.compare(venv.root / dist.site, wanted, deep=True).damaged:
            return False
        for member in wanted:
            (target / member).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(venv.root / dist.site / member, target / member)
        return True

    def _extract(self, name: str, version: str, prefixes: tuple[str, ...], target: Path) -> None:
        catalog = self._catalog(name)
        file = catalog.find(name, version)
        if file is None or not file.is_wheel:
            raise ConflictError(
                f"No source offers a wheel of {name} {version}.", "Check the index."
            )
        path, _ = catalog.index.fetch(file)
        with zipfile.ZipFile(path) as wheel:
            members = [member for member in wheel.namelist() if member.startswith(prefixes)]
            wheel.extractall(target, members)

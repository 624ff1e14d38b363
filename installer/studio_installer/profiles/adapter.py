"""Loads a profile's adapter, and gives it the few services that it needs."""

import runpy
import shutil
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studio_installer.formats import schema
from studio_installer.formats.request import parse_mirrors
from studio_installer.model.errors import ConflictError, InputError, did_you_mean
from studio_installer.model.host import Host
from studio_installer.model.installed import Dist
from studio_installer.model.names import normalize
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs, Requirement
from studio_installer.util.files import list_folder, remove_tree, unique_name
from studio_installer.util.locations import constraints_folder
from studio_installer.util.run import Run

if TYPE_CHECKING:
    from studio_installer.index.catalog import Catalog

_MODES = ("requirements", "no_deps", "constraints", "overrides")


class Profile:
    def __init__(self, name: str) -> None:
        known = {
            name: constraints_folder() / "profiles" / name
            for name in list_folder(constraints_folder() / "profiles")
        }
        self.folder = known.get(name, Path(name))
        if not (self.folder / "adapter.py").is_file():
            raise InputError(
                f"There is no profile '{name}'.",
                did_you_mean(name, known) + " Or name a folder that holds an adapter.py.",
            )
        self._adapter = runpy.run_path(str(self.folder / "adapter.py"))

    def options(
        self, environ: Mapping[str, str], venv: Path | None, host_platform: str
    ) -> dict[str, Any]:
        given = self._adapter["options"](environ, venv, host_platform)
        mirrors = parse_mirrors(given.pop("index_mirrors")) if "index_mirrors" in given else {}
        checked = schema.load(Request, given, f"the profile in {self.folder}")
        return {name: getattr(checked, name) for name in given} | mirrors

    def inputs(self, studio: "Studio") -> Inputs:
        self._adapter["requirements"](studio)
        return studio.inputs()

    def records(
        self,
        venv: Path,
        site: Path,
        request: Request,
        versions: Mapping[str, str],
        python: str,
        environ: Mapping[str, str],
    ) -> dict[str, bytes | None]:
        """The files at the venv's root that should change, with None for those that should go."""
        return dict(
            self._adapter["records"](environ, venv, site, request.no_torch, versions, python)
        )


class Studio:
    """What an adapter's `requirements` is given."""

    def __init__(
        self,
        run: Run,
        host: Host,
        request: Request,
        root: Path | None,
        installed: Mapping[str, Dist],
        catalog: "Callable[[], Catalog]",
    ) -> None:
        from studio_installer.inputs.requirements import RequirementsReader

        self.environ, self.platform, self.no_torch = (
            run.environ,
            host.platform,
            request.no_torch,
        )
        self._run, self._root, self._installed, self._catalog = (
            run,
            root,
            installed,
            catalog,
        )
        self._reader = RequirementsReader(host, run.environ)
        self._needs: dict[str, list[Requirement]] = {mode: [] for mode in _MODES}

    def add(
        self, mode: str, requirement: str, *, optional: bool = False, verify: bool = False
    ) -> None:
        need = self._reader.line(requirement, "the profile")
        self._needs[mode] += [need._replace(optional=optional, verify=verify)] if need else []

    def add_file(
        self, mode: str, path: Path, *, optional: bool = False, verify: bool = False
    ) -> None:
        needs = self._reader.read([str(path)])
        self._needs[mode] += [need._replace(optional=optional, verify=verify) for need in needs]

    def version_of(self, name: str, specifier: str = "", *, newest: bool) -> str:
        """The installed version if it will do; the newest on offer otherwise, or if `newest`."""
        from packaging.specifiers import SpecifierSet
        from packaging.version import Version

        dist, allowed = self._installed.get(normalize(name)), SpecifierSet(specifier)
        versions = (
            [dist.version] if dist and allowed.contains(dist.version, prereleases=True) else []
        )
        if newest or not versions:
            files = self._catalog().files(normalize(name))
            versions += allowed.filter(
                file.version for file in files if file.is_wheel and not file.yanked
            )
        if not versions:
            down = list(self._catalog().index.outages.values())
            raise (
                down[0]
                if down
                else ConflictError(
                    f"No source offers {name}{specifier}.", "Check the name and the index."
                )
            )
        return max(versions, key=Version)

    def files_of(self, name: str, version: str, folders: tuple[str, ...]) -> Path:
        """Some of a package's folders, at one place before and after its install."""
        copy = self._run.cache / "profiles" / f"{normalize(name)}-{version}"
        if not all(list_folder(copy / folder) for folder in folders):
            draft = self._run.new_folder()
            if not self._copy_installed(name, version, folders, draft):
                self._extract(name, version, folders, draft)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if copy.exists():
                remove_tree(copy.rename(copy.with_name(unique_name())))
            draft.rename(copy)
        return copy

    def _copy_installed(
        self, name: str, version: str, folders: tuple[str, ...], target: Path
    ) -> bool:
        from studio_installer.venv import integrity

        dist = self._installed.get(normalize(name))
        if dist is None or self._root is None or dist.version != version:
            return False
        site = dist.info.rpartition("/")[0]
        files = {
            p: e
            for p, e in dist.files.items()
            if p.startswith(tuple(f"{site}/{folder}/" for folder in folders))
        }
        if not files or integrity.compare(self._root, files, deep=True).damaged:
            return False
        for path in files:
            (copy := target / path.removeprefix(f"{site}/")).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(self._root / path, copy)
        return True

    def _extract(self, name: str, version: str, folders: tuple[str, ...], target: Path) -> None:
        file = self._catalog().find(normalize(name), version)
        if file is None or not file.is_wheel:
            raise ConflictError(
                f"No source offers a wheel of {name} {version}.", "Check the index."
            )
        with zipfile.ZipFile(self._catalog().index.fetch(file)[0]) as wheel:
            wheel.extractall(
                target,
                [
                    entry
                    for entry in wheel.namelist()
                    if entry.startswith(tuple(f"{f}/" for f in folders))
                ],
            )

    def inputs(self) -> Inputs:
        needs = {mode: tuple(listed) for mode, listed in self._needs.items()}
        constraints = needs["constraints"] + tuple(self._reader.constraints)
        return Inputs(
            needs["requirements"],
            constraints,
            needs["overrides"],
            needs["no_deps"],
            replaces_stack=True,
        )

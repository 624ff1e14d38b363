"""The one view of all sources that the resolver gets.

Binding happens here, by name, so it holds for indirect dependencies too: torch is the chosen wheel
alone, its companions and runtime come from its index, and nothing else does.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from studio_installer.index.client import Index
from studio_installer.index.settings import DEFAULT_INDEX
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build, TorchCandidate
from studio_installer.model.versions import local_label, parse_version, release_in, same_version
from studio_installer.policy.builds import release_for
from studio_installer.util.tasks import Once


class CatalogLimits(NamedTuple):
    """What the requirements mean for the files that are shown."""

    requested: frozenset[str] = frozenset()
    wheels_only: frozenset[str] = frozenset()
    unbound: frozenset[str] = frozenset()
    """Runtime packages that a rule has moved off torch's own choice."""
    hashes: Mapping[str, tuple[str, ...]] = {}
    wheels_first: bool = False
    """A project that has wheels shows no source archive, until `show_source_archives`."""


class Catalog:
    """The files that may be installed beside one torch build: one for each version of a project."""

    def __init__(
        self,
        index: Index,
        tables: Tables,
        torch: TorchCandidate | None,
        installed: Iterable[PackageFile] = (),
        limits: CatalogLimits | None = None,
    ) -> None:
        """The `installed` versions are shown whatever the sources say."""
        self.index = index
        self._tables = tables
        self._torch = torch
        self._installed = {file.name: file for file in installed}
        self._limits = limits or CatalogLimits()
        self._vendor = self._vendor_source()
        self._asked: dict[str, list[Source]] = defaultdict(list)
        self._missing: set[str] = set()
        self._hides_sources: dict[str, bool] = {}
        self._files = Once(self._read_files)

    def files(self, name: str) -> list[PackageFile]:
        """Returns the best file of each version of a project."""
        return list(self._files(name).values())

    def find(self, name: str, version: str) -> PackageFile | None:
        """Returns the file of one version, if there is one."""
        return self._files(name).get(parse_version(version))

    def show_source_archives(self, names: Iterable[str]) -> bool:
        """Stops hiding these projects' source archives. Returns whether any were hidden."""
        hidden = [name for name in names if self._hides_sources.get(name)]
        self._hides_sources |= dict.fromkeys(hidden, False)
        if hidden:
            self._files = Once(self._read_files)
        return bool(hidden)

    def names(self) -> set[str]:
        """Returns the projects that can be listed without a network."""
        names = {name for source in self._every_source() for name in self.index.names(source)}
        return names.union(self._installed, self._tables.in_every_venv, ["torch"])

    @property
    def needs_network(self) -> bool:
        """Whether any source would still be asked over a network."""
        return self.index.needs_network(self._every_source())

    @property
    def missing(self) -> dict[str, list[Source]]:
        """The projects that were asked for and had no file, with where they were looked for."""
        return {name: self._asked[name] for name in self._missing}

    def is_home_of_torch(self, source: Source) -> bool:
        """Whether the chosen torch comes from this vendor index."""
        from_vendor = self._torch is not None and self._torch.build.provenance == "vendor"
        return from_vendor and source == self._vendor

    def _vendor_source(self) -> Source | None:
        if self._torch is None:
            return None
        # Beside a torch from the user's own sources, only a companion can need the vendor.
        wants_companion = self._limits.requested & self._tables.companions
        if self._torch.build.provenance == "configured" and not wants_companion:
            return None
        return self.index.vendor(self._torch.build.index_path)

    def _every_source(self) -> list[Source]:
        return list(filter(None, (*self.index.sources, self._vendor)))

    def _listed(self, name: str, sources: Iterable[Source | None]) -> list[PackageFile]:
        files = []
        for source in filter(None, sources):
            self._asked[name].append(source)
            files += self.index.files(source, name)
        return files

    def _read_files(self, name: str) -> dict[Version | None, PackageFile]:
        if self._torch is None:
            files = self._listed(name, self.index.sources)
        elif name == "torch":
            files = self._torch_files(self._torch)
        elif name in self._tables.companions:
            files = self._companion_files(name, self._torch.build)
        else:
            files = self._dependency_files(name, self._torch.build)
        best = self._best_of_each_version(name, files)
        if not best and name in self._tables.in_every_venv:
            best = self._best_of_each_version(name, self.index.own_tool(name))
        installed = self._installed.get(name)
        # There is only ever one torch to choose.
        if installed and not (name == "torch" and best):
            best.setdefault(parse_version(installed.version), installed)
        if not best:
            self._missing.add(name)
        return best

    def _torch_files(self, torch: TorchCandidate) -> list[PackageFile]:
        if torch.file is not None:
            return [torch.file]
        # The vendor is asked only if the installed copy is no use.
        sources = self.index.sources if "torch" in self._installed else self._every_source()
        files = self._listed("torch", sources)
        return [file for file in files if same_version(file.version, torch.build.version)]

    def _companion_files(self, name: str, build: Build) -> list[PackageFile]:
        """Returns the companion's builds from the first place that has any: torch's own first."""
        places: list[Iterable[Source | None]] = [self.index.sources, [self._vendor]]
        if build.provenance == "vendor":
            places.reverse()
        for sources in places:
            files = [f for f in self._listed(name, sources) if self._is_built_for(build, f)]
            if files or self._is_vendor_down(build):
                labelled = [file for file in files if local_label(file.version)]
                return self._matching(name, labelled or files, build)
        return []

    def _is_built_for(self, build: Build, file: PackageFile) -> bool:
        if label := local_label(file.version):
            return label in (local_label(build.version), build.variant)
        homes = {build.source, self._vendor.url} if self._vendor else {build.source}
        return file.is_wheel and (file.source in homes or build.on_default_index)

    def _is_vendor_down(self, build: Build) -> bool:
        """An outage must not make a package index's file stand in for the vendor's."""
        return build.provenance == "vendor" and self._vendor in self.index.outages

    def _dependency_files(self, name: str, build: Build) -> list[PackageFile]:
        backend = self._tables.backend_named(build.backend)
        configured = self.index.sources
        vendor_only = any(fnmatchcase(name, pattern) for pattern in backend.vendor_only)
        if not vendor_only and not any(fnmatchcase(name, pattern) for pattern in backend.runtime):
            return self._listed(name, configured)
        files = self._listed(name, [self._home_of(build)])
        if name in self._limits.unbound and not vendor_only:
            return self._matching(name, files + self._listed(name, configured), build)
        if files or self._is_vendor_down(build):
            return files
        if not vendor_only:
            return self._listed(name, configured)
        # The default index, and so any mirror of it, holds placeholders under these names.
        others = [source for source in configured if source.url != DEFAULT_INDEX]
        if build.provenance == "vendor":
            others = [source for source in others if not source.remote]
        return self._listed(name, others)

    def _home_of(self, build: Build) -> Source | None:
        if build.provenance != "configured":
            return self._vendor
        return next((source for source in self.index.sources if source.url == build.source), None)

    def _matching(self, name: str, files: list[PackageFile], build: Build) -> list[PackageFile]:
        """Narrows files to the tables' release for this torch, if the sources have it."""
        matches = release_for(build.version, self._tables).matches.get(name, "")
        return [file for file in files if release_in(file.version, matches)] or files

    def _best_of_each_version(
        self, name: str, files: list[PackageFile]
    ) -> dict[Version | None, PackageFile]:
        settings = self.index.settings
        if name in self._limits.wheels_only or {name, ":all:"} & settings.only_binary:
            files = [file for file in files if file.is_wheel]
        if name in settings.no_binary:
            files = [file for file in files if not file.is_wheel]
        wheels = [file for file in files if file.is_wheel]
        is_mixed = self._limits.wheels_first and 0 < len(wheels) < len(files)
        if is_mixed and self._hides_sources.setdefault(name, True):
            files = wheels
        best: dict[Version | None, PackageFile] = {}
        # Among otherwise equal wheels, the highest build number wins.
        for file in sorted(sorted(files, key=_build_tag, reverse=True), key=self._drawbacks):
            best.setdefault(parse_version(file.version), file)
        best.pop(None, None)
        return best

    def _drawbacks(self, file: PackageFile) -> tuple[bool, bool, bool, int]:
        allowed = self._limits.hashes.get(file.name, ())
        has_other_hash = bool(allowed and file.sha256) and f"sha256:{file.sha256}" not in allowed
        rank = self.index.rank(file.filename) if file.is_wheel else None
        return has_other_hash, file.yanked, not file.is_wheel, rank or 0


def _build_tag(file: PackageFile) -> tuple[object, ...]:
    has_one = file.is_wheel and file.filename.count("-") == 5
    if not has_one:
        return ()
    _, _, build_tag, _ = parse_wheel_filename(file.filename)
    return build_tag

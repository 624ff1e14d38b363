"""Restricts each project to the sources and the files that suit one torch build.

The restrictions are by project name, so they also apply to indirect dependencies. torch is limited
to the chosen wheel, and only its companions, its runtime packages and extensions may come from the
vendor's index.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from fnmatch import fnmatchcase

from studio_installer.index.client import Index
from studio_installer.model.extensions import (
    fits_build,
    is_cpu_build,
    names_a_build,
    toolkit_distance,
)
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.sources import DEFAULT_INDEX
from studio_installer.model.tables import Extension, Tables
from studio_installer.model.torch import TorchBuild, TorchCandidate
from studio_installer.model.versions import (
    local_label,
    public_version,
    release_in,
    release_numbers,
    same_version,
)
from studio_installer.torch.compatibility import release_for


class Binding:
    """Lists each project's files for one torch build, or without limits if `torch` is None.

    Files are listed in order of preference: among equivalent files, the first should be used.
    """

    def __init__(
        self,
        index: Index,
        tables: Tables,
        torch: TorchCandidate | None,
        requested: Set[str],
        unbound: Set[str],
    ) -> None:
        self._index = index
        self._tables = tables
        self._torch = torch
        self._unbound = unbound
        self._facts = torch.facts if torch else {}
        self.vendor = self._vendor_source(requested)
        self.asked: dict[str, list[Source]] = defaultdict(list)
        self.unfit: set[str] = set()
        """The projects of which some files were hidden because they are for other torch builds."""
        extensions = (name for name in requested if tables.extension_named(name))
        hosts = (host for name in extensions for host in self._wheel_hosts(name))
        cpu_indexes = (self._cpu_index(extension) for extension in tables.extensions)
        self.sources = list(filter(None, (*index.sources, self.vendor, *hosts, *cpu_indexes)))

    def files(self, name: str, *, has_installed_copy: bool) -> list[PackageFile]:
        """Returns a project's files that fit the build."""
        if self._torch is None:
            return self._listed(name, self._index.sources)
        build = self._torch.build
        if name == "torch":
            return self._torch_files(self._torch, has_installed_copy=has_installed_copy)
        if name in self._tables.companions:
            return self._companion_files(name, build)
        backend = self._tables.backend_named(build.backend)
        if any(fnmatchcase(name, pattern) for pattern in backend.vendor_only):
            return self._vendor_only_files(name, build)
        if any(fnmatchcase(name, pattern) for pattern in backend.runtime):
            return self._runtime_files(name, build)
        return self._fitting(name, self._listed(name, self._sources_of(name)))

    def nearest_labels(self, files: list[PackageFile]) -> list[PackageFile]:
        """Of each release's build-specific wheels, keeps those closest to this torch's toolkit."""
        distances = {
            file: toolkit_distance(file, self._facts, self._tables)
            for file in files
            if self._torch and names_a_build(file, self._tables)
        }
        nearest: dict[str, tuple[bool, int]] = {}
        for file, distance in distances.items():
            release = public_version(file.version)
            nearest[release] = min(distance, nearest.get(release, distance))
        farther = {
            file
            for file, distance in distances.items()
            if distance > nearest[public_version(file.version)]
        }
        return [file for file in files if file not in farther]

    def _vendor_source(self, requested: Set[str]) -> Source | None:
        if self._torch is None:
            return None
        # If torch comes from the user's sources, only a companion can need the vendor's index.
        if self._torch.build.provenance == "configured" and not requested & self._tables.companions:
            return None
        return self._index.vendor(self._torch.build.index_path)

    def _wheel_hosts(self, name: str) -> list[Source]:
        return self._index.wheel_hosts(name, self._facts) if self._torch else []

    def _sources_of(self, name: str) -> list[Source | None]:
        extension = self._tables.extension_named(name)
        if name in self._index.settings.from_vendor:
            return [self.vendor, *self._index.sources]
        if extension is None:
            return list(self._index.sources)
        local = [source for source in self._index.sources if not source.remote]
        remote = [source for source in self._index.sources if source.remote]
        vendor = self.vendor if extension.on_vendor_index else None
        is_hosted = any(extension.name in host.packages for host in self._tables.wheel_hosts)
        hosts = self._wheel_hosts(extension.name) if is_hosted else []
        return list(dict.fromkeys([*local, vendor, self._cpu_index(extension), *hosts, *remote]))

    def _cpu_index(self, extension: Extension) -> Source | None:
        """Returns the vendor index that has an extension's CPU build, if vendors are in use."""
        if extension.cpu_build is None or self.vendor is None:
            return None
        return self._index.vendor(extension.cpu_build.index_path)

    def _listed(self, name: str, sources: Iterable[Source | None]) -> list[PackageFile]:
        files = []
        for source in filter(None, sources):
            self.asked[name].append(source)
            files += self._index.files(source, name)
        return files

    def _fitting(self, name: str, files: list[PackageFile]) -> list[PackageFile]:
        if self._tables.extension_named(name) is None and not any("+" in f.version for f in files):
            return files
        indexes = {source.url for source in self._index.sources if source.remote}
        fitting = [
            file
            for file in files
            if fits_build(
                file, self._facts, self._tables, from_package_index=file.source in indexes
            )
        ]
        if len(fitting) < len(files):
            self.unfit.add(name)
        return self._with_cpu_builds_preferred(name, fitting)

    def _with_cpu_builds_preferred(self, name: str, files: list[PackageFile]) -> list[PackageFile]:
        """Hides the other builds of each release that has a CPU build which the tables prefer."""
        extension = self._tables.extension_named(name)
        preferred = extension.cpu_build.preferred if extension and extension.cpu_build else None
        if preferred is None:
            return files
        cpu_builds = (file.version for file in files if is_cpu_build(file))
        releases = {public_version(each) for each in cpu_builds if release_in(each, preferred)}
        return [f for f in files if is_cpu_build(f) or public_version(f.version) not in releases]

    def _torch_files(self, torch: TorchCandidate, *, has_installed_copy: bool) -> list[PackageFile]:
        if torch.file is not None:
            return [torch.file]
        # Query the vendor's index only if there is no usable installed copy.
        sources = [*self._index.sources, None if has_installed_copy else self.vendor]
        files = self._listed("torch", sources)
        return [file for file in files if same_version(file.version, torch.build.version)]

    def _companion_files(self, name: str, build: TorchBuild) -> list[PackageFile]:
        """Returns a companion's files from the first place that has any, starting with torch's."""
        places: list[Iterable[Source | None]] = [self._index.sources, [self.vendor]]
        if build.provenance == "vendor":
            places.reverse()
        for sources in places:
            files = [f for f in self._listed(name, sources) if self._is_built_for(build, f)]
            if files or self._is_vendor_down(build):
                labelled = {public_version(f.version) for f in files if local_label(f.version)}
                files = [file for file in files if file.version not in labelled]
                return self._matching(name, files, build)
        return []

    def _is_built_for(self, build: TorchBuild, file: PackageFile) -> bool:
        if label := local_label(file.version):
            return label in (local_label(build.version), build.variant)
        # A vendor lists its oldest releases under every variant.
        row = self._tables.package_named(file.name)
        if not file.is_wheel or (row and not release_in(file.version, row.version)):
            return False
        torch_sources = {build.source, self.vendor.url} if self.vendor else {build.source}
        return file.source in torch_sources or build.on_default_index

    def _is_vendor_down(self, build: TorchBuild) -> bool:
        """Whether torch's vendor index is down. A package index's file is then no substitute."""
        return build.provenance == "vendor" and self.vendor in self._index.outages

    def _runtime_files(self, name: str, build: TorchBuild) -> list[PackageFile]:
        """Returns a runtime package's files from both the user's sources and torch's source.

        The vendor's page for such a package is a copy, and can lack a version.
        """
        from_torch_source = self._listed(name, [self._source_of_torch(build)])
        if (
            any(local_label(file.version) for file in from_torch_source)
            and name not in self._unbound
        ):
            return from_torch_source
        # The vendor's copies come last: they link to hosts that a mirrored network often blocks.
        files = self._listed(name, self._index.sources) + from_torch_source
        return self._matching(name, files, build) if name in self._unbound else files

    def _vendor_only_files(self, name: str, build: TorchBuild) -> list[PackageFile]:
        files = self._listed(name, [self._source_of_torch(build)])
        if files or self._is_vendor_down(build):
            return files
        # The default index, and so any mirror of it, has only placeholders under these names.
        others = [source for source in self._index.sources if source.url != DEFAULT_INDEX]
        if build.provenance == "vendor":
            others = [source for source in others if not source.remote]
        return self._listed(name, others)

    def _source_of_torch(self, build: TorchBuild) -> Source | None:
        if build.provenance != "configured":
            return self.vendor
        return next((source for source in self._index.sources if source.url == build.source), None)

    def _matching(
        self, name: str, files: list[PackageFile], build: TorchBuild
    ) -> list[PackageFile]:
        """Keeps only the release that the tables pair with this torch, if the sources have it.

        If that is the newest release that the tables know, later releases are kept too, and their
        metadata decides whether they fit.
        """
        matches = release_for(build.version, self._tables).matches.get(name, "")
        matching = [file for file in files if release_in(file.version, matches)]
        newest_row = max(self._tables.releases, key=lambda row: release_numbers(row.series))
        if not matching or matches != newest_row.matches.get(name):
            return matching or files
        oldest = min(release_numbers(file.version) for file in matching)
        return [file for file in files if release_numbers(file.version) >= oldest]

"""Merges all sources into the single view of packages that the resolver sees.

It contains the files that `binding` allows for a torch build, filtered by `CatalogLimits`.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from studio_installer.index.binding import Binding
from studio_installer.index.client import Index
from studio_installer.index.reserve import Reserve
from studio_installer.index.standing import LockedFileStatus
from studio_installer.model.errors import NetworkError
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.sources import ALL, DEFAULT_INDEX
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchCandidate
from studio_installer.model.versions import (
    is_prerelease,
    parse_version,
    public_version,
    satisfies,
    version_order,
)
from studio_installer.util.tasks import Once


class CatalogLimits(NamedTuple):
    """The ways in which the requirements restrict the files that a catalog shows."""

    requested: frozenset[str] = frozenset()
    wheels_only: frozenset[str] = frozenset()
    unbound: frozenset[str] = frozenset()
    """Runtime packages that a rule has moved to another version than the one torch asks for."""
    hashes: Mapping[str, tuple[str, ...]] = {}
    specifiers: Mapping[str, str] = {}
    """The version specifier that the requirements give for each package."""
    only_sources: frozenset[tuple[str, str]] | None = None
    """If not None, the (name, version) of the only sdists that are shown."""
    prefers_wheels: bool = False
    """Show only the best wheels of extensions, and of every project under --prefer-binary."""
    for_builds: bool = False
    """The catalog is for build requirements, to which `--no-binary :all:` does not apply."""
    kept: frozenset[tuple[str, str]] = frozenset()
    """The (name, version) pairs that were chosen earlier, and so are exempt from the cooldown."""
    kept_files: frozenset[str] = frozenset()
    """File names that are preferred over the other files of the same version."""
    standing: Callable[[str], LockedFileStatus] = lambda name: "stays"
    """Returns whether a package's installed version may be kept."""
    may_admit: Callable[[Set[str]], bool] = lambda names: True
    """Returns whether a conflict among these packages justifies admitting withheld releases."""


class Catalog:
    """The files that may be installed with one torch build, one for each version of a project."""

    def __init__(
        self,
        index: Index,
        tables: Tables,
        torch: TorchCandidate | None,
        installed: Iterable[PackageFile] = (),
        limits: CatalogLimits | None = None,
    ) -> None:
        """The `installed` versions are offered even if no source lists them."""
        self.index = index
        self._tables = tables
        self._torch = torch
        self._installed = {file.name: file for file in installed}
        self._limits = limits or CatalogLimits()
        self._binding = Binding(index, tables, torch, self._limits.requested, self._limits.unbound)
        self._missing: set[str] = set()
        self._hides_sources: dict[str, bool] = {}
        self._listed = Once(self._list)
        self._files = Once(self._read_files)
        self._last_resorts = Once(self._find_last_resorts)
        self.reserve = Reserve(lambda name: self._last_resorts(name))

    def files(self, name: str) -> list[PackageFile]:
        """Returns the best file of each version of a project, except the withheld releases."""
        withheld = set(self.reserve.withheld(name))
        return [file for file in self.all_files(name) if not withheld or file not in withheld]

    def all_files(self, name: str) -> list[PackageFile]:
        """Returns the best file of each version of a project."""
        return list(self._files(name).values())

    def admit_more(self, names: Set[str]) -> list[str]:
        """Admits withheld releases of conflicting packages. Returns the names that had any."""
        listed = [name for name in names if self._files.known(name)]
        is_of_use = any(map(self.reserve.withheld, listed)) and self._limits.may_admit(names)
        return self.reserve.admit_more(listed) if is_of_use else []

    def is_installed_copy(self, file: PackageFile) -> bool:
        """Whether a file is in the catalog only because that version is installed."""
        return file is self._installed.get(file.name)

    def find(self, name: str, version: str) -> PackageFile | None:
        """Returns the file of one version, if there is one."""
        return self._files(name).get(parse_version(version))

    def copies_of(self, file: PackageFile) -> list[PackageFile]:
        """Returns the same file at the other sources that list it."""
        listed = self._listed(file.name)
        return [
            other for other in listed if other.filename == file.filename and other.url != file.url
        ]

    def with_upload_time(self, file: PackageFile) -> PackageFile:
        """Fills in a missing upload time from a file with the same hash at another source."""
        twins = [] if file.upload_time else [f for f in self.copies_of(file) if f.upload_time]
        if twins and file.sha256 is None and self.index.is_local_file(file):
            _, file = self.index.fetch(file)
        times = (twin.upload_time for twin in twins if file.sha256 and twin.sha256 == file.sha256)
        return file._replace(upload_time=next(times, file.upload_time))

    def mirrors_for(self, name: str) -> list[Source]:
        """Returns the user's configured sources that may have a copy of a package."""
        mirrors = [source for source in self.index.sources if source.url != DEFAULT_INDEX]
        follows_torch = name == "torch" or self._tables.is_bound_to_torch(name)
        if self._torch and follows_torch and self.index.settings.torch_mirror:
            mirrors += filter(None, [self.index.vendor(self._torch.build.index_path)])
        return mirrors

    def metadata(self, file: PackageFile) -> bytes:
        """Returns a wheel's METADATA. After a network error, it tries another source's copy."""
        try:
            return self.index.metadata(file)
        except NetworkError:
            if not (copies := self.copies_of(file)):
                raise
            return self.index.metadata(copies[0])

    def wheel_metadata(self, name: str, version: str) -> bytes:
        """Returns a release's METADATA, or empty bytes if it has no readable wheel."""
        file = self.find(name, version)
        with contextlib.suppress(NetworkError):
            return self.metadata(file) if file and file.is_wheel else b""
        return b""

    def show_source_archives(self, names: Iterable[str]) -> bool:
        """Stops hiding these projects' sdists. Returns whether any were hidden."""
        hidden = [name for name in names if self._hides_sources.get(name)]
        self._hides_sources |= dict.fromkeys(hidden, False)
        if hidden:
            self._files = Once(self._read_files)
            self._last_resorts = Once(self._find_last_resorts)
        return bool(hidden)

    def names(self) -> set[str]:
        """Returns the projects that can be listed without a network."""
        names = {name for source in self._binding.sources for name in self.index.names(source)}
        return names.union(self._installed, self._tables.in_every_venv, ["torch"])

    @property
    def needs_network(self) -> bool:
        """Whether listing packages would need the network for any source."""
        return self.index.needs_network(self._binding.sources)

    @property
    def missing(self) -> dict[str, list[Source]]:
        """The projects that were looked up and had no file, each with the sources searched."""
        return {name: self._binding.asked[name] for name in set(self._missing)}

    def has_files_for_other_builds(self, name: str) -> bool:
        """Whether some of a project's files were left out for not fitting the torch build."""
        return name in self._binding.unfit

    def has_unasked_community_host(self, name: str) -> bool:
        """Whether --community-wheels might find an extension for the torch build."""
        torch = self._torch
        return torch is not None and self.index.has_unasked_community_host(name, torch.facts)

    def is_home_of_torch(self, source: Source) -> bool:
        """Whether the chosen torch comes from this vendor index."""
        from_vendor = self._torch is not None and self._torch.build.provenance == "vendor"
        return from_vendor and source == self._binding.vendor

    def is_wanted_as_wheel(self, name: str) -> bool:
        """Whether --only-binary applies. A setting for the package overrides one for `:all:`."""
        settings = self.index.settings
        all_binary = ALL in settings.only_binary and name not in settings.no_binary
        return all_binary or name in settings.only_binary

    def is_wanted_as_source(self, name: str) -> bool:
        """Whether --no-binary applies to a package.

        `:all:` does not cover build requirements, torch and the packages bound to it, or what the
        installer adds to every venv.
        """
        settings, tables = self.index.settings, self._tables
        is_exempt = (
            self._limits.for_builds
            or tables.moves_with_torch(name)
            or name in {*tables.in_every_venv, *settings.only_binary}
        )
        return name in settings.no_binary or (ALL in settings.no_binary and not is_exempt)

    def _list(self, name: str) -> list[PackageFile]:
        return self._binding.files(name, has_installed_copy=name in self._installed)

    def _read_files(self, name: str) -> dict[Version | None, PackageFile]:
        best = self._best_of_each_version(name, self._listed(name))
        if not best and name in self._tables.in_every_venv:
            best = self._best_of_each_version(name, self.index.bootstrap_wheels(name))
        installed = self._installed.get(name)
        # There is only ever one torch to choose.
        is_surplus = name == "torch" and bool(best)
        is_barred = installed is not None and (
            self.index.ages.is_too_new(name, installed.version)
            or self._limits.standing(name) == "misplaced"
        )
        if installed and not (is_surplus or is_barred):
            best.setdefault(parse_version(installed.version), installed)
        if not best:
            self._missing.add(name)
        return best

    def _find_last_resorts(self, name: str) -> list[PackageFile]:
        """Returns the releases to withhold, least risky first.

        If only withheld releases satisfy the package's specifier, the first of those is exempt.
        """
        index, limits, files = self.index, self._limits, self.all_files(name)
        installed = self._installed.get(name)
        installed_version = parse_version(installed.version) if installed else None
        young = [
            file
            for file in files
            if index.ages.is_young(file)
            and (name, public_version(file.version)) not in limits.kept
            and parse_version(file.version) != installed_version
        ]
        # Some mirrors date each file by when they first fetched it, so that all look new.
        if len(young) == len(files) or name == "torch":
            young = []
        # An old pre-release must not be chosen over a project's first final release.
        if all(is_prerelease(file.version) for file in set(files).difference(young)):
            young = [file for file in young if is_prerelease(file.version)]
        young.sort(key=lambda file: version_order(file.version), reverse=True)
        young.sort(key=lambda file: file.upload_time or "")
        outranked = sorted(
            filter(index.is_outranked, files),
            key=lambda file: version_order(file.version),
            reverse=True,
        )
        removed = [
            f for f in files if self.is_installed_copy(f) and limits.standing(name) == "removed"
        ]
        withheld = list(dict.fromkeys([*young, *outranked, *removed]))
        if not withheld:
            return []
        specifier = limits.specifiers.get(name, "")
        fitting = {file for file in files if satisfies(file.version, specifier)}
        if fitting - set(withheld):
            return withheld
        needed = [file for file in withheld if file in fitting][:1]
        return [file for file in withheld if file not in needed]

    def _best_of_each_version(
        self, name: str, files: list[PackageFile]
    ) -> dict[Version | None, PackageFile]:
        if name in self._limits.wheels_only or self.is_wanted_as_wheel(name):
            files = [file for file in files if file.is_wheel]
        if (allowed := self._limits.only_sources) is not None:
            files = [file for file in files if file.is_wheel or (name, file.version) in allowed]
        if self.is_wanted_as_source(name):
            files = [file for file in files if not file.is_wheel]
        if self._limits.prefers_wheels:
            files = self._preferring_wheels(name, files)
        best: dict[Version | None, PackageFile] = {}
        # Among otherwise equal wheels, the highest build number wins.
        for file in sorted(sorted(files, key=_build_tag, reverse=True), key=self._drawbacks):
            best.setdefault(parse_version(file.version), file)
        best.pop(None, None)
        return best

    def _preferring_wheels(self, name: str, files: list[PackageFile]) -> list[PackageFile]:
        """Hides sdists if a wheel satisfies the specifier, and all labels but the closest."""
        specifier = self._limits.specifiers.get(name, "")
        if "+" not in specifier and name not in self._limits.hashes:
            files = self._binding.nearest_labels(files)
        extension = self._tables.extension_named(name)
        if not self.index.settings.prefer_binary and not (extension and extension.compiles):
            return files
        wheels = [file for file in files if file.is_wheel]
        has_sdists = len(wheels) < len(files)
        if has_sdists and any(satisfies(wheel.version, specifier) for wheel in wheels):
            is_hiding = self._hides_sources.setdefault(name, True)
            return wheels if is_hiding else files
        return files

    def _drawbacks(self, file: PackageFile) -> tuple[object, ...]:
        """Returns the sort key that puts the best file of a version first."""
        allowed = self._limits.hashes.get(file.name, ())
        has_other_hash = bool(allowed and file.sha256) and f"sha256:{file.sha256}" not in allowed
        rank = self.index.rank(file.filename) if file.is_wheel else None
        return (
            has_other_hash,
            file.yanked,
            self.index.is_outranked(file),
            file.filename not in self._limits.kept_files,
            not file.is_wheel,
            self.index.ages.is_young(file),
            rank or 0,
        )


class OpenCatalog(Catalog):
    """The union of several torch builds' catalogs, in which torch itself has no dependencies.

    Requirements that cannot be resolved against it cannot be resolved for any of those builds.
    """

    def __init__(
        self, catalogs: Sequence[Catalog], torches: Sequence[PackageFile], tables: Tables
    ) -> None:
        first = catalogs[0]
        super().__init__(first.index, tables, None, first._installed.values(), first._limits)
        self._catalogs, self._torches = catalogs, torches

    def names(self) -> set[str]:
        """Returns the projects that can be listed without a network."""
        return set().union(*(catalog.names() for catalog in self._catalogs))

    @property
    def needs_network(self) -> bool:
        """Whether listing packages would need the network for any source."""
        return any(catalog.needs_network for catalog in self._catalogs)

    def _read_files(self, name: str) -> dict[Version | None, PackageFile]:
        if name == "torch":
            return {parse_version(file.version): file for file in self._torches}
        first, *others = self._catalogs
        files = first.all_files(name)
        if self._tables.is_bound_to_torch(name) or first.has_files_for_other_builds(name):
            files = files + [file for catalog in others for file in catalog.all_files(name)]
        extension = self._tables.extension_named(name)
        if extension and extension.compiles:
            files = [file for file in files if file.is_wheel] or files
        return {parse_version(file.version): file for file in reversed(files)}


def _build_tag(file: PackageFile) -> tuple[object, ...]:
    has_build_tag = file.is_wheel and file.filename.count("-") == 5
    if not has_build_tag:
        return ()
    _, _, build_tag, _ = parse_wheel_filename(file.filename)
    return build_tag

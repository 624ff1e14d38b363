"""The one view of all sources that the resolver gets.

Binding happens here, by name, so it holds for indirect dependencies too: torch is the chosen wheel
alone, its companions and runtime come from its index, and nothing else does.
"""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from studio_installer.index.settings import DEFAULT_INDEX, Source
from studio_installer.index.sources import Sources
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchCandidate
from studio_installer.model.versions import local_label, release_in
from studio_installer.policy.builds import release_for
from studio_installer.util.tasks import Once

Lister = Callable[[Iterable[Source | None]], list[PackageFile]]


class Limits(NamedTuple):
    requested: frozenset[str] = frozenset()
    wheels_only: frozenset[str] = frozenset()
    unbound: frozenset[str] = frozenset()
    """Runtime packages that a rule has moved off torch's own choice."""
    hashes: Mapping[str, tuple[str, ...]] = {}


class Catalog:
    def __init__(
        self,
        sources: Sources,
        tables: Tables,
        offer: TorchCandidate | None,
        at_hand: Iterable[PackageFile] = (),
        limits: Limits | None = None,
    ) -> None:
        """`at_hand` stay on offer whatever the sources say: the installed versions."""
        self.sources = sources
        self._tables, self._offer, self._limits = tables, offer, limits or Limits()
        self._at_hand = {file.name: file for file in at_hand}
        self._vendor: Source | None = None
        if offer is not None:
            build = offer.build
            # Beside a torch from the user's own sources, only a companion can need the vendor.
            if build.provenance != "configured" or self._limits.requested & tables.companions:
                self._vendor = sources.vendor(build.index_path)
        self.files = Once(self._files)
        self.missing: dict[str, list[Source]] = {}
        """Names that nothing offered, and where they were looked for."""

    @property
    def needs_network(self) -> bool:
        return self.sources.needs_network(self._every_source())

    def is_home_of_torch(self, source: Source) -> bool:
        return (
            source == self._vendor
            and self._offer is not None
            and self._offer.build.provenance == "vendor"
        )

    def names(self) -> set[str]:
        names = {name for source in self._every_source() for name in self.sources.names(source)}
        return names | set(self._at_hand) | {"torch"}

    def _every_source(self) -> list[Source]:
        return [*self.sources.settings.sources, *([self._vendor] if self._vendor else [])]

    def _files(self, name: str) -> list[PackageFile]:
        """One file for each version."""
        asked: list[Source] = []

        def listed(sources: Iterable[Source | None]) -> list[PackageFile]:
            known = [source for source in sources if source is not None]
            asked.extend(known)
            return [file for source in known for file in self.sources.files(source, name)]

        if self._offer is None:
            files = listed(self.sources.settings.sources)
        elif name == "torch":
            files = [self._offer.file] if self._offer.file else self._installed_torch(listed)
        elif name in self._tables.companions:
            files = self._companion(name, listed)
        else:
            files = self._dependency(name, listed)
        best = self._best_of_each_version(name, files)
        if (own := self._at_hand.get(name)) and not (name == "torch" and best):
            best.setdefault(_version(own.version), own)
        if not best:
            self.missing[name] = asked
        return list(best.values())

    def _installed_torch(self, listed: Lister) -> list[PackageFile]:
        """The vendor is asked only if the installed copy is no use."""
        assert self._offer is not None
        version = _version(self._offer.build.version)
        vendor = [] if "torch" in self._at_hand else [self._vendor]
        files = listed([*self.sources.settings.sources, *vendor])
        return [file for file in files if _version(file.version) == version]

    def _companion(self, name: str, listed: Lister) -> list[PackageFile]:
        assert self._offer is not None
        build = self._offer.build

        def belongs(file: PackageFile) -> bool:
            if local_label(file.version):
                return local_label(file.version) in (local_label(build.version), build.variant)
            beside_torch = file.source == build.source or (
                self._vendor and file.source == self._vendor.url
            )
            return file.is_wheel and bool(beside_torch or build.on_default_index)

        places = [self.sources.settings.sources, (self._vendor,)]
        for sources in places[::-1] if build.provenance == "vendor" else places:
            files = list(filter(belongs, listed(sources)))
            if files or (self._vendor in self.sources.down and build.provenance == "vendor"):
                labelled = [file for file in files if local_label(file.version)] or files
                return self._matching(name, labelled)
        return []

    def _dependency(self, name: str, listed: Lister) -> list[PackageFile]:
        assert self._offer is not None
        build, configured = self._offer.build, self.sources.settings.sources
        backend = self._tables.backend_named(build.backend)
        exclusive = any(fnmatchcase(name, pattern) for pattern in backend.vendor_only)
        if not exclusive and not any(fnmatchcase(name, pattern) for pattern in backend.runtime):
            return listed(configured)
        home = (
            self._vendor
            if build.provenance != "configured"
            else next((s for s in configured if s.url == build.source), None)
        )
        files = listed([home])
        if name in self._limits.unbound and not exclusive:
            return self._matching(name, files + listed(configured))
        if files or (home in self.sources.down and build.provenance == "vendor"):
            return files
        if exclusive:
            return listed(
                s
                for s in configured
                if s.url != DEFAULT_INDEX and (build.provenance != "vendor" or not s.remote)
            )
        return listed(configured)

    def _matching(self, name: str, files: list[PackageFile]) -> list[PackageFile]:
        """The table's release for this torch, where the sources have it."""
        assert self._offer is not None
        matches = release_for(self._offer.build.version, self._tables).matches.get(name, "")
        return [file for file in files if release_in(file.version, matches)] or files

    def _best_of_each_version(
        self, name: str, files: list[PackageFile]
    ) -> dict[Version | None, PackageFile]:
        settings, allowed = self.sources.settings, self._limits.hashes.get(name, ())
        if name in self._limits.wheels_only or {name, ":all:"} & settings.only_binary:
            files = [file for file in files if file.is_wheel]
        if name in settings.no_binary:
            files = [file for file in files if not file.is_wheel]

        def preference(file: PackageFile) -> tuple[bool, bool, bool, int]:
            rank = (self.sources.rank(file.filename) or 0) if file.is_wheel else 0
            return (
                bool(allowed and file.sha256 and f"sha256:{file.sha256}" not in allowed),
                file.yanked,
                not file.is_wheel,
                rank,
            )

        best: dict[Version | None, PackageFile] = {}
        for file in sorted(files, key=preference):
            best.setdefault(_version(file.version), file)
        best.pop(None, None)
        return best

    def find(self, name: str, version: str) -> PackageFile | None:
        return next(
            (file for file in self.files(name) if _version(file.version) == _version(version)), None
        )


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None

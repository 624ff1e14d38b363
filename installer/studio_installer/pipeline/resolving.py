"""One resolution for one torch build, in the light of what the venv already holds."""

import re
from collections.abc import Mapping
from typing import Any

from studio_installer.index import Index
from studio_installer.index.catalog import Catalog, CatalogLimits
from studio_installer.model.errors import ConflictError, NetworkError, UnresolvableError
from studio_installer.model.installed import Inventory
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.names import normalize
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import Requirement, Wanted
from studio_installer.model.torch import TorchCandidate
from studio_installer.model.urls import local_path
from studio_installer.model.versions import same_version
from studio_installer.pipeline import findings
from studio_installer.pipeline.at_hand import at_hand
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.situation import Situation
from studio_installer.util.tasks import in_parallel
from studio_installer.uv.resolver import Resolver


def _unreachable(need: Requirement, resolver: Resolver) -> str | None:
    try:
        resolver.locate(need)
    except (NetworkError, ConflictError) as error:
        if not need.optional:
            raise
        lines = error.message.splitlines()
        return " ".join(line.strip() for line in dict.fromkeys((lines[0], lines[-1])))[:400]
    return None


class Resolving:
    def __init__(
        self,
        situation: Situation,
        sources: Index,
        pip_constraints: tuple[Requirement, ...],
        offer: TorchCandidate | None,
        inventory: Inventory,
        last: Plan | None,
    ) -> None:
        self._now, self._sources, self._offer, self._inventory = (
            situation,
            sources,
            offer,
            inventory,
        )
        self._pip_constraints = tuple(need for need in pip_constraints if need.name != "torch")
        self._last = last
        self._upgrade = situation.run.options.upgrade
        earlier = [
            *(situation.state.resolution.packages if situation.state else ()),
            *(situation.earlier.packages if situation.earlier else ()),
        ]
        same_python = (
            situation.earlier is not None and situation.earlier.python == situation.host.python
        )
        self._known = {
            p.name: p for p in (*(earlier if same_python else ()), *(last.packages if last else ()))
        }

    def plan(self, wanted: Wanted, observed: dict[str, Any], broken: Mapping[str, str]) -> Plan:
        """`broken` are packages that failed in verification, with the reason."""
        now, build = self._now, self._offer and self._offer.build
        same_build = (
            self._last is not None
            and self._last.build is not None
            and build is not None
            and self._last.build.version == build.version
        )
        given_up = dict(self._last.given_up) if self._last and (same_build or build is None) else {}
        unwanted = set(self._last.unwanted if self._last else ())
        # A companion that someone else installed gets one more chance, from torch's own source.
        distrusted = {
            name
            for name in broken
            if name in now.tables.companions
            and name not in unwanted
            and not self._was_fetched(name)
        }
        given_up |= {name: reason for name, reason in broken.items() if name not in distrusted}
        unwanted |= broken.keys()
        extra = findings.needs_of_the_venv(now, self._inventory, wanted, self._last)
        asked = wanted._replace(
            requirements=(*self._torch(), *wanted.requirements, *extra),
            constraints=wanted.constraints + self._pip_constraints,
        )
        asked, lost = self._without_lost_files(asked)
        catalog = self._catalog(asked, unwanted)
        resolver = Resolver(
            catalog, now.tables, now.python.base, now.run, foreign=now.run.options.host is not None
        )
        given_up |= self._without_a_source(asked.without(given_up), catalog, resolver)
        packages = self._resolve(asked, given_up, catalog, resolver)
        self._report_outages()
        for package in packages:
            file = catalog.find(package.name, package.version) if package.is_listed else None
            if file and file.yanked:
                now.run.events.warning(
                    f"{file.name}=={file.version} was withdrawn (yanked) by its publisher."
                )
        unwanted |= given_up.keys() & now.tables.companions
        unwanted -= {package.name for package in packages if package.name not in broken}
        settled = in_parallel(self._settled, packages, now.run.cancel)
        settled = [lost.get(package.name, package) for package in settled]
        return Plan(build, wanted, tuple(settled), given_up, observed, frozenset(unwanted))

    def _without_lost_files(self, asked: Wanted) -> tuple[Wanted, dict[str, LockedPackage]]:
        """A wheel or folder that was deleted after its install is stood in for by what it gave."""
        by_key = {p.asked_as: p for p in self._known.values() if p.name in self._inventory.dists}
        lost = {
            need: by_key[need.key]
            for need in asked.direct
            if need.key in by_key and (path := local_path(need.url or "")) and not path.exists()
        }

        def replaced(need: Requirement) -> Requirement:
            package = lost.get(need)
            return (
                need._replace(
                    name=package.name, specifier=f"=={package.version}", url=None, editable=False
                )
                if package
                else need
            )

        asked = asked._replace(
            requirements=tuple(map(replaced, asked.requirements)),
            no_deps=tuple(map(replaced, asked.no_deps)),
        )
        return asked, {package.name: package for package in lost.values()}

    def _was_fetched(self, name: str) -> bool:
        return name in self._known and name not in self._now.inventory.dists

    def _torch(self) -> list[Requirement]:
        if self._offer is None:
            return []
        build = self._offer.build
        return [
            Requirement(
                "torch", "the build chosen for this machine", f"=={build.version}", build.extras
            )
        ]

    def _catalog(self, asked: Wanted, unwanted: set[str]) -> Catalog:
        required = {need.name for need in asked.direct if not need.optional}
        limits = CatalogLimits(
            requested=frozenset(need.name for need in asked.direct),
            # An extra is not worth hours of compiling, least of all without a compiler.
            wheels_only=frozenset(need.name for need in asked.direct if need.optional) - required,
            unbound=frozenset(
                need.name for need in asked.constraints + asked.overrides if need.rule
            ),
            hashes={need.name: need.hashes for need in asked.direct if need.hashes},
        )
        now, build = self._now, self._offer and self._offer.build
        files = at_hand(now, self._inventory, self._known, build, self._sources)
        trusted = [file for file in files if file.name not in unwanted]
        return Catalog(self._sources, now.tables, self._offer, trusted, limits)

    def _without_a_source(
        self, asked: Wanted, catalog: Catalog, resolver: Resolver
    ) -> dict[str, str]:
        """Also lists all direct requirements at once, which uv would do one level at a time."""
        needs = [*asked.direct, *(need for need in asked.overrides if need.url)]
        reasons = in_parallel(
            lambda need: _unreachable(need, resolver) if need.url else self._absent(need, catalog),
            needs,
            self._now.run.cancel,
        )
        return {need.key: reason for need, reason in zip(needs, reasons, strict=True) if reason}

    def _absent(self, need: Requirement, catalog: Catalog) -> str | None:
        """Why an optional package cannot be had. A source's outage is no such reason."""
        host, down = self._now.host, self._sources.outages
        if catalog.files(need.name) or not need.optional:
            return None
        if self._offer and need.name in self._now.tables.companions:
            outages = [down[s].message for s in catalog.missing.get(need.name, ()) if s in down]
            return " ".join([f"No source has one for torch {self._offer.build.version}.", *outages])
        if down.keys() & set(self._sources.sources):
            return None
        return f"No source has a wheel of it for Python {host.python_release} on {host.platform}."

    def _resolve(
        self, asked: Wanted, given_up: dict[str, str], catalog: Catalog, resolver: Resolver
    ) -> tuple[LockedPackage, ...]:
        now = self._now
        preferred = (
            {}
            if self._upgrade
            else {**{n: d.version for n, d in now.inventory.dists.items()}, **now.saved.versions}
        )
        preferred = {
            name: version
            for name, version in preferred.items()
            if re.fullmatch(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*(\+[a-z0-9.]+)?", version)
        }
        while True:
            current = asked.without(given_up)
            try:
                packages = resolver.resolve(
                    self._with_devices(current), [skip.name for skip in current.skips], preferred
                )
            except UnresolvableError as error:
                named = error.packages
                optional = [
                    n
                    for n in (*current.direct, *current.constraints, *current.overrides)
                    if n.optional and n.name in named and n.key not in given_up
                ]
                if not optional:
                    raise
                given_up[optional[0].key] = " ".join(error.detail.split())[:400]
                continue
            swapped = [
                need
                for name, need in current.swaps.items()
                if need not in asked.requirements and self._is_needed(name, packages, catalog)
            ]
            if not swapped:
                return packages
            asked = asked._replace(requirements=asked.requirements + tuple(swapped))

    def _with_devices(self, wanted: Wanted) -> Wanted:
        """Where torch is split by architecture, so are its companions."""
        extras = self._offer.build.extras if self._offer else ()
        split = [
            need._replace(extras=need.extras + extras)
            if need.name in self._now.tables.companions
            else need
            for need in wanted.requirements
        ]
        return wanted._replace(requirements=tuple(split))

    def _is_needed(self, name: str, packages: tuple[LockedPackage, ...], catalog: Catalog) -> bool:
        def needs_it(package: LockedPackage) -> bool:
            file = (
                catalog.find(package.name, package.version)
                if package.kind in ("wheel", "adopted")
                else None
            )
            metadata = self._sources.metadata(file) if file else b""
            return any(
                normalize(r.name) == name
                for r in dependencies_of(package.name, metadata, self._now.host)
            )

        return any(in_parallel(needs_it, packages, self._now.run.cancel))

    def _report_outages(self) -> None:
        configured = self._sources.sources
        remote = [source for source in configured if source.remote]
        if self._upgrade and remote and all(source in self._sources.outages for source in remote):
            raise self._sources.outages[remote[0]]
        for source, error in self._sources.outages.items():
            if source in configured or self._upgrade:
                self._now.run.events.warning(f"{error.message} Going on without {source}.")

    def _settled(self, package: LockedPackage) -> LockedPackage:
        """What stays installed keeps its entry; a new local file gets its hash."""
        known, dist = self._known.get(package.name), self._inventory.dists.get(package.name)
        same = known is not None and same_version(known.version or "0", package.version or "0")
        if (
            known
            and same
            and package.kind in ("wheel", "sdist", "adopted")
            and (
                package.kind == "adopted"
                or (known.kind in ("wheel", "sdist") and not self._upgrade and dist is not None)
            )
        ):
            return known._replace(needed_by=package.needed_by, asked_as=package.asked_as)
        if package.filename and package.sha256 is None:
            if self._sources.is_here(package.as_file()):
                file = self._sources.fetch(package.as_file())[1]
                return package._replace(sha256=file.sha256, size=file.size)
            if (
                dist is not None
                and same_version(dist.version, package.version)
                and not self._inventory.damaged.get(package.name)
            ):
                return (
                    known
                    if known and same
                    else LockedPackage(
                        package.name, package.version, "adopted", needed_by=package.needed_by
                    )
                )
        if package.kind in ("vcs", "directory") and known and not package.version:
            return package._replace(
                version=known.version
                if (known.url, known.commit) == (package.url, package.commit)
                else ""
            )
        return package

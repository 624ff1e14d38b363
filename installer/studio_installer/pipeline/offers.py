"""The torch wheels that really exist, best first. The tables rank; an index confirms."""

from collections.abc import Iterable, Iterator

from studio_installer.index import Index
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import InstallError, NetworkError, NoTorchError
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build, Selection, TorchCandidate
from studio_installer.model.versions import local_label, release_numbers
from studio_installer.policy.selection import confirm, default_variant, ranked
from studio_installer.util.tasks import in_parallel


def _as_configured(offers: list[TorchCandidate]) -> list[TorchCandidate]:
    return [offer._replace(build=offer.build._replace(provenance="configured")) for offer in offers]


class TorchOffers:
    def __init__(
        self,
        sources: Index,
        selection: Selection,
        tables: Tables,
        only: PackageFile | None = None,
    ) -> None:
        """`only` is a wheel that the user named for torch."""
        self._sources, self._selection, self._tables = sources, selection, tables
        self._only = only
        self._asked: list[Source] = []
        self._unusable: set[str] = set()

    def __iter__(self) -> Iterator[TorchCandidate]:
        if self._only:
            yield from _as_configured(self._judged([self._only], unlabelled=True))
            return
        if sole := self._sources.settings.sole_torch_index:
            yield from self._judged(self._list(sole), unlabelled=True)
            return
        configured = self._sources.sources
        listed = in_parallel(self._list, configured, None)
        files = [file for part in listed for file in part]
        own = _as_configured(self._judged([file for file in files if local_label(file.version)]))
        yield from own
        found = {offer.build.version for offer in own}
        for offer in self._from_vendors():
            if offer.build.version not in found:
                found.add(offer.build.version)
                yield offer
        if not found:
            yield from self._unlabelled([file for file in files if not local_label(file.version)])

    def _list(self, source: Source | None) -> list[PackageFile]:
        if source is None:
            return []
        self._asked.append(source)
        return [
            file
            for file in self._sources.files(source, "torch")
            if file.is_wheel and not file.yanked
        ]

    def _from_vendors(self) -> Iterator[TorchCandidate]:
        """An index is asked only once nothing in hand beats what the tables expect of it."""
        expected: dict[str, Build] = {}
        for build in self._selection.builds:
            if build.index_path:
                expected.setdefault(build.index_path, build)
        expected = {
            i: build for i, build in expected.items() if self._sources.profile_mirror(i)
        } or expected
        waiting: list[TorchCandidate] = []
        for index, best in expected.items():
            while (
                waiting
                and self._ranked([waiting[0], TorchCandidate(best, None)])[0].file is not None
            ):
                yield waiting.pop(0)
            source = self._sources.vendor(index)
            offers = self._judged(self._list(source), best.variant)
            waiting = self._ranked(
                [*waiting, *(o._replace(build=o.build._replace(index_path=index)) for o in offers)]
            )
            if source in self._sources.outages:
                # Going on would settle for an older torch because a server had a bad minute.
                break
        yield from waiting

    def _unlabelled(self, files: list[PackageFile]) -> list[TorchCandidate]:
        offers = _as_configured(self._judged(files, unlabelled=True))
        usual = not any(build.index_path for build in self._selection.builds)
        warning = None
        if not usual:
            down = [
                self._sources.outages[s].message for s in self._asked if s in self._sources.outages
            ]
            why = down[-1] if down else "No vendor index offers a build."
            warning = f"{why} The package index's own torch stands in"
        return [
            offer._replace(
                warning=warning
                and warning + ", though it is a large GPU build" * offer.build.stands_in + "."
            )
            for offer in offers
        ]

    def _judged(
        self, files: Iterable[PackageFile], home: str | None = None, *, unlabelled: bool = False
    ) -> list[TorchCandidate]:
        """`home` is the variant whose index listed them; older wheels there carry no label."""
        host, selection = self._sources.host, self._selection
        best: dict[str, TorchCandidate] = {}
        for file in sorted(files, key=lambda file: self._sources.rank(file.filename) or 0):
            variant, build = local_label(file.version) or home, None
            if variant is None and unlabelled:
                default = default_variant(file.version, host, self._tables, selection.backend)
                variant = default.name if default else None
                no_gpu = all(gpu.integrated or not gpu.arch for gpu in host.gpus)
                if (
                    selection.backend == "cpu"
                    and no_gpu
                    and (default is None or default.backend != "cpu")
                    and selection.constraints.admits(file.version)
                ):
                    build = Build(
                        "cpu",
                        variant or "cpu",
                        file.version,
                        on_default_index=True,
                        stands_in=default is not None,
                    )
            if variant is not None and build is None:
                build = confirm(file.version, variant, host, selection, self._tables)
            if build is None:
                self._unusable.add(file.version)
            else:
                best.setdefault(
                    file.version,
                    TorchCandidate(build._replace(source=without_credentials(file.source)), file),
                )
        offers = self._ranked(best.values())
        final = [
            offer
            for offer in offers
            if offer.build.version.partition("+")[0].replace(".", "").isdecimal()
        ]
        return final + [offer for offer in offers if offer not in final]

    def _ranked(self, offers: Iterable[TorchCandidate]) -> list[TorchCandidate]:
        listed = list(offers)
        order = ranked(
            [offer.build for offer in listed],
            self._sources.host,
            self._selection.constraints,
            self._tables,
        )
        return sorted(listed, key=lambda offer: order.index(offer.build))

    def failure(self) -> InstallError:
        """Why there was no offer."""
        sources, title = self._sources, self._tables.backend_named(self._selection.backend).title
        errors = [
            sources.outages.get(source) or sources.refusal(source, "torch")
            for source in self._asked
        ]
        if any(errors):
            error = next(filter(None, reversed(errors)))
            more = " A mirror of the torch indexes can be named with --torch-index-url."
            return NetworkError(
                f"No {title} build of torch could be fetched. {error.message}", error.fix + more
            )
        seen = sorted(self._unusable, key=release_numbers)[-4:]
        places = ", ".join(dict.fromkeys(map(str, self._asked))) or "no source"
        message = (
            f"No usable {title} build of torch{self._selection.constraints.limits} for Python "
            f"{sources.host.python_release} is in: {places}."
            + (f" There is only {', '.join(seen)}." if seen else "")
        )
        wanted = self._selection.builds[0].version if self._selection.builds else "a build"
        fix = f"Supply torch {wanted} through --torch-index-url or --find-links"
        if sources.offline and any(source.remote for source in self._asked):
            return NetworkError(
                f"{message} (Offline, an index has only what is cached.)", f"{fix}, or go online."
            )
        return NoTorchError(
            message, fix + ("." if self._selection.backend == "cpu" else ", or pass --backend cpu.")
        )

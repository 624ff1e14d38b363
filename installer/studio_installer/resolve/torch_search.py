"""Finds the torch wheels that exist, best first. The tables rank them; an index confirms them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from studio_installer.index import Index
from studio_installer.model.errors import InstallError, NetworkError, NoTorchError
from studio_installer.model.packages import PackageFile, Source
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Selection, TorchBuild, TorchCandidate
from studio_installer.model.versions import local_label, version_order
from studio_installer.tables.lookups import backend_of_label
from studio_installer.torch.candidates import best_first, judge_wheel
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

# A version that ranks above every real one, as a nightly index may have any version.
_ABOVE_ALL_VERSIONS = "999"


class TorchSearch:
    """Searches the sources for torch. A source is queried only when earlier ones are exhausted."""

    def __init__(self, index: Index, selection: Selection, tables: Tables, run: Run) -> None:
        self._index = index
        self._selection = selection
        self._tables = tables
        self._run = run
        self._queried: list[Source] = []
        self._unusable: set[str] = set()

    def candidates(self, named_wheel: PackageFile | None = None) -> Iterator[TorchCandidate]:
        """Yields the usable torch builds, best first.

        Labelled wheels in the user's sources come first, and then those on the vendors' indexes.
        Unlabelled wheels are yielded only if there are no others.
        """
        if named_wheel is not None:
            yield from _as_configured(self._usable_candidates([named_wheel]))
            return
        if sole := self._index.settings.sole_torch_index:
            yield from self._usable_candidates(self._wheels(sole))
            return
        listings = in_parallel(self._wheels, self._index.sources, self._run.cancel)
        files = list(chain.from_iterable(listings))
        labelled = [file for file in files if local_label(file.version)]
        configured = _as_configured(self._usable_candidates(labelled))
        if configured:
            configured[-1] = configured[-1]._replace(ends_tier=True)
        seen = set()
        for candidate in chain(configured, self._from_vendors()):
            if candidate.build.version not in seen:
                seen.add(candidate.build.version)
                yield candidate
        if not seen:
            yield from self._fallbacks(file for file in files if not local_label(file.version))

    def failure(self) -> InstallError:
        """Returns the error that explains why no candidate was found."""
        index, selection = self._index, self._selection
        title = self._tables.backend_named(selection.backend).title
        for source in reversed(self._queried):
            if error := index.outages.get(source) or index.refusal(source, "torch"):
                return NetworkError(
                    f"No {title} build of torch could be fetched. {error.message}",
                    f"{self._mirror_hint()} {error.fix}",
                )
        places = ", ".join(dict.fromkeys(map(str, self._queried))) or "no source"
        message = (
            f"No usable {title} build of torch{selection.constraints.limits} for Python "
            f"{index.host.python_release} is in: {places}."
        )
        if self._unusable:
            newest = sorted(self._unusable, key=version_order)[-4:]
            message += f" There is only {', '.join(newest)}."
        message = " ".join([message + selection.constraints.who_asks, *index.explanations("torch")])
        if selection.constraints.hashes:
            message += " The wheel must also match one of the hashes in your requirements."
        wanted = selection.builds[0].version if selection.builds else "a build"
        fix = f"Supply torch {wanted} through --torch-index-url or --find-links"
        if self._mirror_ends_in_variant():
            fix = f"{self._mirror_hint()} {fix}"
        if index.offline and any(source.remote for source in self._queried):
            message += " (Offline, an index has only what is cached.)"
            return NetworkError(message, f"{fix}, or go online.")
        if selection.backend != "cpu":
            fix += ", or pass --backend cpu"
        return NoTorchError(message, f"{fix}.")

    def _mirror_ends_in_variant(self) -> bool:
        last_part = (self._index.settings.torch_mirror or "").rpartition("/")[2]
        return last_part == "cpu" or backend_of_label(last_part, self._tables) is not None

    def _mirror_hint(self) -> str:
        """Explains how to use --torch-index-url, as many servers answer 403 for a wrong path."""
        mirror = self._index.settings.torch_mirror
        if mirror in (None, "none"):
            return "A mirror of the torch indexes can be named with --torch-index-url."
        usage = "--torch-index-url names the folder that contains cpu/, cu130/ and so on"
        parent = (mirror or "").rpartition("/")[0]
        return f"{usage}: try {parent}." if self._mirror_ends_in_variant() else f"{usage}."

    def _wheels(self, source: Source | None) -> list[PackageFile]:
        if source is None:
            return []
        self._queried.append(source)
        files = self._index.files(source, "torch")
        wheels = (file for file in files if file.is_wheel and not file.yanked)
        return [file for file in wheels if not self._selection.constraints.rules_out(file)]

    def _from_vendors(self) -> Iterator[TorchCandidate]:
        """Yields the builds on the vendors' indexes, best first.

        An index is queried only when no build found so far beats the best that the tables expect
        there.
        """
        pending: list[TorchCandidate] = []
        for index_path, expected in self._expected_of_each_index().items():
            while pending and self._outranks(pending[0], expected):
                yield pending.pop(0)
            source = self._index.vendor(index_path)
            for found in self._usable_candidates(self._wheels(source), home=expected.variant):
                pending.append(found._replace(build=found.build._replace(index_path=index_path)))
            pending = self._sorted(pending)
            if source in self._index.outages:
                # Continuing would choose an older torch only because a server is briefly down.
                break
        yield from pending

    def _expected_of_each_index(self) -> dict[str, TorchBuild]:
        """Returns the best build that the tables expect in each vendor index, best first."""
        expected: dict[str, TorchBuild] = {}
        for build in self._selection.builds:
            if build.index_path:
                expected.setdefault(build.index_path, build)
        mirrored = {
            path: build for path, build in expected.items() if self._index.profile_mirror(path)
        }
        return mirrored or self._nightlies(expected) | expected

    def _nightlies(self, expected: Mapping[str, TorchBuild]) -> dict[str, TorchBuild]:
        """Returns the nightly index for each of these indexes, if nightlies are requested."""
        if not self._selection.constraints.nightly:
            return {}
        nightlies = {}
        for index_path, build in expected.items():
            root, _, path = index_path.partition("/")
            for row in self._tables.index_roots:
                if row.name == root and row.nightly_path:
                    nightly_index = f"{root}/{row.nightly_path}/{path}"
                    nightlies[nightly_index] = build._replace(version=_ABOVE_ALL_VERSIONS)
        return nightlies

    def _fallbacks(self, unlabelled: Iterable[PackageFile]) -> Iterator[TorchCandidate]:
        """Yields the package index's unlabelled wheels, and warns if a vendor's was expected."""
        outages = [self._index.outages[s] for s in self._queried if s in self._index.outages]
        why = outages[-1].message if outages else "No vendor index offers a build."
        for candidate in self._cooldown_last(_as_configured(self._usable_candidates(unlabelled))):
            if self._expected_of_each_index():
                size = ", though it is a large GPU build" if candidate.build.stands_in else ""
                warning = f"{why} The package index's own torch is used instead{size}."
                if self._mirror_ends_in_variant():
                    warning += f" {self._mirror_hint()}"
                candidate = candidate._replace(warning=warning)
            yield candidate

    def _cooldown_last(self, candidates: list[TorchCandidate]) -> list[TorchCandidate]:
        """Moves the releases that are within their cooldown to the end."""
        return sorted(
            candidates, key=lambda each: bool(each.file and self._index.ages.is_young(each.file))
        )

    def _usable_candidates(
        self, files: Iterable[PackageFile], home: str | None = None
    ) -> list[TorchCandidate]:
        """Returns the usable versions among these files, each with its best wheel."""
        usable: dict[str, TorchCandidate] = {}
        for file in sorted(files, key=lambda file: self._index.rank(file.filename) or 0):
            build = judge_wheel(file, self._index.host, self._selection, self._tables, home=home)
            if build is None:
                self._unusable.add(file.version)
            else:
                usable.setdefault(file.version, TorchCandidate(build, file))
        return self._sorted(usable.values())

    def _outranks(self, candidate: TorchCandidate, expected: TorchBuild) -> bool:
        if candidate.build == expected:
            return True
        best, _ = self._sorted([candidate, TorchCandidate(expected)])
        return best == candidate

    def _sorted(self, candidates: Iterable[TorchCandidate]) -> list[TorchCandidate]:
        return best_first(candidates, self._index.host, self._selection, self._tables)


def _as_configured(candidates: Iterable[TorchCandidate]) -> list[TorchCandidate]:
    return [
        item._replace(build=item.build._replace(provenance="configured")) for item in candidates
    ]

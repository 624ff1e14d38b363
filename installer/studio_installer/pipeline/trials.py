"""Carries out the resolutions that the choice of torch asks for."""

from collections.abc import Iterable, Sequence

from studio_installer.index import OpenCatalog
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.markers import assumed_full_python
from studio_installer.model.metadata import write_metadata
from studio_installer.model.packages import INSTALLED, LockedPackage, PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.torch import Build, TorchCandidate
from studio_installer.model.urls import filename_of
from studio_installer.model.versions import is_prerelease, public_version, satisfies, version_order
from studio_installer.pipeline.resolve import BuildResolution, Setting, as_constraints, at_hand
from studio_installer.policy.candidates import with_wheels_metadata
from studio_installer.policy.choice import OpenOutcome, Outcome, Shortfall, Versions, choose
from studio_installer.policy.drafting import draft_plan
from studio_installer.policy.resolution import common_requirements, preferred_versions
from studio_installer.policy.wishes import shortfall_of, specifiers_by_name, wishes_of
from studio_installer.uv.stubs import write_stub

_BLAMED_SHOWN = 3


def choose_and_resolve(candidates: Iterable[TorchCandidate], setting: Setting) -> Plan:
    """Returns the plan for the best of these builds."""
    trials = _Trials(setting)
    outcome, passed_over = choose(candidates, trials)
    if outcome.candidate.warning:
        setting.run.events.warning(outcome.candidate.warning)
    return trials.settle(outcome)._replace(passed_over=passed_over)


class _Trials:
    """The `Trials` of `policy.choice`, with uv and the index."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self._goal = setting, setting.goal
        self._installed = at_hand(setting)
        self._wishes = wishes_of(self._goal, preferred_versions(self._goal, setting.found))
        self._predicted: dict[Build, BuildResolution] = {}
        self._exact: dict[Build, BuildResolution] = {}

    def outcome_for(
        self, candidate: TorchCandidate, floors: Versions
    ) -> Outcome | UnresolvableError:
        resolution = self._with_metadata(candidate)
        self._setting.run.events.log(
            f"resolving for torch {candidate.build.version} {dict(floors)}"
        )
        try:
            plan = resolution.solve(floors)
        except UnresolvableError as error:
            return error
        compiled = {package.name for package in plan.packages if package.kind == "sdist"}
        shortfall = shortfall_of(self._wishes, plan, plan.versions.keys(), compiled)
        return Outcome(candidate, self._named(plan.packages), shortfall, plan)

    def open_outcome(
        self, candidates: Sequence[TorchCandidate], floors: Versions
    ) -> OpenOutcome | None:
        run, tables = self._setting.run, self._goal.tables
        resolutions = [self._without_metadata(candidate) for candidate in candidates]
        torches = [
            self._torch_stub(each.draft.build.version) for each in resolutions if each.draft.build
        ]
        catalog = OpenCatalog([each.catalog for each in resolutions], torches, tables)
        requirements, excluded = common_requirements(
            [each.requirements for each in resolutions], [each.draft for each in resolutions]
        )
        run.events.log(f"resolving for any of {len(candidates)} builds {dict(floors)}")
        first = resolutions[0]
        try:
            packages = first.resolver(catalog).resolve(
                requirements.plus(as_constraints(floors)), excluded, first.preferred
            )
        except UnresolvableError as error:
            if not error.is_build:
                return None
            # That says nothing of the other builds.
            return OpenOutcome(max((file.version for file in torches), key=version_order), {})
        torch = next(package.version for package in packages if package.name == "torch")
        return OpenOutcome(torch, self._named(packages))

    def least_shortfall(self, candidate: TorchCandidate) -> Shortfall:
        resolution, wishes = self._without_metadata(candidate), self._wishes
        binding = resolution.requirements.only(lambda item: not item.optional or not item.rule)
        specifiers = specifiers_by_name(binding.all)

        def usable(name: str) -> list[PackageFile]:
            files = [] if name in resolution.draft.skipped else resolution.catalog.files(name)
            return [file for file in files if satisfies(file.version, specifiers.get(name, ""))]

        present = {name for name in wishes.groups | wishes.optional if usable(name)}
        compiled = {name for name in wishes.prebuilt if not any(f.is_wheel for f in usable(name))}
        return shortfall_of(
            wishes, resolution.draft, present, compiled - resolution.draft.skipped.keys()
        )

    def may_lag(self, outcome: Outcome) -> bool:
        index, goal = self._setting.sources, self._goal
        specifiers = specifiers_by_name(goal.inputs.requirements.all)
        python = assumed_full_python(goal.host) if goal.config.options.host else goal.python.version

        def is_newer(file: PackageFile) -> bool:
            return (
                version_order(file.version) > version_order(outcome.named[file.name])
                and not (file.yanked or is_prerelease(file.version))
                and satisfies(file.version, specifiers.get(file.name, ""))
                and satisfies(python, file.requires_python or "")
            )

        listed = (
            file
            for name in outcome.named
            for source in index.sources
            for file in index.files(source, name)
        )
        return not self._wishes.prebuilt.isdisjoint(outcome.named) or any(map(is_newer, listed))

    def floors_from(self, outcome: Outcome, best: OpenOutcome) -> Versions:
        # An extension may go back, to the newest release that is prebuilt.
        compiled = {
            p.name for p in outcome.plan.packages if p.kind == "sdist"
        } & self._wishes.prebuilt
        floors = {}
        for name, version in outcome.named.items():
            newest = best.named.get(name, version)
            floors[name] = newest if name in compiled else max(version, newest, key=version_order)
        return floors

    def blame(self, error: UnresolvableError) -> str:
        lines = [
            item
            for item in self._goal.inputs.requirements.all
            if item.name in error.packages - {"torch"}
        ]
        blamed = dict.fromkeys(
            f"{filename_of(item.url) if item.url else item.line} ({item.origin})" for item in lines
        )
        names = list(blamed or sorted(error.packages - {"torch"}))
        return " and ".join(names[:_BLAMED_SHOWN]) or "the requirements"

    def settle(self, outcome: Outcome) -> Plan:
        return self._with_metadata(outcome.candidate).settle(outcome.plan)

    def _named(self, packages: Iterable[LockedPackage]) -> dict[str, str]:
        return {p.name: public_version(p.version) for p in packages if p.name in self._wishes.named}

    def _without_metadata(self, candidate: TorchCandidate) -> BuildResolution:
        """Drafts for a build without reading its wheel, which takes several requests."""
        if candidate.build not in self._predicted:
            self._predicted[candidate.build] = self._drafted(candidate.build, candidate)
        return self._predicted[candidate.build]

    def _with_metadata(self, candidate: TorchCandidate) -> BuildResolution:
        build = candidate.build
        if build not in self._exact:
            if candidate.file is not None and build.requires is None:
                build = with_wheels_metadata(
                    build, self._setting.sources.metadata(candidate.file), self._goal
                )
            self._exact[candidate.build] = self._drafted(build, candidate)
        return self._exact[candidate.build]

    def _drafted(self, build: Build, candidate: TorchCandidate) -> BuildResolution:
        kept = self._goal.kept_torch
        facts = kept.facts if kept and kept.build.version == build.version else {}
        draft = draft_plan(self._goal, build, facts)._replace(torch_file=candidate.file)
        return BuildResolution(draft, self._setting, self._installed)

    def _torch_stub(self, version: str) -> PackageFile:
        metadata = write_metadata("torch", version, (), (), None)
        path = write_stub("torch", version, metadata, self._setting.run.new_folder())
        return PackageFile("torch", version, path.name, path.as_uri(), INSTALLED)

"""Runs the trial resolutions that `torch_choice` needs to choose a torch build."""

from collections.abc import Iterable, Sequence, Set
from itertools import tee

from studio_installer.index import OpenCatalog
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.metadata import write_metadata
from studio_installer.model.packages import INSTALLED, LockedPackage, PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import specifiers_by_name
from studio_installer.model.torch import TorchBuild, TorchCandidate
from studio_installer.model.urls import filename_of
from studio_installer.model.versions import is_prerelease, public_version, satisfies, version_order
from studio_installer.pythons.limits import full_python
from studio_installer.resolve.inputs import common_requirements, preferred_versions
from studio_installer.resolve.one_build import BuildResolution, ResolveContext, reusable_packages
from studio_installer.resolve.preferences import missing_packages, preferences_of
from studio_installer.resolve.resolver import ResolveTask
from studio_installer.resolve.torch_choice import (
    MissingPackages,
    OpenOutcome,
    Outcome,
    Versions,
    choose,
)
from studio_installer.torch.candidates import with_wheels_metadata
from studio_installer.torch.drafting import draft_plan
from studio_installer.util.tasks import in_parallel
from studio_installer.uv.stubs import write_stub

_BLAMED_SHOWN = 3


def choose_and_resolve(candidates: Iterable[TorchCandidate], context: ResolveContext) -> Plan:
    """Chooses the best of the candidate builds, and returns its resolved plan.

    If none resolves, it tries again with the releases that were withheld, such as very new ones.
    """
    candidates, again = tee(candidates)
    trials = _Trials(context, is_last_try=False)
    try:
        outcome, passed_over = choose(candidates, trials)
    except UnresolvableError:
        if not trials.has_withheld_releases:
            raise
        trials = _Trials(context, is_last_try=True)
        outcome, passed_over = choose(again, trials)
    if outcome.candidate.warning:
        context.run.events.warning("torch", outcome.candidate.warning)
    return trials.finalize(outcome)._replace(passed_over=passed_over)


class _Trials:
    """Implements the `Trials` protocol of `resolve.torch_choice` with uv and the index."""

    def __init__(self, context: ResolveContext, *, is_last_try: bool) -> None:
        self._is_last_try = is_last_try
        self.has_withheld_releases = False
        self._context, self._goal = context, context.goal
        self._installed = reusable_packages(context)
        self._preferences = preferences_of(
            self._goal, preferred_versions(self._goal, context.current)
        )
        self._specifiers = specifiers_by_name(self._goal.inputs.requirements.all)
        self._predicted: dict[TorchBuild, BuildResolution] = {}
        self._exact: dict[TorchBuild, BuildResolution] = {}
        self._newest: dict[str, str] = {}

    def outcome_for(
        self, candidate: TorchCandidate, floors: Versions
    ) -> Outcome | UnresolvableError:
        resolution = self._with_metadata(candidate)
        self._context.run.events.log(
            f"resolving for torch {candidate.build.version} {dict(floors)}"
        )
        try:
            plan = resolution.solve(floors)
        except UnresolvableError as error:
            return error
        compiled = {package.name for package in plan.packages if package.kind == "sdist"}
        missing = missing_packages(self._preferences, plan, plan.versions.keys(), compiled)
        named = self._named(plan.packages)
        # Compiling a release that is newer than any prebuilt one gains nothing.
        capped = named.keys() & compiled & self._preferences.prebuilt & self._newest.keys()
        named |= {name: self._newest[name] for name in capped}
        return Outcome(candidate, named, missing, plan)

    def open_outcome(
        self, candidates: Sequence[TorchCandidate], floors: Versions
    ) -> OpenOutcome | None:
        run, tables = self._context.run, self._goal.tables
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
        task = ResolveTask(requirements, excluded, first.preferred, floors)
        try:
            packages = first.resolver(catalog).resolve(task)
        except UnresolvableError as error:
            if not error.is_build:
                return None
            # A failed source build does not rule out the other torch builds.
            newest_torch = max((file.version for file in torches), key=version_order)
            return OpenOutcome(newest_torch, floors or self.newest_listed() or {})
        torch = next(package.version for package in packages if package.name == "torch")
        named = self._named(packages)
        for name, version in named.items():
            self._newest[name] = max(version, self._newest.get(name, version), key=version_order)
        return OpenOutcome(torch, named)

    def fewest_missing(self, candidate: TorchCandidate) -> MissingPackages:
        preferences = self._preferences
        resolution = self._without_metadata(candidate)
        binding = resolution.requirements.only(lambda item: not item.optional or not item.rule)
        specifiers = specifiers_by_name(binding.all)

        def usable(name: str) -> list[PackageFile]:
            files = [] if name in resolution.draft.skipped else resolution.catalog.files(name)
            return [file for file in files if satisfies(file.version, specifiers.get(name, ""))]

        present = {name for name in preferences.groups | preferences.optional if usable(name)}
        compiled = {
            name for name in preferences.prebuilt if not any(f.is_wheel for f in usable(name))
        }
        return missing_packages(
            preferences, resolution.draft, present, compiled - resolution.draft.skipped.keys()
        )

    def newest_listed(self) -> Versions | None:
        named = sorted(self._preferences.named)
        if not self._preferences.prebuilt.isdisjoint(named):
            return None
        listed = in_parallel(self._releases, named, self._context.run.cancel)
        return {
            name: versions[-1] for name, versions in zip(named, listed, strict=True) if versions
        }

    def release_after(self, name: str, version: str) -> str | None:
        later = (
            each for each in self._releases(name) if version_order(each) > version_order(version)
        )
        return next(later, None)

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

    def finalize(self, outcome: Outcome) -> Plan:
        return self._with_metadata(outcome.candidate).finalize(outcome.plan)

    def _named(self, packages: Iterable[LockedPackage]) -> dict[str, str]:
        return {
            p.name: public_version(p.version) for p in packages if p.name in self._preferences.named
        }

    def _releases(self, name: str) -> list[str]:
        """Returns the releases that the user's specifiers and the Python allow, oldest first."""
        index, goal = self._context.sources, self._goal
        specifier = self._specifiers.get(name, "")
        python = full_python(goal)
        versions = {
            public_version(file.version)
            for file in index.ready_files(name)
            if not (file.yanked or is_prerelease(file.version))
            and satisfies(file.version, specifier)
            and satisfies(python, file.requires_python or "")
        }
        return sorted(versions, key=version_order)

    def _without_metadata(self, candidate: TorchCandidate) -> BuildResolution:
        """Returns a build's resolution without fetching its wheel's metadata, which is slow."""
        if candidate.build not in self._predicted:
            self._predicted[candidate.build] = self._drafted(candidate.build, candidate)
        return self._predicted[candidate.build]

    def _with_metadata(self, candidate: TorchCandidate) -> BuildResolution:
        build = candidate.build
        if build not in self._exact:
            if candidate.file is not None and build.requires is None:
                build = with_wheels_metadata(
                    build, self._context.sources.metadata(candidate.file), self._goal
                )
            self._exact[candidate.build] = self._drafted(build, candidate)
        return self._exact[candidate.build]

    def _drafted(self, build: TorchBuild, candidate: TorchCandidate) -> BuildResolution:
        kept = self._goal.kept_torch
        facts = kept.facts if kept and kept.build.version == build.version else {}
        draft = draft_plan(self._goal, build, facts)._replace(torch_file=candidate.file)
        return BuildResolution(draft, self._context, self._installed, may_admit=self._may_admit)

    def _may_admit(self, in_conflict: Set[str]) -> bool:
        """Whether withheld releases may be used to solve a conflict between these packages.

        If torch is part of the conflict, another torch is tried before a release that is a day old.
        """
        is_allowed = self._is_last_try or "torch" not in in_conflict
        self.has_withheld_releases |= not is_allowed
        return is_allowed

    def _torch_stub(self, version: str) -> PackageFile:
        metadata = write_metadata("torch", version, (), (), None)
        path = write_stub("torch", version, metadata, self._context.run.new_folder())
        return PackageFile("torch", version, path.name, path.as_uri(), INSTALLED)

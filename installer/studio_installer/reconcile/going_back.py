"""Resolves the entire stack as the index was on the day that one of its packages was published.

The holds of an old stack depend on each other: an old diffusers needs an old huggingface-hub, which
needs an old transformers. Holding back one package at a time cannot find such a set, but going back
to a date can.
"""

import datetime
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from studio_installer.model.earlier_releases import final_wheels
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import specifiers_by_name
from studio_installer.model.tables import Tables
from studio_installer.model.versions import (
    at_least,
    at_most,
    major_minor,
    same_version,
    satisfies,
    version_order,
)
from studio_installer.reconcile.holding import earlier_wheels
from studio_installer.reconcile.trials import Limits, Trial, Trials
from studio_installer.resolve.outdated_rules import overlooked_release
from studio_installer.verify.blame import requested_dependents

# Each time a package is part of a conflict, its cutoff date moves to the next of these offsets.
# After the last one, its cap is removed.
_GRACE_DAYS = (0, 120, 365)


class Publication(NamedTuple):
    """A release and its upload date, which is the date that the stack goes back to."""

    name: str
    version: str
    day: datetime.date
    is_newest: bool


def publication_behind(trial: Trial, trials: Trials) -> Publication | None:
    """Returns the oldest requested release involved in a failure, or None if none has a date."""
    assert trial.failure is not None
    plan = trial.plan
    requested = {item.name for item in plan.requirements.direct}
    requested |= {item.name for item in plan.requirements.limits if not item.rule}
    names = requested & {*trial.blamed, *trial.nearby, *trial.failure.step.needs}
    if not names:
        names = names.union(*(requested_dependents(name, plan) for name in trial.blamed))
    names -= {held.name for held in plan.held}
    publications = []
    for name, files in trials.releases(sorted(names & plan.versions.keys())).items():
        version = plan.versions[name]
        day = next((file.upload_day for file in files if same_version(file.version, version)), None)
        is_newest = all(
            version_order(f.version) <= version_order(version) for f in final_wheels(files)
        )
        if day is not None:
            publications.append(Publication(name, version, day, is_newest))
    # An old pin shows a stack's age better than a package that simply has no newer release.
    return min(publications, key=lambda each: (each.is_newest, each.day), default=None)


def release_as_of(day: datetime.date, wheels: Sequence[PackageFile]) -> str | None:
    """Returns the newest version that had been uploaded by `day`. `wheels` are newest first.

    If none had, it returns the newest release of the oldest minor series, as the nearest in time.
    """
    upload_days = {file.version: file.upload_day for file in wheels if file.upload_day}
    if not upload_days:
        return None
    for version, uploaded in upload_days.items():
        if uploaded <= day:
            return version
    oldest_series = major_minor(list(upload_days)[-1])
    return next(version for version in upload_days if major_minor(version) == oldest_series)


def plan_as_of(
    day: datetime.date, base: Plan, fixed: Set[str], trials: Trials, tables: Tables
) -> Plan | None:
    """Returns a plan with each package as it was on `day`, as far as the requirements allow.

    Returns None if no such plan resolves. The packages in `fixed` get no cap. Each round either
    caps a package that is new to the plan or loosens a cap permanently, so the loop ends.
    """
    caps = _Caps(day, base, fixed, trials, tables)
    floors = {
        name: at_least(base.versions[name]) for name in base.versions.keys() & tables.never_held
    }
    while True:
        plan = trials.plan_within(base, caps.limits | floors)
        if not isinstance(plan, Plan):
            if not caps.loosen(plan.packages):
                return None
        # Older releases may have dependencies that the newest ones lack, and those need caps too.
        elif not caps.extend_to(plan):
            return _without_laggards(plan, base, caps.limits | floors, trials)


class _Caps:
    """An upper bound (cap) for each package: its newest release on a given day."""

    def __init__(
        self, day: datetime.date, base: Plan, fixed: Set[str], trials: Trials, tables: Tables
    ) -> None:
        self._day, self._trials, self._tables = day, trials, tables
        exempt = {*fixed, *_only_for_torch(base, tables)}
        self._specifiers = _binding_specifiers(base, exempt, trials)
        self._seen = exempt
        self._conflicts: Counter[str] = Counter()
        self.limits: dict[str, str] = {}
        self.extend_to(base)

    def extend_to(self, plan: Plan) -> bool:
        """Caps the packages not seen before. Returns whether the plan exceeds one of those caps."""
        new = plan.versions.keys() - self._seen
        self._seen |= new
        self._update(name for name in new if not self._tables.moves_with_torch(name))
        return not all(satisfies(plan.versions[name], self.limits.get(name, "")) for name in new)

    def loosen(self, names: Set[str]) -> bool:
        """Moves the cutoff date of conflicting packages later. Returns False if none has a cap."""
        in_the_way = names & self.limits.keys()
        before = dict(self.limits)
        while in_the_way and self.limits == before:
            self._conflicts.update(in_the_way)
            self._update(in_the_way)
        return bool(in_the_way)

    def _update(self, names: Iterable[str]) -> None:
        for name, files in self._trials.releases(sorted(names)).items():
            self.limits.pop(name, None)
            if self._conflicts[name] < len(_GRACE_DAYS):
                grace = datetime.timedelta(days=_GRACE_DAYS[self._conflicts[name]])
                asked = self._specifiers.get(name, "")
                wheels = [file for file in final_wheels(files) if satisfies(file.version, asked)]
                if release := release_as_of(self._day + grace, wheels):
                    self.limits[name] = at_most(release)


def _without_laggards(plan: Plan, base: Plan, limits: Limits, trials: Trials) -> Plan:
    """Upgrades each package that resolved far below its cap, if its dependents allow that."""
    for name, files in trials.releases(sorted(plan.versions.keys() & limits.keys())).items():
        package = next((each for each in plan.packages if each.name == name), None)
        allowed = [file for file in files if satisfies(file.version, limits[name])]
        if package and (newer := overlooked_release(package, plan, allowed, trials.dependencies)):
            raised = {**limits, name: f"=={newer}"}
            if isinstance(better := trials.plan_within(base, raised), Plan):
                plan, limits = better, raised
    return plan


def _only_for_torch(plan: Plan, tables: Tables) -> set[str]:
    """Returns torch, and the packages that are here only because it needs them."""
    requested = {item.name for item in plan.requirements.direct}
    names = {name for name in plan.versions if name == "torch" or tables.is_runtime_package(name)}
    while True:
        more = {
            package.name
            for package in plan.packages
            if package.needed_by and names.issuperset(package.needed_by)
        }
        if more - requested <= names:
            return names
        names |= more - requested


def _binding_specifiers(plan: Plan, exempt: Set[str], trials: Trials) -> dict[str, str]:
    """Returns the specifier that each package must satisfy on any date.

    It comes from the requirements, and from the dependencies of packages that cannot go back.
    """
    requirements = list(plan.active_requirements.all)
    for name, files in trials.releases(sorted(plan.versions)).items():
        if name in exempt or not earlier_wheels(name, files, plan):
            requirements += trials.dependencies(name, plan.versions[name])
    overrides = specifiers_by_name(plan.active_requirements.overrides)
    return specifiers_by_name(requirements) | overrides

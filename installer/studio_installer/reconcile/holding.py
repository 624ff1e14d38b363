"""Which single package to hold back when a check fails, and at which earlier release."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import zip_longest

from studio_installer.model.earlier_releases import ladder, wheels_below
from studio_installer.model.evidence import Capability, Step, StepFailure
from studio_installer.model.goal import CurrentState
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Held, Plan
from studio_installer.model.requirements import specifiers_by_name
from studio_installer.model.tables import Tables
from studio_installer.model.versions import is_prerelease, satisfies, version_order
from studio_installer.reconcile.trials import Trial

# Addresses, times, process numbers, and the names of temporary files and of our scratch folders.
_VARYING = re.compile(r"0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|\btmp\w{8}\b|\d+")


def has_passed_before(step: Step, plan: Plan, current: CurrentState) -> bool:
    """Whether these very releases once passed a check here, so that none can be at fault."""
    state = current.saved.state
    if state is None or plan.versions != state.resolution.plan.versions:
        return False
    if step.kind == "run":
        return plan.verify_commands == state.resolution.plan.verify_commands
    if state.passed_checks is not None:
        return step.title in state.passed_checks
    # Releases that kept no list did not require names or commands to load.
    if step.capability:
        return bool(state.capabilities.get(step.capability, Capability(None)).works)
    return step.kind not in ("use", "command")


def is_of_optional(failure: StepFailure, plan: Plan) -> bool:
    """Whether a failed step is about a package that the request can do without."""
    asking = [item for item in plan.requirements.direct if item.name == failure.step.package]
    return bool(asking) and all(item.optional for item in asking)


def fixed_packages(
    failure: StepFailure, plan: Plan, user_installed: Set[str], tables: Tables
) -> frozenset[str]:
    """Returns the packages that must not be held back to mend a failure."""
    fixed = {"torch", *tables.companions, *tables.never_held, *user_installed}
    fixed |= {p.name for p in plan.packages if not p.is_listed or tables.is_runtime_package(p.name)}
    if is_of_optional(failure, plan):
        # An optional package is not worth an older release of one that is required.
        fixed |= {item.name for item in plan.requirements.direct if not item.optional}
    return frozenset(fixed)


def dependencies_in(plan: Plan, names: Iterable[str]) -> list[str]:
    """Returns the planned packages that some packages need directly."""
    dependents = set(names)
    return [p.name for p in plan.packages if not dependents.isdisjoint(p.needed_by)]


def earlier_wheels(name: str, files: Sequence[PackageFile], plan: Plan) -> list[PackageFile]:
    """Returns the wheels below the planned release that the requirements admit, newest first."""
    limits = specifiers_by_name(plan.active_requirements.all).get(name, "")
    wheels = wheels_below(plan.versions[name], files)
    return [file for file in wheels if satisfies(file.version, limits)]


def ladders_of(earlier: Mapping[str, Sequence[PackageFile]]) -> list[tuple[str, str]]:
    """Returns ever earlier releases of some packages: one step back for each, and then more."""
    ladders = [[(name, version) for version in ladder(earlier[name])] for name in earlier]
    return [pair for rung in zip_longest(*ladders) for pair in rung if pair]


def with_holds(plan: Plan, reasons: Mapping[str, Trial], before: Plan) -> Plan:
    """Returns a plan that lists some packages as held, each for the failure of a trial.

    `before` is the plan without these holds.
    """
    holds = {held.name: held for held in before.held}
    for name in sorted(reasons.keys() & plan.versions.keys() & before.versions.keys()):
        newest = holds[name].newest if name in holds else before.versions[name]
        failure, tried = reasons[name].failure, reasons[name].plan.versions.get(name, newest)
        assert failure is not None
        reason = f"With {tried}, {failure.step.title} failed: {failure.headline}"
        holds[name] = Held(name, plan.versions[name], newest, reason)
    return plan.holding(holds.values())


def is_safe(plan: Plan, base: Plan, tables: Tables) -> bool:
    """Whether a hold brings no pre-release, and loses or lowers no package that it must not."""
    now, before = plan.versions, base.versions
    guarded = now.keys() & before.keys() & set(tables.never_held)
    is_lowered = any(version_order(now[name]) < version_order(before[name]) for name in guarded)
    has_new_prerelease = any(
        is_prerelease(now[name]) for name in now if now[name] != before.get(name)
    )
    return not (is_lowered or has_new_prerelease) and len(plan.given_up) == len(base.given_up)


def has_helped(name: str, before: Trial, after: Trial) -> bool:
    """Whether holding a package ended a failure, and is not itself behind the one that is left."""
    if after.failure is None:
        return True
    assert before.failure is not None
    if after.blamed[:1] == (name,) or not set(before.passed) <= set(after.passed):
        return False
    if before.failure.step in after.passed or _wording(after.failure) != _wording(before.failure):
        return True
    # A test runner ends with the same words, whichever package's fault comes first.
    return before.blamed[:1] == (name,) and bool(after.blamed) and name not in after.blamed


def _wording(failure: StepFailure) -> str:
    """Returns a failure's headline, less what differs between two runs of one fault."""
    return _VARYING.sub("", failure.headline)

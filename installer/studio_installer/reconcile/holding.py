"""Helps the search decide which package to hold back, at which release, and whether that helped."""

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

# What differs between two runs of the same error: addresses, times, process ids, and the names of
# temporary files and folders.
_VARYING = re.compile(r"0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|\btmp\w{8}\b|\d+")


def has_passed_before(step: Step, plan: Plan, current: CurrentState) -> bool:
    """Whether exactly these releases passed this check here before, so that none is at fault."""
    state = current.saved.state
    if state is None or plan.versions != state.resolution.plan.versions:
        return False
    if step.kind == "run":
        return plan.verify_commands == state.resolution.plan.verify_commands
    if state.passed_checks is not None:
        return step.title in state.passed_checks
    # Installer releases that saved no `passed_checks` did not require names or commands to load.
    if step.capability:
        return bool(state.capabilities.get(step.capability, Capability(None)).works)
    return step.kind not in ("use", "command")


def is_of_optional(failure: StepFailure, plan: Plan) -> bool:
    """Whether a failed step tests a package that is requested only as optional."""
    asking = [item for item in plan.requirements.direct if item.name == failure.step.package]
    return bool(asking) and all(item.optional for item in asking)


def unholdable_packages(
    failure: StepFailure, plan: Plan, user_installed: Set[str], tables: Tables
) -> frozenset[str]:
    """Returns the packages that must not be held back to fix a failure."""
    fixed = {"torch", *tables.companions, *tables.never_held, *user_installed}
    fixed |= {p.name for p in plan.packages if not p.is_listed or tables.is_runtime_package(p.name)}
    if is_of_optional(failure, plan):
        # A required package is never downgraded for the sake of an optional one.
        fixed |= {item.name for item in plan.requirements.direct if not item.optional}
    return frozenset(fixed)


def dependencies_in(plan: Plan, names: Iterable[str]) -> list[str]:
    """Returns the planned packages that are direct dependencies of any of `names`."""
    dependents = set(names)
    return [p.name for p in plan.packages if not dependents.isdisjoint(p.needed_by)]


def earlier_wheels(name: str, files: Sequence[PackageFile], plan: Plan) -> list[PackageFile]:
    """Returns the wheels older than the planned release that the requirements allow.

    The newest comes first.
    """
    limits = specifiers_by_name(plan.active_requirements.all).get(name, "")
    wheels = wheels_below(plan.versions[name], files)
    return [file for file in wheels if satisfies(file.version, limits)]


def ladders_of(earlier: Mapping[str, Sequence[PackageFile]]) -> list[tuple[str, str]]:
    """Returns (package, version) pairs to try: one step back for each package, then two, etc."""
    ladders = [[(name, version) for version in ladder(earlier[name])] for name in earlier]
    return [pair for rung in zip_longest(*ladders) for pair in rung if pair]


def with_holds(plan: Plan, reasons: Mapping[str, Trial], before: Plan) -> Plan:
    """Returns the plan with a hold recorded for each package in `reasons`.

    `reasons` has the failed trial that explains each hold. `before` is the plan without them.
    """
    holds = {held.name: held for held in before.held}
    for name in sorted(reasons.keys() & plan.versions.keys() & before.versions.keys()):
        newest = holds[name].newest if name in holds else before.versions[name]
        failure = reasons[name].failure
        tried = reasons[name].plan.versions.get(name, newest)
        assert failure is not None
        reason = f"With {tried}, {failure.step.title} failed: {failure.headline}"
        holds[name] = Held(name, plan.versions[name], newest, reason)
    return plan.holding(holds.values())


def is_safe(plan: Plan, base: Plan, tables: Tables) -> bool:
    """Whether a plan with more holds is acceptable, compared with `base`.

    It must not add a pre-release, downgrade a `never_held` package, or give up an optional one.
    """
    now, before = plan.versions, base.versions
    guarded = now.keys() & before.keys() & set(tables.never_held)
    is_lowered = any(version_order(now[name]) < version_order(before[name]) for name in guarded)
    has_new_prerelease = any(
        is_prerelease(now[name]) for name in now if now[name] != before.get(name)
    )
    return not (is_lowered or has_new_prerelease) and len(plan.given_up) == len(base.given_up)


def has_helped(name: str, before: Trial, after: Trial) -> bool:
    """Whether holding a package back fixed a failure, and is not the cause of the next one."""
    if after.failure is None:
        return True
    assert before.failure is not None
    if after.blamed[:1] == (name,) or not set(before.passed) <= set(after.passed):
        return False
    if before.failure.step in after.passed or _stable_headline(after.failure) != _stable_headline(
        before.failure
    ):
        return True
    # A test runner's final message is the same for any failure, so compare the blame instead.
    return before.blamed[:1] == (name,) and bool(after.blamed) and name not in after.blamed


def _stable_headline(failure: StepFailure) -> str:
    """Returns a failure's headline without the parts that differ from run to run."""
    return _VARYING.sub("", failure.headline)

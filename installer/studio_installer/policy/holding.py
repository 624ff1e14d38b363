"""Which earlier releases to try when the newest ones fail verification, and what a trial showed."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import groupby, zip_longest

from studio_installer.model.attempt import Applied, Search
from studio_installer.model.errors import InstallError, VerificationError
from studio_installer.model.evidence import Evidence, StepFailure
from studio_installer.model.goal import Observed
from studio_installer.model.installed import Dist
from studio_installer.model.names import normalize
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Held, Plan
from studio_installer.model.tables import Tables
from studio_installer.model.versions import is_prerelease, major_minor, satisfies, version_order
from studio_installer.policy.blame import blame, modules_in, requested_dependents
from studio_installer.policy.causes import recognise
from studio_installer.policy.wishes import specifiers_by_name

MAX_TRIALS = 8
MAX_BYTES = 10**9
MAX_SUSPECTS = 6
_MAX_DEPENDENCIES = 24
_MAX_BUILD_TRIALS = 4
_MISSING_NAME = re.compile(r"(?m)^(ModuleNotFound|Import|Attribute)Error: ")

# Addresses, times, process numbers, and the names of temporary files and of our scratch folders.
_VARYING = re.compile(r"0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|\btmp\w{8}\b|\d+")
# Steps that double reach an old release in few rounds.
_SERIES_BACK = (0, 1, 3, 7)


def is_bare_rerun(plan: Plan, found: Observed) -> bool:
    """Whether these very releases were proven for this request, so that none can be at fault."""
    state = found.saved.state
    return (
        state is not None
        and plan.versions == state.resolution.plan.versions
        and plan.verify_commands == state.resolution.plan.verify_commands
    )


def suspects_of(
    failure: StepFailure, plan: Plan, applied: Applied, tables: Tables
) -> tuple[str, ...]:
    """Returns what may be stepped back: the blamed packages, then the first one's dependencies."""
    blamed = blame(failure, applied.inventory.dists)
    needed = (p.name for p in plan.packages if blamed and blamed[0] in p.needed_by)
    listed = {package.name for package in plan.packages if package.is_listed}
    fixed = {"torch", *tables.companions, *tables.never_held, *applied.users_packages}
    fixed |= {held.name for held in plan.held}
    required = {item.name for item in plan.requirements.direct if not item.optional}
    if failure.step.package in {item.name for item in plan.requirements.direct} - required:
        # An optional package is not worth an older release of one that is required.
        fixed |= required
    names = (
        name
        for name in dict.fromkeys([*blamed, *needed])
        if name in listed - fixed and not tables.is_runtime_package(name)
    )
    return tuple(names)[:_MAX_DEPENDENCIES]


def holds_to_try(
    search: Search, files: Mapping[str, Sequence[PackageFile]], proven: Mapping[str, str]
) -> Iterator[Held]:
    """Yields the holds that have not been tried, the most promising first.

    These are the releases that were last proven, then those that were the newest when a requested
    package was published, and then earlier ones. `files` lists the suspects and their dependents.
    """
    plan, failure = search.base, search.failure
    earlier = {name: _earlier_wheels(name, files[name], plan) for name in search.suspects}
    known = [
        (name, file.version)
        for name, wheels in earlier.items()
        for file in wheels
        if file.version == proven.get(name)
    ]
    dated = [
        (name, version)
        for name, wheels in earlier.items()
        if (version := _newest_at_publication(name, wheels, files, plan))
    ]
    ladders = ([(name, version) for version in _ladder(earlier[name])] for name in earlier)
    guessed = [pair for rung in zip_longest(*ladders) for pair in rung if pair]
    tried = {(held.name, held.version) for held in search.tried}
    for name, version in dict.fromkeys([*known, *dated, *guessed]):
        if (name, version) not in tried:
            newest = plan.versions[name]
            reason = f"With {newest}, {failure.step.title} failed: {failure.headline}"
            yield Held(name, version, newest, reason)


def is_safe(plan: Plan, base: Plan, tables: Tables) -> bool:
    """Whether a hold brings no new build, and loses or lowers no package that it must not."""
    built = {(p.name, p.version) for p in base.packages if p.kind == "sdist"}
    if any(p.kind == "sdist" and (p.name, p.version) not in built for p in plan.packages):
        return False
    now, before = plan.versions, base.versions
    guarded = now.keys() & before.keys() & set(tables.never_held)
    is_lowered = any(version_order(now[name]) < version_order(before[name]) for name in guarded)
    return not is_lowered and len(plan.given_up) == len(base.given_up)


def after_trial(
    search: Search, plan: Plan, evidence: Evidence, applied: Applied, tables: Tables
) -> Search:
    """Keeps the last hold if it has ended the failure, and is not itself behind what is left."""
    dists, trial, failures = applied.inventory.dists, search.trial, evidence.failures
    if trial is None or any(blame(each, dists)[:1] == [trial.name] for each in failures):
        return search
    # A test runner ends with the same words, whichever package's fault comes first.
    was_to_blame = blame(search.failure, dists)[:1] == [trial.name]
    alike = (each for each in failures if _wording(each) == _wording(search.failure))
    if any(not (was_to_blame and _blames_only_others(each, trial.name, dists)) for each in alike):
        return search
    suspects = suspects_of(failures[0], plan, applied, tables)
    return search._replace(base=plan, evidence=evidence, suspects=suspects, trial=None)


def _wording(failure: StepFailure) -> str:
    """Returns a failure's headline, less what differs between two runs of one fault."""
    return _VARYING.sub("", failure.headline)


def _blames_only_others(failure: StepFailure, name: str, dists: Mapping[str, Dist]) -> bool:
    blamed = blame(failure, dists)
    return bool(blamed) and name not in blamed


def given_up(search: Search) -> InstallError:
    """Returns the first failure, with what was tried."""
    error = search.first_error
    if not search.tried:
        return error
    tried = ", ".join(f"{held.name} {held.version}" for held in search.tried)
    return VerificationError(
        f"{error.message}\nEarlier releases did not mend it: {tried}.", error.fix
    )


def blamed_tool(output: str, installed: Set[str], tables: Tables) -> str | None:
    """Returns the innermost build requirement in the traceback of a failed import or name."""
    if not _MISSING_NAME.search(output) or recognise(output, tables):
        return None
    names = (normalize(module) for module in modules_in(output))
    return next((name for name in names if name in installed - {*tables.never_held}), None)


def earlier_tool_releases(
    files: Sequence[PackageFile], installed: str, published: str | None
) -> list[str]:
    """Returns releases of a build requirement to try for a source of this upload time."""
    wheels = _wheels_below(installed, files)
    dated = [
        f.version for f in wheels if published and f.upload_time and f.upload_time <= published
    ]
    return list(dict.fromkeys([*dated[:1], *_ladder(wheels)]))[:_MAX_BUILD_TRIALS]


def _earlier_wheels(name: str, files: Sequence[PackageFile], plan: Plan) -> list[PackageFile]:
    """Returns the wheels below the planned release that the requirements admit, newest first."""
    limits = specifiers_by_name(plan.active_requirements.all).get(name, "")
    wheels = _wheels_below(plan.versions[name], files)
    return [file for file in wheels if satisfies(file.version, limits)]


def _wheels_below(version: str, files: Sequence[PackageFile]) -> list[PackageFile]:
    usable = (
        file
        for file in files
        if file.is_wheel
        and not (file.yanked or is_prerelease(file.version))
        and version_order(file.version) < version_order(version)
    )
    return sorted(usable, key=lambda file: version_order(file.version), reverse=True)


def _newest_at_publication(
    name: str, wheels: Sequence[PackageFile], files: Mapping[str, Sequence[PackageFile]], plan: Plan
) -> str | None:
    """Returns the release that the oldest of a package's requested dependents was written for."""

    def published(package: str) -> str:
        times = (f.upload_time for f in files[package] if f.version == plan.versions[package])
        return min(filter(None, times), default="")

    cutoff = min(filter(None, map(published, requested_dependents(name, plan))), default="")
    if published(name) <= cutoff:
        return None
    return next((f.version for f in wheels if f.upload_time and f.upload_time <= cutoff), None)


def _ladder(wheels: Sequence[PackageFile]) -> list[str]:
    """Returns the newest release of some series, and of the major version before theirs."""
    series = [next(group).version for _, group in groupby(wheels, lambda f: major_minor(f.version))]
    majors = [next(group) for _, group in groupby(series, lambda each: major_minor(each)[0])]
    first, *later = [series[back] for back in _SERIES_BACK if back < len(series)] or [""]
    return list(dict.fromkeys(filter(None, [first, *majors[1:2], *later])))

"""Raises packages that are far behind their newest release, or says why a named one is."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial

from studio_installer.index import Catalog
from studio_installer.model.errors import (
    InstallError,
    NetworkError,
    UnresolvableError,
    WheelsElsewhereError,
)
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement, specifiers_by_name
from studio_installer.model.versions import public_version, satisfies
from studio_installer.resolve.inputs import preferred_versions
from studio_installer.resolve.one_build import (
    BuildResolution,
    ResolveContext,
    resolve_variation,
    reusable_packages,
)
from studio_installer.resolve.outdated_rules import far_newer_release, overlooked_release

_MAX_EXPLAINED = 5
_LONGEST_REASON = 400


def with_outdated_explained(plan: Plan, context: ResolveContext) -> Plan:
    """Asks the resolver for each laggard's newest release, and passes on its reason against that.

    Where there is none, the resolver only happened to favour another package, and the newest
    release is taken.
    """
    plan = _with_dependencies_raised(plan, context)
    laggards = _laggards(plan, context)
    for name, newest in list(laggards.items())[:_MAX_EXPLAINED]:
        try:
            plan = _with_floors({name: public_version(newest)}, plan, context)
        except (UnresolvableError, NetworkError, WheelsElsewhereError) as error:
            context.run.events.warning(
                f"{name} {plan.versions[name]} is far behind its newest release, {newest}. "
                f"{_reason(error)}"
            )
    return plan


def _with_dependencies_raised(plan: Plan, context: ResolveContext) -> Plan:
    """Raises the packages that nobody named, and that the resolver took back for no need."""
    named = {item.name for item in plan.active_requirements.direct}
    dependencies = partial(_dependencies, BuildResolution(plan, context, ()).catalog)
    floors: dict[str, str] = {}
    tried: set[str] = set()
    while len(tried) < _MAX_EXPLAINED:
        unnamed = (p for p in _newly_chosen(plan, context) if p.name not in named | tried)
        releases = (
            (p.name, overlooked_release(p, plan, context.sources.ready_files(p.name), dependencies))
            for p in unnamed
        )
        name, newer = next((pair for pair in releases if pair[1]), ("", None))
        if newer is None:
            break
        tried.add(name)
        with contextlib.suppress(UnresolvableError, NetworkError, WheelsElsewhereError):
            plan = _with_floors(floors | {name: public_version(newer)}, plan, context)
            floors[name] = public_version(newer)
    return plan


def _newly_chosen(plan: Plan, context: ResolveContext) -> list[LockedPackage]:
    """Returns the packages whose release this run has chosen, less those that torch decides."""
    tables, staying = context.goal.tables, preferred_versions(context.goal, context.current)
    return [
        package
        for package in plan.packages
        if package.is_listed
        and package.name not in staying
        and not (tables.moves_with_torch(package.name) or tables.is_runtime_package(package.name))
    ]


def _dependencies(catalog: Catalog, name: str, version: str) -> Sequence[Requirement]:
    return dependencies_of(name, catalog.wheel_metadata(name, version), catalog.index.host)


def _laggards(plan: Plan, context: ResolveContext) -> dict[str, str]:
    """Returns the newest release of each named package that is newly chosen, and is far behind."""
    specifiers = specifiers_by_name(plan.active_requirements.all)
    named = {item.name for item in context.goal.inputs.requirements.direct if not item.optional}
    laggards = {}
    for package in _newly_chosen(plan, context):
        name = package.name
        listed = context.sources.ready_files(name) if name in named else []
        admitted = [file for file in listed if satisfies(file.version, specifiers.get(name, ""))]
        if newest := far_newer_release(package.version, admitted):
            laggards[name] = newest
    return laggards


def _with_floors(floors: Mapping[str, str], plan: Plan, context: ResolveContext) -> Plan:
    """Returns the plan with some packages at newer releases, and no named one at an older."""
    named = {item.name for item in plan.active_requirements.direct}
    as_now = {
        p.name: public_version(p.version) for p in plan.packages if p.name in named and p.is_listed
    }
    return resolve_variation(plan, context, reusable_packages(context), floors={**as_now, **floors})


def _reason(error: InstallError) -> str:
    if not isinstance(error, UnresolvableError):
        return error.message
    if error.elsewhere:
        return error.elsewhere.message
    # The first line only says that there is no solution.
    _, _, derivation = error.detail.strip().partition("\n")
    return " ".join(derivation.split())[:_LONGEST_REASON]

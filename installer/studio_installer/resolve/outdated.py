"""Upgrades packages that resolved far behind their newest release, or warns why it cannot."""

import contextlib
from collections.abc import Callable, Mapping, Sequence, Set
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
from studio_installer.resolve.outdated_rules import (
    far_newer_release,
    newer_releases,
    overlooked_release,
    what_holds,
)

_MAX_EXPLAINED = 5
_LONGEST_REASON = 400


def upgrade_or_explain_outdated(plan: Plan, context: ResolveContext) -> Plan:
    """Tries the newest release of each requested package that resolved far behind it.

    If that fails, the resolver's reason becomes a warning. If it succeeds, the resolver had only
    happened to favour another package, and the newest release is used.
    """
    plan = _with_dependencies_upgraded(plan, context)
    plan = _with_named_upgraded(plan, context)
    outdated = _outdated_direct_requirements(plan, context)
    for name, newest in list(outdated.items())[:_MAX_EXPLAINED]:
        try:
            plan = _with_floors({name: public_version(newest)}, plan, context)
        except (UnresolvableError, NetworkError, WheelsElsewhereError) as error:
            context.run.events.warning(
                "outdated",
                f"{name} {plan.versions[name]} is far behind its newest release, {newest}. "
                f"{_reason(error)}",
            )
    return plan


def _with_named_upgraded(plan: Plan, context: ResolveContext) -> Plan:
    """Moves each package that was named to `upgrade` as far as it can go, or warns why it cannot.

    Left to itself, the resolver would rather keep such a package old than move its dependencies.
    """
    floors: dict[str, str] = {}
    for package in plan.packages:
        name = package.name
        if name not in context.goal.upgrade.names or name == "torch" or not package.is_listed:
            continue
        catalog = BuildResolution(plan, context, ()).catalog
        planned = plan.versions.get(name, package.version)
        newer = newer_releases(planned, catalog.files(name), context.goal.python.version)
        if not newer:
            continue
        # Try the newest release, and then any that is newer than the planned one.
        for floor in dict.fromkeys(map(public_version, (newer[-1], newer[0]))):
            with contextlib.suppress(UnresolvableError, WheelsElsewhereError):
                plan = _with_floors(floors | {name: floor}, plan, context)
                floors[name] = floor
                break
        if plan.versions.get(name, newer[-1]) != newer[-1]:
            reason = what_holds(name, newer[-1], plan, partial(_dependencies, catalog))
            context.run.events.warning(
                "outdated",
                f"{name} goes no further than {plan.versions[name]}, though {newer[-1]} exists. "
                f"{reason or 'That release conflicts with other packages of this venv.'}",
            )
    return plan


def _with_dependencies_upgraded(plan: Plan, context: ResolveContext) -> Plan:
    """Upgrades the indirect dependencies that the resolver left far behind for no reason."""
    named = {item.name for item in plan.active_requirements.direct}
    dependencies = partial(_dependencies, BuildResolution(plan, context, ()).catalog)
    floors: dict[str, str] = {}
    tried: set[str] = set()
    while len(tried) < _MAX_EXPLAINED:
        overlooked = _first_overlooked(plan, named | tried, dependencies, context)
        if overlooked is None:
            break
        name, newer = overlooked
        tried.add(name)
        with contextlib.suppress(UnresolvableError, NetworkError, WheelsElsewhereError):
            plan = _with_floors(floors | {name: public_version(newer)}, plan, context)
            floors[name] = public_version(newer)
    return plan


def _first_overlooked(
    plan: Plan,
    ignored: Set[str],
    dependencies: Callable[[str, str], Sequence[Requirement]],
    context: ResolveContext,
) -> tuple[str, str] | None:
    """Returns the first newly chosen package that could be far newer, with that newer version."""
    for package in _newly_chosen(plan, context):
        if package.name in ignored:
            continue
        files = context.sources.ready_files(package.name)
        if newer := overlooked_release(package, plan, files, dependencies):
            return package.name, newer
    return None


def _newly_chosen(plan: Plan, context: ResolveContext) -> list[LockedPackage]:
    """Returns the packages whose version this run chose, except those that torch determines."""
    tables = context.goal.tables
    staying = preferred_versions(context.goal, context.current)
    return [
        package
        for package in plan.packages
        if package.is_listed
        and package.name not in staying
        and not (tables.moves_with_torch(package.name) or tables.is_runtime_package(package.name))
    ]


def _dependencies(catalog: Catalog, name: str, version: str) -> Sequence[Requirement]:
    return dependencies_of(name, catalog.wheel_metadata(name, version), catalog.index.host)


def _outdated_direct_requirements(plan: Plan, context: ResolveContext) -> dict[str, str]:
    """Returns the newest release of each requested, newly chosen package that is far behind."""
    specifiers = specifiers_by_name(plan.active_requirements.all)
    named = {item.name for item in context.goal.inputs.requirements.direct if not item.optional}
    named -= context.goal.upgrade.names
    outdated = {}
    for package in _newly_chosen(plan, context):
        name = package.name
        listed = context.sources.ready_files(name) if name in named else []
        admitted = [file for file in listed if satisfies(file.version, specifiers.get(name, ""))]
        if newest := far_newer_release(package.version, admitted):
            outdated[name] = newest
    return outdated


def _with_floors(floors: Mapping[str, str], plan: Plan, context: ResolveContext) -> Plan:
    """Resolves the plan again with minimum versions, without downgrading any requested package."""
    named = {item.name for item in plan.active_requirements.direct}
    planned = {
        p.name: public_version(p.version) for p in plan.packages if p.name in named and p.is_listed
    }
    return resolve_variation(
        plan, context, reusable_packages(context), floors={**planned, **floors}
    )


def _reason(error: InstallError) -> str:
    if not isinstance(error, UnresolvableError):
        return error.message
    if error.elsewhere:
        return error.elsewhere.message
    # The first line only says that there is no solution.
    _, _, derivation = error.detail.strip().partition("\n")
    return " ".join(derivation.split())[:_LONGEST_REASON]

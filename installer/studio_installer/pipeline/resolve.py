"""Resolves a draft for one torch build, in the light of what the venv already holds."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from studio_installer.index import Catalog, CatalogLimits, Index
from studio_installer.model.attempt import Attempt
from studio_installer.model.errors import ConflictError, NetworkError, UnresolvableError
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.installed import Inventory
from studio_installer.model.metadata import dependency_names
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Exclusion, Plan, give_up
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build
from studio_installer.model.urls import local_path
from studio_installer.model.versions import same_version
from studio_installer.pipeline.installed_candidates import installed_candidates
from studio_installer.pipeline.sources import pip_constraints
from studio_installer.policy.resolution import (
    goes_with,
    known_packages,
    optional_to_give_up,
    preferred_versions,
    requirements_to_resolve,
    with_known_entry,
)
from studio_installer.policy.strays import stray_requirements
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel
from studio_installer.uv.resolver import Resolver


def resolve(
    draft: Plan,
    goal: Goal,
    found: Observed,
    inventory: Inventory,
    attempt: Attempt,
    index: Index,
    run: Run,
) -> Plan:
    """Returns the draft with its packages. Optional requirements in the way are given up.

    `inventory` is the venv as it is now, which after the first round is not as it was `found`.
    """
    run.events.stage("resolve")
    tables, upgrade = goal.tables, goal.config.options.upgrade
    known = known_packages(goal, found, attempt.plan)
    requirements = requirements_to_resolve(
        draft, stray_requirements(draft, found, tables), pip_constraints(index, tables, run), tables
    )
    requirements, lost = _with_lost_files_pinned(requirements, known, inventory)
    installed = [
        file
        for file in installed_candidates(found.venv, inventory, known, index, run)
        if file.name not in attempt.distrusted
        and goes_with(draft.build, file, inventory.dists.get("torch"), tables)
    ]
    catalog = Catalog(index, tables, draft.torch, installed, _limits(requirements, index))
    resolver = Resolver(
        catalog, tables, goal.python.base, run, foreign=goal.config.options.host is not None
    )

    plan = draft._replace(
        requirements=requirements.plus(_for_every_venv(draft, found, catalog, tables))
    )
    plan = plan.excluding(_without_a_source(plan, catalog, resolver, tables, run))
    plan = _solve(plan, preferred_versions(goal, found), catalog, resolver, run)
    _report_outages(index, run, upgrade=upgrade)
    _report_yanked(plan.packages, catalog, run)

    def settled(package: LockedPackage) -> LockedPackage:
        name = package.name
        entry = with_known_entry(
            package, known.get(name), inventory.dists.get(name), upgrade=upgrade
        )
        return lost.get(name) or _with_hash(entry, known.get(name), inventory, index)

    # A companion that cannot be made to fit torch is worse than none.
    unfit = {
        exclusion.name for exclusion in plan.given_up if not exclusion.rule
    } & tables.companions
    return plan._replace(
        requirements=draft.requirements,
        packages=tuple(in_parallel(settled, plan.packages, run.cancel)),
        evict=attempt.distrusted | unfit,
    )


def _with_lost_files_pinned(
    requirements: Requirements, known: Mapping[str, LockedPackage], inventory: Inventory
) -> tuple[Requirements, dict[str, LockedPackage]]:
    """Asks for the installed version in place of a local wheel or folder that has been deleted.

    Also returns the lock entries of those packages, which stay as they are.
    """
    by_key = {
        package.asked_as: package for package in known.values() if package.name in inventory.dists
    }
    lost = {}
    for requirement in requirements.direct:
        path = local_path(requirement.url or "")
        if path is not None and requirement.key in by_key and not path.exists():
            lost[requirement] = by_key[requirement.key]

    def pinned(requirement: Requirement) -> Requirement:
        package = lost.get(requirement)
        return requirement.pinned_to(package.name, package.version) if package else requirement

    return requirements.changed(pinned), {package.name: package for package in lost.values()}


def _limits(requirements: Requirements, index: Index) -> CatalogLimits:
    requested = frozenset(item.name for item in requirements.direct)
    required = {item.name for item in requirements.direct if not item.optional}
    return CatalogLimits(
        requested=requested,
        # An extra is not worth hours of compiling, least of all without a compiler.
        wheels_only=requested - required,
        unbound=frozenset(item.name for item in requirements.limits if item.rule),
        hashes=requirements.hashes_by_name,
        wheels_first=index.settings.prefer_binary,
    )


def _for_every_venv(draft: Plan, found: Observed, catalog: Catalog, tables: Tables) -> Requirements:
    """Returns pip and its like, where a wheel is on offer and the user has seen to none.

    They are no part of the draft, so a venv that lacks them is not outdated.
    """
    settled = {item.name for item in draft.requirements.direct}.union(
        draft.skipped, found.users_packages
    )
    names = sorted(tables.in_every_venv - settled)
    offered = (name for name in names if any(file.is_wheel for file in catalog.files(name)))
    return Requirements(tuple(Requirement(name, "every venv", optional=True) for name in offered))


def _without_a_source(
    plan: Plan, catalog: Catalog, resolver: Resolver, tables: Tables, run: Run
) -> list[Exclusion]:
    """Returns the optional requirements that no source has.

    It also lists all direct requirements at once, which uv would do one level at a time.
    """

    def exclusion(requirement: Requirement) -> Exclusion | None:
        if requirement.url:
            reason = _why_unreachable(requirement, resolver)
        else:
            reason = _why_absent(requirement, plan.build, catalog, tables)
        return give_up(requirement, "unavailable", reason) if reason else None

    active = plan.active_requirements
    to_look_up = [*active.direct, *(item for item in active.overrides if item.url)]
    return list(filter(None, in_parallel(exclusion, to_look_up, run.cancel)))


def _why_unreachable(requirement: Requirement, resolver: Resolver) -> str | None:
    try:
        resolver.locate(requirement)
    except (NetworkError, ConflictError) as error:
        if not requirement.optional:
            raise
        first, *rest = error.message.splitlines()
        return " ".join([first, *rest[-1:]])
    return None


def _why_absent(
    requirement: Requirement, build: Build | None, catalog: Catalog, tables: Tables
) -> str | None:
    """Returns why an optional package cannot be had. A source's outage is no such reason."""
    if catalog.files(requirement.name) or not requirement.optional:
        return None
    index, outages = catalog.index, catalog.index.outages
    if build is not None and requirement.name in tables.companions:
        asked = catalog.missing.get(requirement.name, ())
        failures = (outages[source].message for source in asked if source in outages)
        return " ".join([f"No source has one for torch {build.version}.", *failures])
    if not outages.keys().isdisjoint(index.sources):
        return None
    host = index.host
    return f"No source has a wheel of it for Python {host.python_release} on {host.platform}."


def _solve(
    plan: Plan, preferred: Mapping[str, str], catalog: Catalog, resolver: Resolver, run: Run
) -> Plan:
    """Resolves, and again after each optional requirement given up or substitute added."""
    while True:
        try:
            packages = resolver.resolve(plan.active_requirements, plan.skipped, preferred)
        except UnresolvableError as error:
            if catalog.show_source_archives(error.packages):
                continue
            exclusion = optional_to_give_up(error, plan.active_requirements)
            if exclusion is None:
                raise
            plan = plan.excluding([exclusion])
            continue
        substitutes = _substitutes_needed(plan, packages, catalog, run)
        if not substitutes:
            return plan._replace(packages=packages)
        plan = plan._replace(requirements=plan.requirements.plus(Requirements(substitutes)))


def _substitutes_needed(
    plan: Plan, packages: Sequence[LockedPackage], catalog: Catalog, run: Run
) -> tuple[Requirement, ...]:
    """Returns the substitutes of swapped packages on which a resolved package depends."""
    unused = {
        name: swap for name, swap in plan.swaps.items() if swap not in plan.requirements.install
    }
    if not unused:
        return ()

    def dependencies(package: LockedPackage) -> tuple[str, ...]:
        is_readable = package.kind in ("wheel", "adopted")
        file = catalog.find(package.name, package.version) if is_readable else None
        return dependency_names(catalog.index.metadata(file), catalog.index.host) if file else ()

    needed = set(chain.from_iterable(in_parallel(dependencies, packages, run.cancel)))
    return tuple(swap for name, swap in unused.items() if name in needed)


def _report_outages(index: Index, run: Run, *, upgrade: bool) -> None:
    """Warns of each source that failed. An upgrade that reached no index at all fails."""
    outages = index.outages
    remote = [source for source in index.sources if source.remote]
    if upgrade and remote and all(source in outages for source in remote):
        raise outages[remote[0]]
    for source, error in outages.items():
        if upgrade or source in index.sources:
            run.events.warning(f"{error.message} Going on without {source}.")


def _report_yanked(packages: Iterable[LockedPackage], catalog: Catalog, run: Run) -> None:
    for package in packages:
        file = catalog.find(package.name, package.version) if package.is_listed else None
        if file is not None and file.yanked:
            run.events.warning(
                f"{package.name}=={package.version} was withdrawn (yanked) by its publisher, but "
                "is asked for exactly."
            )


def _with_hash(
    package: LockedPackage, known: LockedPackage | None, inventory: Inventory, index: Index
) -> LockedPackage:
    """Returns an entry with a hash, which a lock needs, where that takes no download."""
    if not package.filename or package.sha256 is not None:
        return package
    if index.is_here(package.as_file()):
        _, file = index.fetch(package.as_file())
        return package._replace(sha256=file.sha256, size=file.size)
    dist = inventory.dists.get(package.name)
    if (
        dist is None
        or not same_version(dist.version, package.version)
        or package.name in inventory.damaged
    ):
        # It will be downloaded, and get its hash then.
        return package
    if known is not None and same_version(known.version, package.version):
        return known
    return LockedPackage(package.name, package.version, "adopted", needed_by=package.needed_by)

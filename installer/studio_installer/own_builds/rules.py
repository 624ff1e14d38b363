"""Which of the packages that the user installed stay, and what they need of the others."""

from collections.abc import Iterable, Iterator, Mapping, Set

from studio_installer.model.evidence import StepFailure
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Dist, Inventory
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Changes, Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import satisfies, version_order
from studio_installer.verify.blame import blame


def may_stay(package: LockedPackage, plan: Plan, goal: Goal, current: CurrentState) -> bool:
    """Whether the user's own build may take a planned package's place, if it resolves."""
    name, inventory = package.name, current.inventory
    is_named_by_place = not package.is_listed and package.kind != "adopted"
    if is_named_by_place or package.hashed_by(plan.requirements.all):
        return False
    if name == "torch" or name in inventory.damaged or name in current.failed_own_builds:
        return False
    # It was built against the torch that is there now.
    torch = inventory.dists.get("torch")
    if (
        goal.tables.is_bound_to_torch(name)
        and torch
        and torch.version != plan.versions.get("torch")
    ):
        return False
    newest_so_far = max(
        map(version_order, (inventory.dists[name].version, current.saved.versions[name]))
    )
    return not (
        goal.upgrade.allows(package.name) and version_order(package.version) > newest_so_far
    )


def limits_for_dependents(
    dependencies: Mapping[str, Iterable[Requirement]],
    plan: Plan,
    current: CurrentState,
    tables: Tables,
) -> Iterator[Requirement]:
    """Yields what the user's packages require, and have, and would lose by this plan."""
    dists, versions = current.inventory.dists, plan.versions
    for dependent, needs in dependencies.items():
        for need in needs:
            name = need.name
            if name not in versions or name not in dists or tables.moves_with_torch(name):
                continue
            installed = dists[name].version
            if satisfies(installed, need.specifier) and not satisfies(
                versions[name], need.specifier
            ):
                is_by_hand = name in current.inventory.by_hand
                yield Requirement(
                    name, dependent, f"=={installed}" if is_by_hand else need.specifier
                )


def with_adopted(plan: Plan, names: Set[str]) -> Plan:
    """Returns the plan with no source for some packages, so that the installed copies stay."""
    packages = (
        LockedPackage(p.name, p.version, "adopted", needed_by=p.needed_by) if p.name in names else p
        for p in plan.packages
    )
    return plan._replace(packages=tuple(packages), reinstall=plan.reinstall - names)


def newly_kept(plan: Plan, current: CurrentState) -> frozenset[str]:
    """Returns the user's own builds that this run has taken into its plan."""
    adopted = {package.name for package in plan.packages if package.kind == "adopted"}
    return (current.inventory.by_hand & adopted) - current.failed_own_builds


def blamed_among(
    names: Set[str], failures: Iterable[StepFailure], dists: Mapping[str, Dist]
) -> frozenset[str]:
    """Returns those of some packages that a failure implicates."""
    return frozenset(
        name for failure in failures for name in blame(failure, dists) if name in names
    )


def without_repairs_of(
    own: Set[str], changes: Changes, plan: Plan, inventory: Inventory
) -> tuple[Changes, frozenset[str]]:
    """Keeps a release's files out of the user's own builds. Also returns those that stay damaged.

    One that the plan needs is replaced whole, so that a copy of it is kept.
    """
    damaged = own & changes.repair.keys()
    replaced = tuple(
        package
        for package in plan.packages
        if package.name in damaged
        and set(inventory.damaged.get(package.name, {}).values()) != {"stale-launcher"}
    )
    repair = {name: paths for name, paths in changes.repair.items() if name not in damaged}
    left = frozenset(damaged - {package.name for package in replaced})
    return changes._replace(install=(*changes.install, *replaced), repair=repair), left

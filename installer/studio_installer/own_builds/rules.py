"""Decides which user-installed packages stay, and which versions they need of other packages."""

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
    """Whether the user's own build may replace a planned package, provided that it resolves."""
    name, inventory = package.name, current.inventory
    is_from_url = not package.is_listed and package.kind != "adopted"
    if is_from_url or package.hashed_by(plan.requirements.all):
        return False
    if name == "torch" or name in inventory.damaged or name in current.failed_own_builds:
        return False
    # It was built against the installed torch, so it cannot stay if torch changes.
    torch = inventory.dists.get("torch")
    torch_changes = torch is not None and torch.version != plan.versions.get("torch")
    if goal.tables.is_bound_to_torch(name) and torch_changes:
        return False
    installed, locked = inventory.dists[name].version, current.saved.versions[name]
    newest_so_far = max(version_order(installed), version_order(locked))
    is_upgraded = goal.upgrade.allows(name) and version_order(package.version) > newest_so_far
    return not is_upgraded


def limits_for_dependents(
    dependencies: Mapping[str, Iterable[Requirement]],
    plan: Plan,
    current: CurrentState,
    tables: Tables,
) -> Iterator[Requirement]:
    """Yields the requirements of the user's packages that are met, but not under the plan."""
    dists, versions = current.inventory.dists, plan.versions
    for dependent, needs in dependencies.items():
        for need in needs:
            name = need.name
            if name not in versions or name not in dists or tables.moves_with_torch(name):
                continue
            installed = dists[name].version
            is_met = satisfies(installed, need.specifier)
            if is_met and not satisfies(versions[name], need.specifier):
                is_by_hand = name in current.inventory.by_hand
                specifier = f"=={installed}" if is_by_hand else need.specifier
                yield Requirement(name, dependent, specifier)


def with_adopted(plan: Plan, names: Set[str]) -> Plan:
    """Returns the plan with these packages marked as adopted, so that the installed copies stay."""
    packages = (
        LockedPackage(p.name, p.version, "adopted", needed_by=p.needed_by) if p.name in names else p
        for p in plan.packages
    )
    return plan._replace(packages=tuple(packages), reinstall=plan.reinstall - names)


def newly_kept(plan: Plan, current: CurrentState) -> frozenset[str]:
    """Returns the user's own builds that this run's plan has adopted."""
    adopted = {package.name for package in plan.packages if package.kind == "adopted"}
    return (current.inventory.by_hand & adopted) - current.failed_own_builds


def blamed_among(
    names: Set[str], failures: Iterable[StepFailure], dists: Mapping[str, Dist]
) -> frozenset[str]:
    """Returns the packages in `names` that any of the failures implicates."""
    blamed = frozenset(name for failure in failures for name in blame(failure, dists))
    return blamed.intersection(names)


def without_repairs_of(
    own: Set[str], changes: Changes, plan: Plan, inventory: Inventory
) -> tuple[Changes, frozenset[str]]:
    """Cancels repairs of the user's own builds, which would mix a release's files into them.

    A damaged build that the plan needs is replaced entirely instead, so that a copy of it is kept.
    Also returns the names of those that stay damaged.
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

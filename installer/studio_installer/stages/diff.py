"""The diff stage: compares a plan with what is installed."""

from collections.abc import Mapping, Sequence, Set

from studio_installer.builds.needs import built_for
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import internal_error
from studio_installer.model.installed import Dist, Inventory
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Changes, Plan
from studio_installer.model.tables import Tables
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.versions import same_version


def diff(plan: Plan, applied: Applied, tables: Tables, upgrade: Upgrade) -> Changes:
    """Returns what to install, repair and remove. An upgrade rebuilds a local project only once."""
    dists = applied.inventory.dists
    projects = [package.name for package in plan.packages if package.kind == "directory"]
    reinstall = plan.reinstall.union(filter(upgrade.allows, projects), applied.inventory.outdated)
    reinstall |= {p.name for p in plan.packages if p.kind != "adopted"} & applied.inventory.by_hand
    reinstall -= applied.fresh
    reinstall |= {
        name
        for name, old in applied.locked_as.items()
        if old.built_for not in ("", built_for(plan))
    }
    install = tuple(
        package
        for package in plan.packages
        if _differs(package, dists.get(package.name), applied.locked_as.get(package.name))
        or (package.name in reinstall)
    )
    replaced = {package.name for package in install}
    unplanned = dists.keys() - plan.versions.keys()
    remove = unplanned & {
        *plan.skipped,
        *plan.evict,
        *_unneeded(unplanned, applied, tables),
        *_foreign_runtime(plan, dists, tables, torch_moves="torch" in replaced),
    }
    if requested := remove & _requested(plan, applied):
        raise internal_error(f"its plan would remove {min(requested)}, which is asked for")
    repair = _repairs(applied, plan.versions.keys(), going=replaced | remove)
    return Changes(install, repair, tuple(sorted(remove)))


def _requested(plan: Plan, applied: Applied) -> set[str]:
    """Returns the packages that the plan's requirements ask for directly, by name or by URL."""
    keys = {item.key for item in plan.active_requirements.direct} - {""}
    names = {item.name for item in plan.active_requirements.direct}
    names.update(name for name, package in applied.locked_as.items() if package.asked_as in keys)
    return (names | {"torch"} if plan.build else names) - plan.skipped.keys()


def _differs(package: LockedPackage, dist: Dist | None, locked_as: LockedPackage | None) -> bool:
    """Whether the installed copy is missing, or is not the planned version, file or source tree."""
    if dist is None or (package.version and not same_version(dist.version, package.version)):
        return True
    if package.is_source_tree:
        return locked_as is None or locked_as.tree != package.tree
    if locked_as and locked_as.sha256 and package.sha256:
        return locked_as.sha256 != package.sha256
    was_a_tree = locked_as is not None and locked_as.is_source_tree
    return package.kind == "archive" or (was_a_tree and package.kind != "adopted")


def _unneeded(unplanned: Set[str], applied: Applied, tables: Tables) -> set[str]:
    """Returns the unplanned packages that the installer added and no user-installed one needs."""
    needed = {name for name in unplanned if name in applied.user_installed}
    pending = list(needed)
    while pending:
        dependencies = applied.needs.get(pending.pop(), set()) - needed
        needed.update(dependencies)
        pending += dependencies
    return set(unplanned) - needed - {package.name for package in tables.packages if package.stays}


def _foreign_runtime(
    plan: Plan, dists: Mapping[str, Dist], tables: Tables, *, torch_moves: bool
) -> set[str]:
    """Returns the runtime packages of another torch build, which waste space and often conflict.

    If torch is replaced, that is all unplanned runtime packages. Otherwise it is only those that
    share files with a planned package.
    """
    runtime = {
        name for name in dists.keys() - plan.versions.keys() if tables.is_runtime_package(name)
    }
    if torch_moves and "torch" in dists:
        return runtime
    planned = [dists[name].files.keys() for name in plan.versions if name in dists]
    return {
        name
        for name in runtime
        if any(not files.isdisjoint(dists[name].files) for files in planned)
    }


def _repairs(applied: Applied, planned: Set[str], going: Set[str]) -> dict[str, set[str]]:
    inventory = applied.inventory
    staying = inventory.dists.keys() - going - applied.unrepaired
    leaving = [*(dist for name, dist in inventory.dists.items() if name in going), *inventory.stale]
    repairs = {name: set(inventory.damaged.get(name, ())) for name in staying}
    for name in staying & planned:
        repairs[name] |= _overwritten(name, staying & planned, leaving, inventory)
    return {name: paths for name, paths in repairs.items() if paths}


def _overwritten(
    name: str, planned: Set[str], leaving: Sequence[Dist], inventory: Inventory
) -> set[str]:
    """Returns a package's shared files that have, or may have, an unplanned package's content."""
    dists, contested = inventory.dists, inventory.contested

    def has_content_of(other: str, path: str) -> bool:
        return path in dists[other].files and path not in contested.get(other, ())

    paths = {
        path
        for path in contested.get(name, ())
        if not any(has_content_of(other, path) for other in planned)
    }
    for dist in leaving:
        if dist.name != name:
            paths |= dist.files.keys() & dists[name].files.keys()
    return paths

"""A plan as a value, and its difference from what is installed. Pure."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from studio_installer.model.installed import Dist, Inventory
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import Wanted
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build, Selection
from studio_installer.model.versions import same_version
from studio_installer.venv import runtime_package


class Plan(NamedTuple):
    build: Build | None
    wanted: Wanted
    packages: tuple[LockedPackage, ...]
    given_up: dict[str, str]
    observed: dict[str, Any]
    unwanted: frozenset[str] = frozenset()
    """Installed packages that proved broken, whoever put them there."""

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}


class Changes(NamedTuple):
    install: tuple[LockedPackage, ...]
    repair: dict[str, set[str]]
    remove: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return sorted({*(package.name for package in self.install), *self.repair, *self.remove})


def tries_gpu(build: Build | None, selection: Selection | None) -> bool:
    if build is None or selection is None:
        return False
    return (
        build.backend == selection.backend != "cpu"
        and not selection.unverified
        and not selection.refusal
    )


def changes_for(
    plan: Plan,
    inventory: Inventory,
    origins: Mapping[str, LockedPackage],
    disposable: Iterable[str],
    tables: Tables,
    *,
    rebuild: bool = False,
) -> Changes:
    """`origins`: where installed packages came from. `disposable`: ours, and nobody's need."""
    dists = inventory.dists
    install = tuple(
        p for p in plan.packages if _differs(p, dists.get(p.name), origins.get(p.name), rebuild)
    )
    replaced = {package.name for package in install}
    unwanted = {skip.name for skip in plan.wanted.skips} | set(disposable) | plan.unwanted
    unwanted |= _foreign_runtime(plan, dists, "torch" in replaced, tables)
    remove = (unwanted & dists.keys()) - plan.versions.keys() - {runtime_package.NAME}
    going = [*(dists[name] for name in (remove | replaced) & dists.keys()), *inventory.stale]
    staying = dists.keys() - remove - replaced - {runtime_package.NAME}
    locked = staying & plan.versions.keys()
    repair = {
        name: set(inventory.damaged.get(name, ()))
        | (_overwritten(name, locked, going, inventory) if name in locked else set())
        for name in staying
    }
    return Changes(
        install, {name: paths for name, paths in repair.items() if paths}, tuple(sorted(remove))
    )


def _differs(
    package: LockedPackage, dist: Dist | None, origin: LockedPackage | None, rebuild: bool
) -> bool:
    if dist is None or (package.version and not same_version(dist.version, package.version)):
        return True
    if package.kind in ("vcs", "directory"):
        return (
            origin is None
            or origin.tree != package.tree
            or (rebuild and package.kind == "directory")
        )
    if origin and origin.sha256 and package.sha256:
        return origin.sha256 != package.sha256
    was_a_tree = origin is not None and origin.kind in ("vcs", "directory")
    return package.kind == "archive" or (was_a_tree and package.kind != "adopted")


def _foreign_runtime(
    plan: Plan, dists: Mapping[str, Dist], torch_moves: bool, tables: Tables
) -> set[str]:
    """Another build's runtime is dead weight at best, and often overwrites this one's files."""
    locked = [dists[name].files.keys() for name in plan.versions if name in dists]
    return {
        name
        for name in dists.keys() - plan.versions.keys()
        if tables.is_runtime_package(name)
        and (
            (torch_moves and "torch" in dists)
            or any(not files.isdisjoint(dists[name].files) for files in locked)
        )
    }


def _overwritten(name: str, locked: set[str], going: list[Dist], inventory: Inventory) -> set[str]:
    """Shared files that hold, or may hold, the content of a package outside the lock."""
    dists, contested = inventory.dists, inventory.contested
    paths = {
        path
        for path in contested.get(name, ())
        if not any(
            path in dists[other].files and path not in contested.get(other, ()) for other in locked
        )
    }
    return paths.union(
        *(d.files.keys() & dists[name].files.keys() for d in going if d.name != name)
    )

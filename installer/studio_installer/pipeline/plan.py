"""A plan as a value, and its difference from what is installed. Pure."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from studio_installer.environment import runtime_package
from studio_installer.environment.audit import Inventory, same_version
from studio_installer.packages.lock import Locked
from studio_installer.policy.builds import Build
from studio_installer.policy.selection import Selection
from studio_installer.policy.tables import Tables
from studio_installer.policy.wanted import Wanted, is_runtime_package


class Plan(NamedTuple):
    build: Build | None
    wanted: Wanted
    packages: tuple[Locked, ...]
    given_up: dict[str, str]
    observed: dict[str, Any]
    unwanted: frozenset[str] = frozenset()
    """Installed packages that proved broken, whoever put them there."""

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}


class Changes(NamedTuple):
    install: tuple[Locked, ...]
    mend: dict[str, set[str]]
    remove: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return sorted({*(package.name for package in self.install), *self.mend, *self.remove})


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
    origins: Mapping[str, Locked],
    disposable: Iterable[str],
    tables: Tables,
    *,
    rebuild: bool = False,
) -> Changes:
    """`origins`: where installed packages came from. `disposable`: ours, and nobody's need."""
    dists, locked = inventory.dists, plan.versions

    def differs(package: Locked) -> bool:
        dist, origin = dists.get(package.name), origins.get(package.name)
        if dist is None or (package.version and not same_version(dist.version, package.version)):
            return True
        if package.kind in ("vcs", "directory"):
            same = origin and origin.tree == package.tree
            return not same or (rebuild and package.kind == "directory")
        if origin is None or not (origin.sha256 and package.sha256):
            return package.kind == "archive" or bool(
                origin and origin.kind in ("vcs", "directory") and package.kind != "adopted"
            )
        return origin.sha256 != package.sha256

    install = tuple(filter(differs, plan.packages))
    replaced = {package.name for package in install}
    remove = {skip.name for skip in plan.wanted.skips} | set(disposable) | plan.unwanted
    locked_files = [dists[name].files for name in locked if name in dists]
    for name in dists.keys() - locked.keys():
        # Another build's runtime is dead weight at best, and often overwrites this one's files.
        if is_runtime_package(name, tables) and (
            ("torch" in replaced and "torch" in dists)
            or any(not files.keys().isdisjoint(dists[name].files) for files in locked_files)
        ):
            remove.add(name)
    remove = (remove & dists.keys()) - locked.keys() - {runtime_package.NAME}
    going = [dists[name] for name in (remove | replaced) & dists.keys()] + list(inventory.stale)
    mend = {}
    for name in dists.keys() - remove - replaced - {runtime_package.NAME}:
        paths = set(inventory.damaged.get(name, ()))
        if name in locked:
            others = [dists[other] for other in locked if other != name and other in dists]
            contested = inventory.contested.get(name, set())
            paths |= {
                p
                for p in contested
                if not any(
                    p in o.files and p not in inventory.contested.get(o.name, ()) for o in others
                )
            }
            # What a departing package shared with this one may hold its content.
            paths |= {
                p
                for dist in going
                if dist.name != name
                for p in dist.files.keys() & dists[name].files.keys()
            }
        if paths:
            mend[name] = paths
    return Changes(install, mend, tuple(sorted(remove)))

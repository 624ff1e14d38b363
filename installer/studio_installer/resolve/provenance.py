"""Checks that installed packages match the wheels in the plan.

Staging checks whatever it installs. This checks the packages that would stay, so that the lock
never lists a file that is not in the venv, and every hash that the user gave is checked.
"""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

from studio_installer.index import Catalog, CatalogLimits, Index, fetch_locked
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.layout import Venv
from studio_installer.model.packages import LockedPackage, locked_file
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.versions import same_version
from studio_installer.torch.drafting import torch_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel
from studio_installer.venv.integrity import hashed_records
from studio_installer.venv.wheels import additions, files_differing_from_wheel, members_of


class _Verdict(NamedTuple):
    """A package's entry for the lock, and whether its installed copy must be replaced."""

    package: LockedPackage
    reinstall: bool = False


def with_provenance_checked(
    plan: Plan, applied: Applied, goal: Goal, venv: Venv | None, index: Index, run: Run
) -> Plan:
    """Marks each installed package that is not the planned file as adopted or to reinstall."""
    hashed = [item for item in plan.requirements.all if item.allowed_hashes]
    limits = CatalogLimits(frozenset(plan.versions), hashes=plan.requirements.hashes_by_name)
    catalog = Catalog(index, goal.tables, torch_of(plan, goal), limits=limits)

    def judge(package: LockedPackage) -> _Verdict:
        requirements = package.hashed_by(hashed)
        dist = _installed_at_same_version(package, applied)
        if not _is_allowed(package, requirements):
            package = _other_file(package, requirements[0], catalog)
            if dist is not None:
                package = fetch_locked(package, catalog, requirements).package
        if package.name in plan.reinstall:
            return _Verdict(package, reinstall=True)
        if venv is None or dist is None or not _has_unknown_origin(package, applied):
            return _Verdict(package)
        if requirements or goal.config.bundle:
            wheel = fetch_locked(package, catalog, requirements).path
            matches = package.is_wheel and _matches_wheel(venv, dist, wheel)
            return _Verdict(package, reinstall=not matches)
        if package.is_wheel and _matches_wheel(venv, dist, _cheap_copy(package, index)):
            return _Verdict(package)
        # It may be the user's own build of that version.
        name, version = package.name, package.version
        return _Verdict(LockedPackage(name, version, "adopted", needed_by=package.needed_by))

    verdicts = in_parallel(judge, plan.packages, run.cancel)
    return plan._replace(
        packages=tuple(verdict.package for verdict in verdicts),
        reinstall=frozenset(verdict.package.name for verdict in verdicts if verdict.reinstall),
    )


def _installed_at_same_version(package: LockedPackage, applied: Applied) -> Dist | None:
    dist = applied.inventory.dists.get(package.name)
    return dist if dist and same_version(dist.version, package.version) else None


def _is_allowed(package: LockedPackage, requirements: Iterable[Requirement]) -> bool:
    return all(f"sha256:{package.sha256}" in item.allowed_hashes for item in requirements)


def _other_file(package: LockedPackage, hashed: Requirement, catalog: Catalog) -> LockedPackage:
    """Returns the file of this version that is likeliest to have one of the user's hashes."""
    if package.is_source_tree:
        message = f"{hashed.origin}: a folder or a repository has no hash that could be checked."
        raise InputError(message, "Remove the hash, or name an archive.")
    file = None if package.kind == "archive" else catalog.find(package.name, package.listed_version)
    if file is not None:
        return locked_file(file)._replace(needed_by=package.needed_by)
    if package.kind != "adopted":
        return package
    raise catalog.index.outage_or(
        InputError(
            f"{hashed.origin}: the hash of {package.name} {package.version} cannot be checked, as "
            "no source has its file.",
            "Name a source that has it, with --find-links or --index-url.",
        )
    )


def _has_unknown_origin(package: LockedPackage, applied: Applied) -> bool:
    """Whether another tool installed a package, and this run will not install or repair it."""
    locked = applied.locked_as.get(package.name)
    is_from_installer = locked is not None and locked.sha256 is not None
    # A repair puts back every file that differs from the planned one.
    return (
        package.is_listed
        and not is_from_installer
        and package.name not in applied.inventory.damaged
    )


def _cheap_copy(package: LockedPackage, index: Index) -> Path | IO[bytes] | None:
    """Returns a package's wheel for reading, or None if that would take a large download."""
    try:
        return index.peek(package.as_file())
    except NetworkError:
        return None


def _matches_wheel(venv: Venv, dist: Dist, wheel: Path | IO[bytes] | None) -> bool:
    """Whether the installed files of a distribution are the same as those in a wheel."""
    if wheel is None:
        return False
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = members_of(archive, dist.site)
            if additions(dist, members):
                return False
            return not files_differing_from_wheel(
                hashed_records(venv.root, members), members, archive
            )
    except (zipfile.BadZipFile, zlib.error, NetworkError):
        return False

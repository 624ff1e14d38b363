"""Applies --require-hashes, and checks the user's hashes before an sdist's code is run.

Packages that the installer adds need no hash: the default stack, pip, the project, a torch that the
user did not list, and the dependencies that only these have.
"""

from collections.abc import Iterable, Sequence

from studio_installer.index import Catalog, fetch_locked
from studio_installer.model.errors import InputError
from studio_installer.model.goal import Goal
from studio_installer.model.packages import LockedPackage, PackageFile, locked_file
from studio_installer.model.requirements import PROJECT, Requirement, Requirements


def require_hashed_lines(requirements: Requirements, catalog: Catalog, goal: Goal) -> None:
    """Raises if a user's requirement lacks a required hash, before its file is fetched."""
    hashed = requirements.hashes_by_name
    lacking = (item for item in _user_requirements(goal) if not item.allowed_hashes)
    requested = {item.key for item in requirements.direct} | {"torch"}
    unhashed = (item.key for item in lacking if item.name not in hashed and item.key in requested)
    _reject_unhashed(unhashed, catalog)


def check_before_building(
    file: PackageFile, requirements: Requirements, catalog: Catalog, goal: Goal
) -> None:
    """Raises if an sdist from an index lacks a required hash, or does not match the given one."""
    package = locked_file(file)
    if hashed := package.hashed_by(requirements.all):
        fetch_locked(package, catalog, hashed)
    elif _user_requirements(goal):
        _reject_unhashed([file.name], catalog)


def require_hashed_packages(
    packages: Sequence[LockedPackage], requirements: Requirements, catalog: Catalog, goal: Goal
) -> None:
    """Raises if a package that the user's requirements bring in has no hash, or a wrong one."""
    user_keys = {item.key for item in _user_requirements(goal)}
    reached = {each.name for each in packages if {each.name, each.asked_as} & user_keys}
    # Add their dependencies, level by level.
    while True:
        dependencies = {each.name for each in packages if reached.intersection(each.needed_by)}
        new = dependencies - reached - {"torch"}
        if not new:
            break
        reached |= new
    lacking = (
        each for each in packages if each.name in reached and not each.hashed_by(requirements.all)
    )
    _reject_unhashed((f"{each.name}=={each.version}" for each in lacking), catalog)
    # The plan does not record pip's own constraints, so staging would not see their hashes.
    of_pip = [item for item in requirements.constraints if item.origin.startswith("pip's")]
    for package in packages:
        if not package.is_listed:
            continue
        for item in package.hashed_by(of_pip):
            if f"sha256:{package.sha256}" not in item.allowed_hashes:
                fetch_locked(package, catalog, [item])


def _user_requirements(goal: Goal) -> list[Requirement]:
    exempt = (PROJECT, goal.inputs.lock.path if goal.inputs.lock else None)
    return [item for item in goal.inputs.requirements.direct if item.origin not in exempt]


def _reject_unhashed(unhashed: Iterable[str], catalog: Catalog) -> None:
    origin = catalog.index.settings.require_hashes
    if origin and (names := sorted(set(unhashed))):
        raise InputError(
            f"{origin} requires hashes, and these have none: {', '.join(names)}.",
            "Pin each with == and --hash=sha256:...; `uv pip compile --generate-hashes` writes "
            "such a file. A folder or a repository cannot have a hash.",
        )

"""Applies --require-hashes, and checks the user's hashes before a source archive's code runs.

What the installer adds by itself needs no hash: the default stack, pip, the project, and a torch
that the user did not name, with all that only these need.
"""

from collections.abc import Iterable, Sequence

from studio_installer.index import Catalog, fetch_locked
from studio_installer.model.errors import InputError
from studio_installer.model.goal import Goal
from studio_installer.model.packages import LockedPackage, PackageFile, locked_file
from studio_installer.model.requirements import PROJECT, Requirement, Requirements


def require_hashed_lines(requirements: Requirements, catalog: Catalog, goal: Goal) -> None:
    """Raises for the user's own lines that lack a hash, before anything of theirs is fetched."""
    hashed = requirements.hashes_by_name
    lacking = (item for item in _users_lines(goal) if not item.allowed_hashes)
    asked = {item.key for item in requirements.direct} | {"torch"}
    _require_none(
        (item.key for item in lacking if item.name not in hashed and item.key in asked), catalog
    )


def check_before_building(
    file: PackageFile, requirements: Requirements, catalog: Catalog, goal: Goal
) -> None:
    """Raises if a listed source archive lacks a hash that it needs, or has another."""
    package = locked_file(file)
    if hashed := package.hashed_by(requirements.all):
        fetch_locked(package, catalog, hashed)
    elif _users_lines(goal):
        _require_none([file.name], catalog)


def require_hashed_packages(
    packages: Sequence[LockedPackage], requirements: Requirements, catalog: Catalog, goal: Goal
) -> None:
    """Raises for what the user's lines have brought without a hash, or with a wrong one."""
    users = {item.key for item in _users_lines(goal)}
    reached = {each.name for each in packages if {each.name, each.asked_as} & users}
    while more := {
        each.name
        for each in packages
        if each.name not in {*reached, "torch"} and reached.intersection(each.needed_by)
    }:
        reached |= more
    lacking = (
        each for each in packages if each.name in reached and not each.hashed_by(requirements.all)
    )
    _require_none((f"{each.name}=={each.version}" for each in lacking), catalog)
    # The plan does not record pip's own constraints, so staging would not see their hashes.
    of_pip = [item for item in requirements.constraints if item.origin.startswith("pip's")]
    for package in packages:
        for item in package.hashed_by(of_pip) if package.is_listed else ():
            if f"sha256:{package.sha256}" not in item.allowed_hashes:
                fetch_locked(package, catalog, [item])


def _users_lines(goal: Goal) -> list[Requirement]:
    settled = (PROJECT, goal.inputs.lock.path if goal.inputs.lock else None)
    return [item for item in goal.inputs.requirements.direct if item.origin not in settled]


def _require_none(unhashed: Iterable[str], catalog: Catalog) -> None:
    origin = catalog.index.settings.require_hashes
    if origin and (names := sorted(set(unhashed))):
        raise InputError(
            f"{origin} requires hashes, and these have none: {', '.join(names)}.",
            "Pin each with == and --hash=sha256:...; `uv pip compile --generate-hashes` writes "
            "such a file. A folder or a repository cannot have a hash.",
        )

"""Decides whether a package is far behind its newest release."""

from collections.abc import Callable, Iterable, Sequence

from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement, specifiers_by_name
from studio_installer.model.versions import (
    is_prerelease,
    major_minor,
    public_version,
    same_version,
    satisfies,
    version_order,
)

_FAR_IN_SERIES = 3
_FAR_IN_DAYS = 180


def far_newer_release(version: str, files: Sequence[PackageFile]) -> str | None:
    """Returns the newest version among `files` if `version` is far behind it, or else None.

    Far means a major version or three minor series, and also half a year if the index gives upload
    dates.
    """
    finals = [file for file in files if not (file.yanked or is_prerelease(file.version))]
    later = [file for file in finals if version_order(file.version) > version_order(version)]
    if not later:
        return None
    newest = max(later, key=lambda file: version_order(file.version))
    series = {major_minor(file.version) for file in later} - {major_minor(version)}
    if len(series) < _FAR_IN_SERIES and major_minor(newest.version)[0] == major_minor(version)[0]:
        return None
    own_days = (file.upload_day for file in files if same_version(file.version, version))
    own_day = next(filter(None, own_days), None)
    newest_day = newest.upload_day
    is_recent = own_day and newest_day and (newest_day - own_day).days < _FAR_IN_DAYS
    return None if is_recent else newest.version


def overlooked_release(
    package: LockedPackage,
    plan: Plan,
    files: Sequence[PackageFile],
    dependencies_of: Callable[[str, str], Iterable[Requirement]],
) -> str | None:
    """Returns a far newer version, with a wheel, that the request and all dependents allow.

    To keep one of a package's dependencies at its newest release, the resolver may go back years to
    a release of the package that allows it.
    """
    wheels = [file for file in files if file.is_wheel]
    if far_newer_release(package.version, wheels) is None:
        return None
    requirements = list(plan.active_requirements.all)
    for dependent in package.needed_by:
        requirements += dependencies_of(dependent, plan.versions[dependent])
    specifier = specifiers_by_name(requirements).get(package.name, "")
    admitted = [file for file in wheels if satisfies(file.version, specifier)]
    return far_newer_release(package.version, admitted)


def newer_releases(version: str, files: Iterable[PackageFile], python: str) -> list[str]:
    """Returns the final releases for this Python that are newer than `version`, oldest first."""
    files = (file for file in files if satisfies(python, file.requires_python or ""))
    own = version_order(public_version(version))
    finals = {file.version for file in files if not (file.yanked or is_prerelease(file.version))}
    newer = (each for each in finals if version_order(public_version(each)) > own)
    return sorted(newer, key=version_order)


def what_holds(
    name: str,
    newer: str,
    plan: Plan,
    dependencies_of: Callable[[str, str], Iterable[Requirement]],
) -> str | None:
    """Says which requirements and dependent packages exclude a newer version, if any do."""
    limits = list(plan.active_requirements.all)
    for package in plan.packages:
        if package.name == name:
            for dependent in package.needed_by:
                limits += dependencies_of(dependent, plan.versions[dependent])
    holders = dict.fromkeys(
        f"{item.origin} ({item.specifier})"
        for item in limits
        if item.name == name and not satisfies(newer, item.specifier)
    )
    return f"It is held by {', '.join(holders)}." if holders else None

"""Picks earlier releases of a package to try, when its newest one does not work."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from studio_installer.model.packages import PackageFile
from studio_installer.model.versions import is_prerelease, major_minor, version_order

# Steps that double reach an old release in few rounds.
_SERIES_BACK = (0, 1, 3, 7)


def final_wheels(files: Iterable[PackageFile]) -> list[PackageFile]:
    """Returns the files that the search may take, newest first."""
    usable = (f for f in files if f.is_wheel and not (f.yanked or is_prerelease(f.version)))
    return sorted(usable, key=lambda file: version_order(file.version), reverse=True)


def wheels_below(version: str, files: Sequence[PackageFile]) -> list[PackageFile]:
    """Returns a wheel of each final release that is older than `version`, newest first."""
    return [f for f in final_wheels(files) if version_order(f.version) < version_order(version)]


def ladder(wheels: Sequence[PackageFile]) -> list[str]:
    """Returns the newest release of some series, and of the major version before theirs."""
    series = [next(group).version for _, group in groupby(wheels, lambda f: major_minor(f.version))]
    majors = [next(group) for _, group in groupby(series, lambda each: major_minor(each)[0])]
    first, *later = [series[back] for back in _SERIES_BACK if back < len(series)] or [""]
    return list(dict.fromkeys(filter(None, [first, *majors[1:2], *later])))

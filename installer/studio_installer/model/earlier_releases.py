"""Picks earlier releases of a package to try, when its newest one does not work."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from studio_installer.model.packages import PackageFile
from studio_installer.model.versions import is_prerelease, major_minor, version_order

# How many series to go back. The steps double, to reach an old release in few rounds.
_SERIES_BACK = (0, 1, 3, 7)


def final_wheels(files: Iterable[PackageFile]) -> list[PackageFile]:
    """Returns the wheels that are neither yanked nor pre-releases, newest first."""
    usable = (f for f in files if f.is_wheel and not (f.yanked or is_prerelease(f.version)))
    return sorted(usable, key=lambda file: version_order(file.version), reverse=True)


def wheels_below(version: str, files: Sequence[PackageFile]) -> list[PackageFile]:
    """Returns the `final_wheels` that are older than `version`, newest first."""
    return [f for f in final_wheels(files) if version_order(f.version) < version_order(version)]


def ladder(wheels: Sequence[PackageFile]) -> list[str]:
    """Picks a few versions to try, in order, from wheels that are sorted newest first.

    A series is all releases with the same major and minor version. The picks are the newest
    release, the newest of the previous major version, and the newest of a few older series.
    """
    series = [next(group).version for _, group in groupby(wheels, lambda f: major_minor(f.version))]
    majors = [next(group) for _, group in groupby(series, lambda each: major_minor(each)[0])]
    picked = [series[back] for back in _SERIES_BACK if back < len(series)]
    in_order = [*picked[:1], *majors[1:2], *picked[1:]]
    return list(dict.fromkeys(version for version in in_order if version))

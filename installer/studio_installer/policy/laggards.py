"""Which of the packages that the user named are far behind their newest release."""

from collections.abc import Sequence

from studio_installer.model.packages import PackageFile
from studio_installer.model.versions import is_prerelease, major_minor, same_version, version_order

_FAR_IN_SERIES = 3
_FAR_IN_DAYS = 180


def far_newer_release(version: str, files: Sequence[PackageFile]) -> str | None:
    """Returns the newest of some releases, if a version is far behind it.

    That is a major version or three series, and half a year too where the index gives dates.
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
    own_day, newest_day = next(filter(None, own_days), None), newest.upload_day
    is_recent = own_day and newest_day and (newest_day - own_day).days < _FAR_IN_DAYS
    return None if is_recent else newest.version

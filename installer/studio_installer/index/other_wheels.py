"""Explains which machines a release has wheels for, when it has none for this one."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from studio_installer.model.host import Host
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.tags import WheelRanks
from studio_installer.model.versions import release_numbers, satisfies
from studio_installer.tables.lookups import python_series

_HIGHEST_GLIBC = "2.99"
_HIGHEST_PATCH = 99


class OtherWheels(NamedTuple):
    """What this machine would need in order to use a release's wheels, worded for the user."""

    sentence: str
    fix: str
    pythons: tuple[str, ...] = ()
    """The Python versions that have a wheel, best first."""


def other_wheels(
    wanted: str, wheels: Sequence[PackageFile], host: Host, tables: Tables
) -> OtherWheels | None:
    """Returns the Python versions or the glibc version that these wheels need.

    Returns None if one of the wheels fits this host, or if all are for other platforms.
    """
    if _fitting(wheels, host):
        return None
    with_new_glibc = _fitting(wheels, host._replace(glibc=_HIGHEST_GLIBC)) if host.glibc else []
    pythons = [
        each for each in python_series(tables) if _fitting(wheels, host._replace(python=each))
    ]
    if pythons:
        listed = ", ".join(sorted(pythons, key=release_numbers))
        return OtherWheels(
            f"{wanted} has wheels for Python {listed}, and none for {host.python}.",
            f"Pass --python {pythons[0]}, and a new --venv if this one exists.",
            tuple(pythons),
        )
    tags = " ".join(wheel.filename for wheel in with_new_glibc)
    if minors := [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", tags)]:
        return OtherWheels(
            f"{wanted} has wheels only for glibc 2.{min(minors)} or newer, and this system has "
            f"{host.glibc}.",
            "Use a newer system or a container, or a release that has a wheel for this one.",
        )
    return None


def _fitting(wheels: Sequence[PackageFile], host: Host) -> list[PackageFile]:
    rank = WheelRanks(host)
    python = f"{host.python_release}.{_HIGHEST_PATCH}"
    return [
        wheel
        for wheel in wheels
        if rank(wheel.filename) is not None and satisfies(python, wheel.requires_python or "")
    ]

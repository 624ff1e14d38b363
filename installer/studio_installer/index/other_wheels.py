"""For which machines a release has wheels, where it has none for this one."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from studio_installer.model.host import Host
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.tags import WheelRanks
from studio_installer.model.versions import release_numbers, satisfies
from studio_installer.tables.lookups import python_series


class OtherWheels(NamedTuple):
    """What this machine would need, for some wheels to fit it."""

    sentence: str
    fix: str
    pythons: tuple[str, ...] = ()
    """The versions of Python that would do, best first."""


def other_wheels(
    wanted: str, wheels: Sequence[PackageFile], host: Host, tables: Tables
) -> OtherWheels | None:
    """Returns the Pythons or the glibc that some wheels need.

    It returns None if one of them fits this host, or if they are for other systems altogether.
    """
    if _fitting(wheels, host):
        return None
    with_new_glibc = _fitting(wheels, host._replace(glibc="2.99")) if host.glibc else []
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
    rank, python = WheelRanks(host), f"{host.python_release}.99"
    return [
        wheel
        for wheel in wheels
        if rank(wheel.filename) is not None and satisfies(python, wheel.requires_python or "")
    ]

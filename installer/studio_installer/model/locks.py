"""A lock that a studio publishes: what it holds for many machines, and for one."""

from collections.abc import Mapping
from typing import NamedTuple

from studio_installer.model.host import Host
from studio_installer.model.packages import LockedPackage
from studio_installer.model.torch import Build


class LockedMachine(NamedTuple):
    """One machine that a lock of ours was resolved for."""

    host: Host
    extra: str = ""
    """The lock's extra that has its torch; empty without torch."""
    archs: tuple[str, ...] = ()
    """Those of its GPUs."""
    serves_other_archs: bool = True
    """False if its packages hold the kernels of its own GPUs alone."""
    required: tuple[str, ...] = ()
    """The packages that were asked for by name, and must work."""
    optional: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Those that were asked for, and that a rule or their own failure keeps out."""
    commits: Mapping[str, str] = {}
    """The commit of each branch or tag, by the key of its requirement."""
    packages: tuple[LockedPackage, ...] = ()

    @property
    def torch(self) -> LockedPackage | None:
        """Its torch."""
        return next((package for package in self.packages if package.name == "torch"), None)


class LockedStack(NamedTuple):
    """The part of a lock that this machine gets."""

    path: str
    key: str
    """Of all that the choice depended on. While it stays the same, the lock is not parsed."""
    build: Build | None
    machine: LockedMachine
    other_hashes: Mapping[str, tuple[str, ...]] = {}

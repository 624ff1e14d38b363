"""A lock that a studio publishes: what it holds for many machines, and for one."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.host import Host
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Held, Plan
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.torch import TorchBuild


class LockedFeature(NamedTuple):
    """What one optional extra or group adds to a machine's part of a lock."""

    required: tuple[str, ...] = ()
    """The packages that it asks for by name."""
    added: tuple[str, ...] = ()
    """All packages that a user gets only with it, or with another such feature."""
    extras_asked: tuple[str, ...] = ()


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
    extras_asked: tuple[str, ...] | None = None
    """Each extra that was asked for, such as `trl[peft]`. None if the lock does not say."""
    features: Mapping[ExtraOrGroup, LockedFeature] = {}
    """The project's extras and groups that are there only for the users who ask for them."""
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
    build: TorchBuild | None
    machine: LockedMachine
    other_hashes: Mapping[str, tuple[str, ...]] = {}


class UnusedLock(NamedTuple):
    """A project's uv.lock that this machine cannot follow."""

    key: str
    """Of all that this verdict depended on. While it stays the same, the lock is not parsed."""
    reason: str
    versions: Mapping[str, str] = {}
    """Its releases, which a resolution keeps wherever they fit."""
    commits: Mapping[str, str] = {}
    """By the key of their requirement."""


class TestedVenv(NamedTuple):
    """The verified venv that a lock or a bundle starts from."""

    root: Path
    plan: Plan
    python: str
    platform: str


class StartingPoint(NamedTuple):
    """What the plan for one machine keeps, wherever it fits."""

    versions: Mapping[str, str] = {}
    commits: Mapping[str, str] = {}
    """By the key of its requirement."""
    filenames: frozenset[str] = frozenset()
    holds: tuple[Held, ...] = ()

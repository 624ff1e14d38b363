"""The contents of a lock file that a studio publishes, and the part that one machine uses."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.host import Host
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Held, Plan
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.tools import LockedTool
from studio_installer.model.torch import TorchBuild


class LockedFeature(NamedTuple):
    """What one optional extra or group adds to a machine's part of a lock file."""

    required: tuple[str, ...] = ()
    """The packages that it requires directly."""
    added: tuple[str, ...] = ()
    """The packages that a user gets only with this or another optional extra or group."""
    extras_asked: tuple[str, ...] = ()


class LockedMachine(NamedTuple):
    """One machine that a lock file written by the `lock` command was resolved for."""

    host: Host
    extra: str = ""
    """The lock file's extra that selects this machine's torch. Empty without torch."""
    archs: tuple[str, ...] = ()
    """The architectures of its GPUs."""
    serves_other_archs: bool = True
    """False if its packages contain kernels only for its own GPUs."""
    required: tuple[str, ...] = ()
    """The packages that were requested directly, and must work."""
    optional: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """The requested packages that a rule or their own failure keeps out."""
    commits: Mapping[str, str] = {}
    """The commit of each branch or tag, by the key of its requirement."""
    extras_asked: tuple[str, ...] | None = None
    """Each requested extra, such as `trl[peft]`. None if the lock file does not record them."""
    features: Mapping[ExtraOrGroup, LockedFeature] = {}
    """The project's extras and groups that are installed only for users who select them."""
    packages: tuple[LockedPackage, ...] = ()
    tools: tuple[LockedTool, ...] = ()
    """Every row of a native tool that may serve this machine, in the order to try them."""

    @property
    def torch(self) -> LockedPackage | None:
        """The locked torch package, if there is one."""
        return next((package for package in self.packages if package.name == "torch"), None)


class LockedStack(NamedTuple):
    """The part of a lock file that applies to this machine."""

    path: str
    key: str
    """A digest of all inputs to this choice. While it is unchanged, the file is not parsed."""
    build: TorchBuild | None
    machine: LockedMachine
    other_hashes: Mapping[str, tuple[str, ...]] = {}


class UnusedLock(NamedTuple):
    """A project's uv.lock that cannot be installed on this machine."""

    key: str
    """A digest of all inputs to this decision. While it is unchanged, the file is not parsed."""
    reason: str
    versions: Mapping[str, str] = {}
    """The locked versions, which a resolution prefers wherever they fit."""
    commits: Mapping[str, str] = {}
    """The commit of each repository, by the key of its requirement."""


class TestedVenv(NamedTuple):
    """The verified venv that a lock file or a bundle starts from."""

    root: Path
    plan: Plan
    python: str
    platform: str


class StartingPoint(NamedTuple):
    """The earlier choices that the plan for one machine keeps, wherever they fit."""

    versions: Mapping[str, str] = {}
    commits: Mapping[str, str] = {}
    """The commit of each repository, by the key of its requirement."""
    filenames: frozenset[str] = frozenset()
    holds: tuple[Held, ...] = ()

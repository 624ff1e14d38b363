"""What a venv or a bundle remembers between runs."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from studio_installer.model.evidence import Capability
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.installed import Dist
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request
from studio_installer.model.stored import StoredAs
from studio_installer.model.surroundings import ProjectCode, Shell


class Resolution(NamedTuple):
    """A request and its resolved plan: all that a bundle stores, and the core of a `State`."""

    request: Request
    inputs: Inputs
    plan: Plan
    python: str
    platform: str
    bundled_inputs: Annotated[Inputs | None, StoredAs("carried")] = None
    """A bundle's requirements, which a venv made from it keeps even if the bundle is deleted."""

    @property
    def description(self) -> str:
        """The machine that it is for, in a line."""
        torch = f", torch {self.plan.build.version}" if self.plan.build else ""
        archs = f" for {' '.join(self.plan.archs)}" if self.plan.archs else ""
        return f"Python {self.python} on {self.platform}{torch}{archs}"

    def is_for_python(self, host: Host) -> bool:
        """Whether its packages run on the host's Python."""
        return host._replace(python=self.python).python_abi == host.python_abi


class UpdateHolds(NamedTuple):
    """What keeps a studio at a release that is not its newest."""

    commit: str = ""
    """The commit that `rollback` returned to. While it is checked out, a start does not update."""
    files: str = ""
    """A checksum of what the studio's files asked for, if `rollback` undid only the packages.

    While they ask for the same, the venv keeps its own requirements.
    """
    failed_commit: str = ""
    """A commit that could not be installed. A start does not try it again."""


class State(NamedTuple):
    """What a venv saved at its last commit."""

    resolution: Resolution
    prefix: str
    """The path of the venv at that time."""
    interpreter: str = ""
    verified: str = ""
    """A description of what verification did."""
    capabilities: Mapping[str, Capability] = {}
    passed_checks: tuple[str, ...] | None = None
    """The titles of the checks that passed. None if an older installer saved no list."""
    verified_digest: str = ""
    """A digest of everything that the verification depended on."""
    verified_archs: tuple[str, ...] | None = None
    """The GPU architectures that were verified. None if no GPU was tried."""
    preinstalled: Annotated[tuple[str, ...], StoredAs("theirs")] = ()
    """Locked packages that the installer found in the venv, and never removes as unneeded."""
    tolerated: tuple[str, ...] = ()
    """The keys of problems in the user's own packages that could not be repaired."""
    hooks: tuple[str, ...] | None = None
    """The identities of the start-up hooks. None if an older installer saved no list."""
    shells: tuple[Shell, ...] = ()
    """The shells in which the venv has passed its checks since then, latest first."""
    code: Mapping[str, ProjectCode] = {}
    """The checksums of each local project's folder, when it last passed its checks."""
    lock_checksum: int = 0
    written: dict[str, str] = {}
    """The hash of each file that the installer wrote and no package owns, such as `activate`."""
    previous: str | None = None
    """The work folder that contains the previous generation."""
    bundle: int | None = None
    """The identity of the bundle that it was installed from."""
    update_holds: UpdateHolds = UpdateHolds()


class Saved(NamedTuple):
    """What could be read of a venv's records. The request and versions can survive a lost state."""

    state: State | None = None
    request: Request | None = None
    versions: dict[str, str] = {}
    damaged: tuple[str, ...] = ()
    """The records that are missing or damaged."""


class DisplacedPackage(NamedTuple):
    """A package that a change replaced or removed, and the folder that its files were moved to."""

    folder: str
    dist: Dist
    is_users: bool = False
    """True if no known source offers it. It is then set aside when its generation is deleted."""


class CheckoutMove(NamedTuple):
    """A move of a studio's git checkout from one commit to another."""

    folder: str
    before: str
    after: str
    branch_before: str | None = None
    """None if the checkout was on no branch, as at a tag."""
    branch_after: str | None = None

    @property
    def reversed(self) -> "CheckoutMove":
        """The move that undoes this one."""
        return CheckoutMove(
            self.folder, self.after, self.before, self.branch_after, self.branch_before
        )


class Generation(NamedTuple):
    """What `rollback` returns to."""

    state: State | None
    """None if this generation is the venv as it was before the installer adopted it."""
    displaced: dict[str, DisplacedPackage]
    added: tuple[str, ...]
    checkout: CheckoutMove | None = None
    """How the studio's code moved with that change, if it was an update."""


class StepRecord(NamedTuple):
    """What one of a studio's steps and its inputs were like when it last succeeded."""

    contents: str = ""
    """A checksum of the step and of its input files."""
    stamps: str = ""
    """A checksum of the step and of those files' sizes and times, which is quicker to compare."""


class Bundle(NamedTuple):
    """The bundle that this copy of the installer is part of."""

    variants: tuple[Resolution, ...]
    """One resolution for each kind of machine that it was made for."""
    checksum: int
    files: dict[str, str] = {}
    """The hash of each of the bundle's files, except the wheels."""
    chosen: int = 0
    """The position of the variant for this machine."""

    @property
    def resolution(self) -> Resolution:
        """The variant for this machine."""
        return self.variants[self.chosen]

    @property
    def identity(self) -> int:
        """A number for this bundle and its chosen variant, which a venv saves."""
        return self.checksum + self.chosen

    def variant_in(self, state: State | None) -> int | None:
        """Returns the position of the variant that a venv was made from, if it is one of these."""
        position = state.bundle - self.checksum if state and state.bundle is not None else -1
        return position if 0 <= position < len(self.variants) else None

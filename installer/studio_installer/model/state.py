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
    """A request and its answer: all that a bundle carries, and the core of a venv's state."""

    request: Request
    inputs: Inputs
    plan: Plan
    python: str
    platform: str
    bundled_inputs: Annotated[Inputs | None, StoredAs("carried")] = None
    """What a bundle's requirements said. They outlive the bundle in a venv made from it."""

    def is_for_python(self, host: Host) -> bool:
        """Whether its packages run on the host's Python."""
        return host._replace(python=self.python).python_abi == host.python_abi


class State(NamedTuple):
    """What a venv saved at its last commit."""

    resolution: Resolution
    prefix: str
    """Where the venv was."""
    interpreter: str = ""
    verified: str = ""
    """What verification did, in words."""
    capabilities: Mapping[str, Capability] = {}
    passed_checks: tuple[str, ...] | None = None
    """The titles of the checks that passed. None if the release that saved it kept no list."""
    verified_digest: str = ""
    """Of all that this verification depended on."""
    verified_archs: tuple[str, ...] | None = None
    """None if no GPU was tried."""
    preinstalled: Annotated[tuple[str, ...], StoredAs("theirs")] = ()
    """Locked packages that were here before us, and so are never removed as unneeded."""
    tolerated: tuple[str, ...] = ()
    """The keys of problems in the user's own packages that could not be repaired."""
    hooks: tuple[str, ...] | None = None
    """The identities of the start-up hooks. None if the release that saved it kept no list."""
    shells: tuple[Shell, ...] = ()
    """Those in which it has passed since then, the latest first."""
    code: Mapping[str, ProjectCode] = {}
    """Each local project's folder, as it last passed."""
    lock_checksum: int = 0
    written: dict[str, str] = {}
    """The hash of each file that we wrote and no package owns, such as an activation script."""
    previous: str | None = None
    """The work folder that holds the generation before this one."""
    bundle: int | None = None
    """The identity of the bundle that it was installed from."""


class Saved(NamedTuple):
    """The best that a venv's records say. The request and versions can outlive a lost state."""

    state: State | None = None
    request: Request | None = None
    versions: dict[str, str] = {}
    damaged: tuple[str, ...] = ()
    """The records that are missing or damaged."""


class DisplacedPackage(NamedTuple):
    """A package that a change replaced or removed, and the folder that now holds its files."""

    folder: str
    dist: Dist
    is_users: bool = False
    """No source is known to offer it, so it is set aside when its generation goes."""


class Generation(NamedTuple):
    """What `rollback` returns to."""

    state: State | None
    """None for the venv as we found it, before we adopted it."""
    displaced: dict[str, DisplacedPackage]
    added: tuple[str, ...]


class Bundle(NamedTuple):
    """The bundle that this copy of the installer is part of."""

    resolution: Resolution
    identity: int
    files: dict[str, str] = {}
    """The hash of each file of its own, apart from the wheels."""

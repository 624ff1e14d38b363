"""What a venv or a bundle remembers between runs."""

from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.model.installed import Dist
from studio_installer.model.packages import LockedPackage
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs, Wanted
from studio_installer.model.torch import Build


class Resolution(NamedTuple):
    """A request and its answer: all that a bundle carries, and the core of a venv's state."""

    request: Request
    inputs: Inputs
    wanted: Wanted
    packages: tuple[LockedPackage, ...]
    python: str
    platform: str
    build: Build | None = None
    archs: tuple[str, ...] = ()
    given_up: dict[str, str] = {}
    """Optional needs that could not be met, with the reason."""
    carried: Inputs | None = None


class State(NamedTuple):
    resolution: Resolution
    prefix: str
    interpreter: str = ""
    observed: dict[str, Any] = {}
    verified: str = ""
    verified_archs: tuple[str, ...] | None = None
    """None if no GPU was tried."""
    theirs: tuple[str, ...] = ()
    """Locked packages that were here before us, and so are never removed as unneeded."""
    tolerated: tuple[str, ...] = ()
    """Problems of the user's own packages that a repair could not mend."""
    site_listing: str = ""
    lock_checksum: int = 0
    previous: str | None = None
    bundle: int | None = None


class Saved(NamedTuple):
    state: State | None
    request: Request | None
    versions: dict[str, str]
    damaged: tuple[str, ...]


class DisplacedPackage(NamedTuple):
    folder: str
    dist: Dist


class Generation(NamedTuple):
    state: State | None
    """None for the venv as we found it, before we adopted it."""
    kept: dict[str, DisplacedPackage]
    added: tuple[str, ...]


class Bundle(NamedTuple):
    folder: Path
    resolution: Resolution
    identity: int

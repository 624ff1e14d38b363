"""torch builds, and the choice among them."""

from typing import Literal, NamedTuple

from studio_installer.model.errors import NoTorchError
from studio_installer.model.host import Gpu
from studio_installer.model.packages import PackageFile
from studio_installer.model.versions import local_label


class Build(NamedTuple):
    backend: str
    variant: str
    """The tables' name for it. An unlabelled wheel has one too."""
    version: str
    index_path: str = ""
    """An index_root's name and a path below it; empty if it lives on the default index."""
    extras: tuple[str, ...] = ()
    serves: tuple[str, ...] = ()
    on_default_index: bool = False
    provenance: Literal["vendor", "configured", "adopted"] = "vendor"
    source: str = ""
    stands_in: bool = False
    """A GPU wheel on a host with no GPU, for want of a CPU one."""
    requires: tuple[str, ...] | None = None

    @property
    def shown_variant(self) -> str:
        return local_label(self.version) or self.backend


class Obstacle(NamedTuple):
    kind: Literal["kernels", "system", "python", "driver"]
    have: str
    need: str


class Verdict(NamedTuple):
    build: Build
    obstacles: tuple[Obstacle, ...]


class TorchConstraints(NamedTuple):
    backend: str = "auto"
    """A backend or a variant."""
    torch: str = ""
    archs: tuple[str, ...] = ()
    preferred_variant: str = ""
    """A variant that wins if it is usable, as one named in a freeze."""


class Selection(NamedTuple):
    backend: str
    constraints: TorchConstraints
    archs: tuple[str, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    builds: tuple[Build, ...] = ()
    rejected: tuple[Verdict, ...] = ()
    unverified: str | None = None
    """Why the GPU cannot be tried on this machine now."""
    refusal: NoTorchError | None = None


class TorchCandidate(NamedTuple):
    build: Build
    file: PackageFile | None
    """None for the torch that is installed already."""
    warning: str | None = None

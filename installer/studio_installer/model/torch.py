"""torch builds, and the choice among them."""

from typing import Annotated, Literal, NamedTuple

from studio_installer.model.errors import NoTorchError
from studio_installer.model.facts import Facts
from studio_installer.model.host import Gpu
from studio_installer.model.packages import PackageFile
from studio_installer.model.stored import StoredAs
from studio_installer.model.versions import local_label, release_in, satisfies


class TorchBuild(NamedTuple):
    """One release of torch in one variant, such as 2.11.0+cu130."""

    backend: str
    variant: str
    """The tables' name for it. An unlabelled wheel has one too."""
    version: str
    index_path: str = ""
    """An index_root's name and a path below it; empty if it lives on the default index."""
    extras: tuple[str, ...] = ()
    """Those that bring its kernels, where a build is split by architecture."""
    serves: tuple[str, ...] = ()
    """The architectures of this host's GPUs that it has kernels for."""
    on_default_index: bool = False
    provenance: Annotated[Literal["vendor", "configured", "adopted"], StoredAs("origin")] = "vendor"
    """The vendor's index, one of the user's sources, or a venv that something else made."""
    source: str = ""
    stands_in: bool = False
    """A GPU wheel on a host with no GPU, for want of a CPU one."""
    requires: tuple[str, ...] | None = None
    """The names that its wheel depends on; None until its metadata has been read."""

    @property
    def shown_variant(self) -> str:
        """The `variant` of the result event: its label, or its backend if it has none."""
        return local_label(self.version) or self.backend


class Obstacle(NamedTuple):
    """One reason why a build cannot run on a host."""

    kind: Literal["kernels", "system", "python", "driver"]
    have: str
    need: str
    """What would do instead; empty if nothing would."""


class Verdict(NamedTuple):
    """A build, with all that keeps it from running on a host."""

    build: TorchBuild
    obstacles: tuple[Obstacle, ...]


class TorchConstraints(NamedTuple):
    """What the request and the user's files ask of torch."""

    backend: str = "auto"
    """A backend or a variant."""
    specifier: str = ""
    """The user's own limits, by PEP 440."""
    floor: str = ""
    """The stack's range of releases."""
    archs: tuple[str, ...] = ()
    preferred_variant: str = ""
    """It wins if it is usable, as one named in a freeze does."""
    hashes: frozenset[str] = frozenset()
    nightly: bool = False
    """Nightly builds are looked for, and rank by their version."""
    origins: tuple[str, ...] = ()
    """Where the `specifier` comes from, such as a file and its line."""

    def admits(self, version: str) -> bool:
        """Whether this version of torch may be chosen."""
        return release_in(version, self.floor) and satisfies(version, self.specifier)

    def rules_out(self, file: PackageFile) -> bool:
        """Whether a wheel's listed hash shows that it is none of those that the user allows."""
        are_comparable = file.sha256 and all(text.startswith("sha256:") for text in self.hashes)
        return bool(self.hashes and are_comparable) and f"sha256:{file.sha256}" not in self.hashes

    @property
    def who_asks(self) -> str:
        """A sentence that names the origins, with a space before it, or nothing."""
        if not self.origins:
            return ""
        return f" torch{self.specifier} is from {' and '.join(self.origins)}."

    @property
    def limits(self) -> str:
        """All limits on the version, as one specifier for messages."""
        return ",".join(dict.fromkeys(filter(None, (self.floor, self.specifier))))


class Selection(NamedTuple):
    """The builds that suit a host, best first, and why the others do not."""

    backend: str
    constraints: TorchConstraints
    archs: tuple[str, ...] = ()
    """The architectures to serve."""
    gpus: tuple[Gpu, ...] = ()
    builds: tuple[TorchBuild, ...] = ()
    rejected: tuple[Verdict, ...] = ()
    unverified: str | None = None
    """Why the GPU cannot be tried on this machine now."""
    refusal: NoTorchError | None = None
    """Why there is no build. It is not raised here, as a venv's own torch may yet do."""


class TorchCandidate(NamedTuple):
    """A build whose wheel really exists."""

    build: TorchBuild
    file: PackageFile | None = None
    """None for the torch that is installed already."""
    warning: str | None = None
    facts: Facts = {}
    """What is predicted of it, by which the files that fit it are told."""
    ends_tier: bool = False
    """Those after it are tried only if none up to it resolves."""

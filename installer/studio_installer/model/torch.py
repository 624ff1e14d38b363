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
    """The variant's name in the tables. A wheel without a local label has a variant too."""
    version: str
    index_path: str = ""
    """An `index_root`'s name and a path below it. Empty if the build is on the default index."""
    extras: tuple[str, ...] = ()
    """The extras that install its kernels, if the build is split by GPU architecture."""
    serves: tuple[str, ...] = ()
    """The architectures of this host's GPUs that it has kernels for."""
    on_default_index: bool = False
    provenance: Annotated[Literal["vendor", "configured", "adopted"], StoredAs("origin")] = "vendor"
    """Where it comes from: the vendor's index, a user's source, or another tool's venv."""
    source: str = ""
    stands_in: bool = False
    """True for a GPU wheel that is used on a host without a GPU, as there is no CPU wheel."""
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
    """What the build needs instead. Empty if nothing would help."""


class Verdict(NamedTuple):
    """A build, with every reason why it cannot run on a host."""

    build: TorchBuild
    obstacles: tuple[Obstacle, ...]


class TorchConstraints(NamedTuple):
    """What the request and the user's files require of torch."""

    backend: str = "auto"
    """A backend or a variant."""
    specifier: str = ""
    """The user's own PEP 440 specifier."""
    floor: str = ""
    """The range of releases that the stack supports."""
    archs: tuple[str, ...] = ()
    preferred_variant: str = ""
    """A variant that is chosen if it is usable, such as the one in `pip freeze` output."""
    hashes: frozenset[str] = frozenset()
    nightly: bool = False
    """If true, nightly builds are considered too, and rank by their version."""
    origins: tuple[str, ...] = ()
    """Where the `specifier` comes from, such as a file and its line."""

    def admits(self, version: str) -> bool:
        """Whether this version of torch may be chosen."""
        return release_in(version, self.floor) and satisfies(version, self.specifier)

    def rules_out(self, file: PackageFile) -> bool:
        """Whether a wheel's listed hash shows that it is none of those that the user allows."""
        if not self.hashes or not file.sha256:
            return False
        are_comparable = all(text.startswith("sha256:") for text in self.hashes)
        return are_comparable and f"sha256:{file.sha256}" not in self.hashes

    @property
    def who_asks(self) -> str:
        """A sentence that lists the origins, with a leading space. Empty if there are none."""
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
    """Why there is no build. It is not raised yet, as the venv's existing torch may still work."""


class TorchCandidate(NamedTuple):
    """A build whose wheel really exists."""

    build: TorchBuild
    file: PackageFile | None = None
    """None for the torch that is installed already."""
    warning: str | None = None
    facts: Facts = {}
    """The facts predicted for this build, which decide which files of other packages fit it."""
    ends_tier: bool = False
    """If true, later candidates are tried only if neither this nor an earlier one resolves."""

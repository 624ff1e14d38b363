"""The objects that a profile's adapter is given. Adapters may import them for annotations."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.requirements.reader import RequirementsReader

# The kinds of requirement, as adapters name them.
_MODES = ("requirements", "constraints", "overrides", "no_deps")


class StudioPackages(Protocol):
    """Looks up the versions and files of a studio's own packages, installed or not."""

    def version_of(self, name: str, specifier: str, *, newest: bool) -> str:
        """Implements `Studio.version_of`."""

    def files_of(self, name: str, version: str, folders: tuple[str, ...]) -> Path:
        """Implements `Studio.files_of`."""


class Studio:
    """The argument of an adapter's `requirements` function. Its public names are never removed."""

    def __init__(
        self, environ: Mapping[str, str], host: Host, packages: StudioPackages, *, no_torch: bool
    ) -> None:
        self.environ = environ
        self.platform = host.platform
        self.no_torch = no_torch
        self._packages = packages
        self._reader = RequirementsReader(host, environ)
        self._added: dict[str, list[Requirement]] = {mode: [] for mode in _MODES}
        self._flags: list[str] = []

    def add(
        self, mode: str, requirement: str, *, optional: bool = False, verify: bool = False
    ) -> None:
        """Adds one requirement line. With `verify`, the package must be importable.

        `mode` is "requirements", "constraints", "overrides" or "no_deps".
        """
        if parsed := self._reader.line(requirement, "the profile"):
            self._added[mode].append(parsed._replace(optional=optional, verify=verify))

    def add_file(
        self, mode: str, path: Path, *, optional: bool = False, verify: bool = False
    ) -> None:
        """Adds every line of a requirements file."""
        for parsed in self._reader.read([str(path)]):
            self._added[mode].append(parsed._replace(optional=optional, verify=verify))

    def flag(self, name: str) -> None:
        """Adds a word to the fact `profile.flags`, which the profile's rules can test."""
        self._flags.append(name)

    def version_of(self, name: str, specifier: str = "", *, newest: bool) -> str:
        """Returns the installed or locked version if it matches, or else the newest that does.

        With `newest`, the newest matching version is preferred.
        """
        return self._packages.version_of(normalize(name), specifier, newest=newest)

    def files_of(self, name: str, version: str, folders: tuple[str, ...]) -> Path:
        """Returns a cached copy of some of a package's folders, whether or not it is installed.

        The path is always the same for one name and version.
        """
        return self._packages.files_of(normalize(name), version, folders)

    def inputs(self) -> Inputs:
        """Returns everything that the adapter has added."""
        requirements = Requirements(
            install=tuple(self._added["requirements"]),
            constraints=(*self._added["constraints"], *self._reader.constraints),
            overrides=tuple(self._added["overrides"]),
            no_deps=tuple(self._added["no_deps"]),
        )
        return Inputs(requirements, replaces_stack=True, profile_flags=tuple(self._flags))


class InstalledVenv(NamedTuple):
    """The argument of an adapter's `completion_files` function."""

    environ: Mapping[str, str]
    root: Path
    site: Path
    no_torch: bool
    versions: Mapping[str, str]
    python: str
    backend: str = "auto"
    """The backend or the variant that was requested."""

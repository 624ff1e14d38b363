"""What a studio declares in its pyproject.toml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from studio_installer.model.sources import NamedSource, Role, SourceOptions
from studio_installer.model.tables import Condition


class Feature(NamedTuple):
    """An extra or a dependency group."""

    kind: Literal["extra", "group"]
    name: str

    def __str__(self) -> str:
        return f"--{self.kind} {self.name}"


class PackageSource(NamedTuple):
    """One entry of `[tool.uv.sources]`: where a dependency comes from, and when."""

    index_name: str | None = None
    url: str | None = None
    """Of a file, a folder or a repository, as a requirement would name it."""
    editable: bool = False
    marker: str | None = None
    feature: Feature | None = None


class ProjectIndex(NamedTuple):
    """One entry of `[[tool.uv.index]]`."""

    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False
    is_flat: bool = False
    origin: str = ""

    def as_source(self, role: Role) -> NamedSource:
        """Returns it as a source, with this role unless it is the default or a page of links."""
        role = "links" if self.is_flat else "general" if self.default else role
        return NamedSource(role, self.url, self.origin)


class BuildNeeds(NamedTuple):
    """What a project adds to the build of one package."""

    requires: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}


class UvSettings(NamedTuple):
    """What holds of `[tool.uv]`."""

    sources: Mapping[str, tuple[PackageSource, ...]] = {}
    indexes: tuple[ProjectIndex, ...] = ()
    options: SourceOptions = SourceOptions()
    """All but the `indexes`."""
    conflicts: tuple[frozenset[Feature], ...] = ()
    overrides: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()
    build_needs: Mapping[str, BuildNeeds] = {}
    default_groups: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    honoured: tuple[str, ...] = ()
    """The keys that were given, and that hold only for a project of the user's own."""
    ignored: tuple[str, ...] = ()
    """Each setting that could change the result, and that never holds."""


class ProjectCase(NamedTuple):
    """What a studio adds on the machines on which a condition holds."""

    when: Condition
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    verify: tuple[str, ...] = ()


class StudioTable(NamedTuple):
    """`[tool.studio-installer]`. Its paths are absolute."""

    venv: str | None = None
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    lock: str | None = None
    verify: tuple[str, ...] = ()
    cases: tuple[ProjectCase, ...] = ()


class Project(NamedTuple):
    """A pyproject.toml, before any marker is applied."""

    file: Path
    name: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()
    features: Mapping[Feature, tuple[str | Feature, ...]] = {}
    """The lines of each, and the groups that it includes."""
    is_dynamic: bool = False
    """Only a build can tell its dependencies or its extras."""
    is_package: bool = True
    """It is installed itself, beside its dependencies."""
    has_unbuilt_commands: bool = False
    """It declares commands, and says neither how to build it nor that it is no package."""
    uv: UvSettings = UvSettings()
    table: StudioTable | None = None

    @property
    def folder(self) -> Path:
        """Where its paths start from."""
        return self.file.parent

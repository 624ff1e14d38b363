"""What a project declares in its pyproject.toml, and the workspace that it belongs to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from studio_installer.model.sources import NamedSource, Role, SourceOptions
from studio_installer.model.stored import NOT_STORED, StoredAs
from studio_installer.model.tables import Condition

DEFAULT_ENTRY = "default"
"""The entry of a studio's `run` table that starts the studio."""


class ExtraOrGroup(NamedTuple):
    """An extra or a dependency group."""

    kind: Literal["extra", "group"]
    name: str

    def __str__(self) -> str:
        return f"--{self.kind} {self.name}"


FeatureLines = Mapping[ExtraOrGroup, tuple[str | ExtraOrGroup, ...]]
"""The requirements of each extra and group, and the groups that it includes."""


class Refusal(NamedTuple):
    """A deferred error for an unsupported setting. It is raised only if the setting matters."""

    message: str
    fix: str


class ProjectIndex(NamedTuple):
    """One entry of `[[tool.uv.index]]` or `[[tool.poetry.source]]`."""

    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False
    is_flat: bool = False
    origin: str = ""
    exclude_newer: tuple[tuple[str, str], ...] = ()
    absent_statuses: tuple[int, ...] = ()

    def as_source(self, role: Role) -> NamedSource:
        """Returns the index as a source, with this role unless it is flat or the default."""
        if self.is_flat:
            return self._with_role("links")
        return self._with_role("general" if self.default else role)

    def bound_to(self, package: str) -> NamedSource:
        """Returns the index as the only source of a package."""
        source = self._with_role("bound-links" if self.is_flat else "bound-index")
        return source._replace(packages=(package,))

    def _with_role(self, role: Role) -> NamedSource:
        return NamedSource(
            role,
            self.url,
            self.origin,
            name=self.name,
            exclude_newer=self.exclude_newer,
            absent_statuses=self.absent_statuses,
        )


class PackageSource(NamedTuple):
    """Where a dependency comes from (an index, a URL or a workspace), and when that applies."""

    origin: str
    from_index: ProjectIndex | None = None
    url: str | None = None
    """The URL of a file, a folder or a repository, as a requirement would spell it."""
    workspace: Path | None = None
    """The folder of a project whose workspace has the dependency as a member."""
    editable: bool = False
    is_package: bool | None = None
    """If false, only the folder's dependencies are installed. If None, its own file decides."""
    marker: str | None = None
    feature: ExtraOrGroup | None = None
    refusal: Refusal | None = None


class BuildNeeds(NamedTuple):
    """What a project adds to the build of one package."""

    requires: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    config_settings: Mapping[str, Any] = {}
    refusals: tuple[Refusal, ...] = ()

    def plus(self, more: "BuildNeeds") -> "BuildNeeds":
        """Returns these needs merged with `more`, whose variables and settings take precedence."""
        return BuildNeeds(
            self.requires + more.requires,
            {**self.variables, **more.variables},
            {**self.config_settings, **more.config_settings},
            self.refusals + more.refusals,
        )


class UvSettings(NamedTuple):
    """The settings of `[tool.uv]` or a uv.toml that apply to a whole workspace."""

    indexes: tuple[ProjectIndex, ...] = ()
    options: SourceOptions = SourceOptions()
    """The settings for sources and safeguards, except the `indexes`."""
    overrides: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    no_sources: tuple[str, ...] = ()
    """The packages whose entries in `[tool.uv.sources]` are ignored, or `:all:`."""
    build_constraints: tuple[str, ...] = ()
    build_needs: Mapping[str, BuildNeeds] = {}
    environments: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    warnings: tuple[str, ...] = ()

    def under(self, uv_toml: "UvSettings") -> "UvSettings":
        """Returns these settings merged with those of a uv.toml, which take precedence.

        As in uv, that file cannot specify overrides, constraints, exclusions or environments.
        """
        return self._replace(
            indexes=uv_toml.indexes + self.indexes,
            options=uv_toml.options.plus(self.options),
            no_sources=self.no_sources + uv_toml.no_sources,
            build_needs={**self.build_needs, **uv_toml.build_needs},
            refusals=self.refusals + uv_toml.refusals,
            warnings=self.warnings + uv_toml.warnings,
        )


class ProjectCase(NamedTuple):
    """What a studio adds on the machines for which a condition is true."""

    when: Condition
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    verify: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    env: Mapping[str, str] = {}


class UpdateSettings(NamedTuple):
    """How `update` finds a studio's newer releases."""

    tags: str | None = None
    """A glob pattern for the tags of releases. Without it, the branch's upstream is followed."""
    on_start: Annotated[bool, StoredAs("on-start")] = False


class StudioStep(NamedTuple):
    """Commands that a studio runs after its packages are installed, and before its `verify`."""

    name: str
    run: tuple[str, ...] | str
    cwd: str = "."
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    @property
    def commands(self) -> tuple[str, ...]:
        """Its command lines, in order."""
        return (self.run,) if isinstance(self.run, str) else self.run

    @property
    def runs_once(self) -> bool:
        """Whether it is never repeated, like a migration."""
        return not (self.inputs or self.outputs)


class RunEntry(NamedTuple):
    """A command of a studio's `run` table."""

    command: str
    url: str | None = None
    """The address at which the program will answer."""


class StudioTable(NamedTuple):
    """`[tool.studio-installer]`. Its paths are absolute, but not its glob patterns."""

    venv: str | None = None
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    lock: str | None = None
    verify: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Requirements that are left out where they cannot be had, or fail."""
    env: Mapping[str, str] = {}
    addons: tuple[str, ...] = ()
    """Glob patterns for the requirements files of add-ons."""
    run: Mapping[str, RunEntry | str] = {}
    steps: Annotated[tuple[StudioStep, ...], StoredAs("step")] = ()
    hosts: tuple[str, ...] = ()
    cache_dir: Annotated[str | None, StoredAs("cache-dir")] = None
    options: Annotated[Mapping[str, Any], NOT_STORED] = {}
    """The values of the keys that stand for options, by their fields in `Request`."""
    cases: Annotated[tuple[ProjectCase, ...], StoredAs("case")] = ()
    update: UpdateSettings = UpdateSettings()

    @property
    def for_every_machine(self) -> ProjectCase:
        """The keys that a case can have too, as a case that is always true."""
        return ProjectCase({}, *(getattr(self, name) for name in ProjectCase._fields[1:]))


Conflict = frozenset[tuple[str, ExtraOrGroup]]
"""Extras and groups that exclude each other, each with the name of its project."""


class Project(NamedTuple):
    """One pyproject.toml, before any marker is applied."""

    file: Path
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()
    features: FeatureLines = {}
    is_dynamic: bool = False
    """Whether its dependencies or its extras are known only after a build."""
    is_from_build: bool = False
    """Whether its dependencies and extras have been filled in from a build."""
    can_be_built: bool = True
    package: bool | None = None
    """Whether its file declares it to be a package. None if the file does not specify that."""
    has_commands: bool = False
    sources: Mapping[str, tuple[PackageSource, ...]] = {}
    """The sources of its dependencies: its own entries, or else those of the workspace root."""
    conflicts: tuple[Conflict, ...] = ()
    default_groups: tuple[str, ...] = ()
    python_of_groups: Mapping[str, str] = {}
    """The `requires-python` of the groups that have one."""
    member_patterns: tuple[str, ...] | None = None
    """None unless it is the root of a workspace."""
    settings: UvSettings = UvSettings()
    root_keys: tuple[str, ...] = ()
    """The keys of its `[tool.uv]` that apply only at the root of the user's own workspace."""
    table: StudioTable | None = None

    @property
    def folder(self) -> Path:
        """The folder that its relative paths start from."""
        return self.file.parent

    @property
    def is_package(self) -> bool:
        """Whether selecting the project installs the project itself, not only its dependencies."""
        return self.is_dynamic or (self.can_be_built if self.package is None else self.package)


class Workspace(NamedTuple):
    """A project and the other members of its uv workspace. A lone project is its own root."""

    project: Project
    root: Project
    members: Mapping[str, Project]
    settings: UvSettings
    """The root's settings, merged with those of its uv.toml."""

    @property
    def selected(self) -> list[Project]:
        """The projects to install: the specified one, or all if that is a virtual root."""
        if self.project.name or self.project.member_patterns is None:
            return [self.project]
        return [self.project, *self.members.values()]

    @property
    def projects(self) -> list[Project]:
        """Every project in the workspace, the selected ones first."""
        every = [*self.selected, self.root, *self.members.values()]
        return list({project.file: project for project in every}.values())

    @property
    def features(self) -> list[ExtraOrGroup]:
        """The extras and groups that the user can select."""
        return list(dict.fromkeys(each for project in self.selected for each in project.features))

    @property
    def conflicts(self) -> list[frozenset[ExtraOrGroup]]:
        """The sets of extras and groups that exclude each other."""
        names = {project.name for project in self.selected}
        return [
            frozenset(feature for name, feature in conflict if name in names)
            for project in self.projects
            for conflict in project.conflicts
        ]

    def with_project(self, project: Project) -> "Workspace":
        """Returns the workspace with its selected project replaced by an updated copy."""

        def updated(each: Project) -> Project:
            return project if each.file == project.file else each

        members = {name: updated(member) for name, member in self.members.items()}
        return Workspace(project, updated(self.root), members, self.settings)


class PythonPin(NamedTuple):
    """The Python that a project's `.python-version` specifies."""

    file: Path
    wanted: str

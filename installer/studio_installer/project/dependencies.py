"""Collects a project's dependencies across its workspace, and applies `[tool.uv.sources]` to them.

uv calls this lowering. It cannot be left to uv, because the installer must make every request to an
index itself. A property test compares the result with uv's.
"""

import glob
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.errors import InputError
from studio_installer.model.markers import marker_is_true
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.project import ExtraOrGroup, PackageSource, Project, Workspace
from studio_installer.model.requirements import PROJECT, Requirement
from studio_installer.model.sources import ALL, NamedSource
from studio_installer.model.urls import local_path
from studio_installer.model.versions import same_version
from studio_installer.project.studio_table import PROJECT_FILE
from studio_installer.requirements.line import parse_line
from studio_installer.requirements.reader import RequirementsReader, source_stamp
from studio_installer.util.files import list_folder
from studio_installer.util.hashes import record_hash

SUBMODULE_FIX = "If it is a git submodule, run: git submodule update --init --recursive"


class Context(NamedTuple):
    """Everything needed to read a project for one machine."""

    reader: RequirementsReader
    workspace_of: Callable[[Path], Workspace]
    follows_torch: Callable[[str], bool]
    """Whether a package is chosen together with torch."""
    no_sources: tuple[str, ...] = ()
    """The packages whose sources the user's project has disabled with `no-sources`, or `:all:`."""


class Dependencies:
    """Collects the requirements of some projects of a workspace, for one machine."""

    def __init__(self, workspace: Workspace, context: Context) -> None:
        self._workspace, self._context, self._reader = workspace, context, context.reader
        self._seen: set[tuple[Path, ExtraOrGroup | None]] = set()
        self._installed_projects: set[Path] = set()
        self._unbuilt: list[Project] = []
        self.install: list[Requirement] = []
        self.bound: dict[str, NamedSource] = {}
        """The index of each package that is pinned to one."""
        self.groups: list[tuple[Project, str]] = []
        """The dependency groups that were reached."""
        settings, root = workspace.settings, workspace.root
        self._overrides = self._read(settings.overrides, root, "its settings")
        self._overridden = {requirement_name(line.strip()) for line in settings.overrides}
        # An override whose marker is false removes the dependency.
        dropped = self._overridden - {item.name for item in self._overrides}
        self.excluded = dropped.union(settings.excludes)

    def add_selected(self, features: Sequence[ExtraOrGroup]) -> None:
        """Adds the selected projects, each with those of the extras and groups that it has."""
        for project in self._workspace.selected:
            is_package = project.is_package or self._is_needed_as_member(project)
            self._add_project(project, features, is_package=is_package, editable=True)

    def add_features(self, features: Sequence[ExtraOrGroup]) -> None:
        """Adds the requirements of these extras and groups, without the base dependencies."""
        for project in self._workspace.selected:
            for feature in features:
                self._add_section(project, feature)

    def overrides(self) -> tuple[Requirement, ...]:
        """Returns the overrides of the workspace's root, with their sources applied."""
        return tuple(self._with_root_sources(self._overrides))

    def constraints(self) -> tuple[Requirement, ...]:
        """Returns the root's constraints, plus the sources of packages that were not requested.

        uv resolves an entire workspace at once. So a member, or the source of a dependency that was
        not selected, also applies when another package needs that name.
        """
        settings, root = self._workspace.settings, self._workspace.root
        constraints = list(
            self._with_root_sources(self._read(settings.constraints, root, "its settings"))
        )
        decided = {item.name for item in (*self.install, *constraints) if item.url}
        decided |= {*self._overridden, *self.excluded}
        for project in self._unbuilt:
            if project.name and project.name not in decided:
                decided.add(project.name)
                constraints.append(Requirement(project.name, str(project.file), if_needed=True))
        for name, source in self._other_sources():
            if name not in decided and not self._context.follows_torch(name):
                # As in uv, a folder or a URL wins over an index that is specified elsewhere.
                located = self._if_needed(name, source)
                decided.update(item.name for item in located)
                constraints += located
        return tuple(constraints)

    # Collecting requirements

    def _add_project(
        self,
        project: Project,
        features: Sequence[ExtraOrGroup],
        *,
        is_package: bool,
        editable: bool,
    ) -> None:
        extras = sorted(feature.name for feature in features if feature.kind == "extra")
        if project.is_dynamic:
            self.install.append(
                _project_requirement(project, editable)._replace(extras=tuple(extras))
            )
        elif is_package and project.file not in self._installed_projects:
            self.install.append(_project_requirement(project, editable))
        elif not is_package:
            self._unbuilt.append(project)
        self._installed_projects.add(project.file)
        for section in (None, *features):
            self._add_section(project, section)

    def _add_section(self, project: Project, feature: ExtraOrGroup | None) -> None:
        """Adds one extra or group of a project, or its base dependencies if `feature` is None."""
        if (project.file, feature) in self._seen:
            return
        self._seen.add((project.file, feature))
        if feature and feature.kind == "group":
            self.groups.append((project, feature.name))
        entries = project.features.get(feature, ()) if feature else project.dependencies
        lines = [entry for entry in entries if isinstance(entry, str)]
        # As in uv, an override replaces a requirement together with its marker.
        lines = [
            requirement_name(line) if self._is_overridden_with_marker(line) else line
            for line in self._with_scoped_overrides(lines, project, feature)
        ]
        for item in self._read(lines, project, _title(feature)):
            self._add(item._replace(verify=not project.is_from_build), project, feature)
        for included in entries:
            if isinstance(included, ExtraOrGroup):
                self._add_section(project, included)

    def _add(self, item: Requirement, project: Project, feature: ExtraOrGroup | None) -> None:
        """Adds one requirement, and follows it if it leads to a project that is read here."""
        if item.name == project.name and not item.url:
            for extra in _extras_of(item):
                self._add_section(project, extra)
            return
        override = next((each for each in self._overrides if each.name == item.name), None)
        if override:
            item = item._replace(url=None, editable=False, stamp="")
        if item.name in self.excluded:
            source = None
        elif override:
            source = self._source_of(override, self._workspace.root, None)
        else:
            source = self._source_of(item, project, feature)
        if source and (local := self._project_at(source, item.name)):
            is_package = local.package is not False and source.is_package is not False
            extras = _extras_of(override or item)
            self._add_project(local, extras, is_package=is_package, editable=source.editable)
        elif source and not override:
            self.install.append(self._from_source(item, source))
        else:
            self.install.append(item)

    def _is_overridden_with_marker(self, line: str) -> bool:
        return ";" in line and requirement_name(line) in self._overridden

    def _with_scoped_overrides(
        self, lines: list[str], project: Project, feature: ExtraOrGroup | None
    ) -> list[str]:
        """Applies the overrides and exclusions that are scoped to a project of the workspace.

        uv's resolver applies the ones scoped to other packages, but it never sees the metadata of
        these projects.
        """
        overrides = self._scoped_to(project, "override-dependencies")
        excluded = set(map(requirement_name, self._scoped_to(project, "exclude-dependencies")))
        names = set(map(requirement_name, lines))
        entries = chain(project.dependencies, *project.features.values())
        declared = {requirement_name(entry) for entry in entries if isinstance(entry, str)}
        replaced = set(map(requirement_name, overrides))
        lines = [line for line in lines if requirement_name(line) not in replaced]
        for line in overrides:
            is_new = feature is None and requirement_name(line) not in declared
            if is_new or requirement_name(line) in names:
                lines.append(line)
        return [line for line in lines if requirement_name(line) not in excluded]

    def _scoped_to(self, project: Project, key: str) -> list[str]:
        """Returns the lines of a setting that are scoped to a project, preferably by version."""
        entries = self._workspace.settings.options.for_resolver.get(key, ())
        own = [each for each in entries if normalize(each["package"]["name"]) == project.name]
        exact = [e for e in own if same_version(e["package"].get("version", ""), project.version)]
        fitting = exact or [each for each in own if "version" not in each["package"]]
        return [line for entry in fitting for line in entry["dependencies"]]

    # Applying sources

    def _source_of(
        self, item: Requirement, project: Project, feature: ExtraOrGroup | None
    ) -> PackageSource | None:
        """Returns the source that applies to a requirement in one section of a project, if any."""
        switched_off = self._context.no_sources
        if item.name in switched_off or ALL in switched_off:
            return None
        for source in project.sources.get(item.name, ()):
            if source.feature in (None, feature) and self._marker_applies(source):
                return source
        if item.name in self._workspace.members and not item.url:
            # uv refuses a member that has no source. Use the member, as the name would otherwise be
            # looked up on a public index.
            return PackageSource(item.origin, workspace=self._workspace.root.folder, editable=True)
        return None

    def _project_at(self, source: PackageSource, name: str) -> Project | None:
        """Returns the project at a source, if the installer must read its dependencies, not uv.

        That is so for a workspace member, and for a folder that is not a package.
        """
        if source.workspace:
            return self._member(name, source)
        folder = local_path(source.url or "")
        if folder is None or source.editable or not (folder / PROJECT_FILE).is_file():
            return None
        project = self._context.workspace_of(folder).project
        is_package = project.package if source.is_package is None else source.is_package
        return project if is_package is False else None

    def _member(self, name: str, source: PackageSource) -> Project:
        assert source.workspace is not None
        workspace = self._workspace
        if source.workspace not in (project.folder for project in workspace.projects):
            workspace = self._context.workspace_of(source.workspace)
        if name in workspace.members:
            return workspace.members[name]
        message = f"{source.origin} is not a member of the workspace at {workspace.root.folder}."
        if empty := _empty_member_folders(workspace.root):
            raise InputError(f"{message} Its member {empty[0]} is missing or empty.", SUBMODULE_FIX)
        raise InputError(
            message, "Add its folder to [tool.uv.workspace] members, or give its path."
        )

    def _from_source(self, item: Requirement, source: PackageSource) -> Requirement:
        if source.refusal:
            raise InputError(*source.refusal)
        if source.from_index:
            self.bound.setdefault(item.name, source.from_index.bound_to(item.name))
            return item
        folder = local_path(source.url or "")
        if folder is not None and not folder.is_file() and not list_folder(folder):
            raise InputError(f"{source.origin}: {folder} is missing or empty.", SUBMODULE_FIX)
        located = self._reader.line(f"{item.name} @ {source.url}", item.origin)
        assert located is not None
        is_editable = source.editable and folder is not None and folder.is_dir()
        return located._replace(extras=item.extras, editable=is_editable, verify=item.verify)

    def _with_root_sources(self, limits: Iterable[Requirement]) -> Iterator[Requirement]:
        """Yields overrides or constraints, with the sources of the workspace's root applied."""
        asked_for = {item.name for item in self.install}
        for item in limits:
            source = self._source_of(item, self._workspace.root, None)
            if source and source.workspace:
                continue
            if source and item.name in asked_for:
                yield self._from_source(item, source)
            elif source and source.url:
                yield from self._if_needed(item.name, source)
            else:
                if source:
                    # Called only for its effect, such as pinning the package to an index.
                    self._if_needed(item.name, source)
                is_named_url = bool(item.url and item.name)
                yield item._replace(if_needed=is_named_url and item.name not in asked_for)

    def _other_sources(self) -> Iterator[tuple[str, PackageSource]]:
        """Yields each member that is not installed, and the sources in the projects' sections."""
        workspace = self._workspace
        for name, member in workspace.members.items():
            if member.file not in self._installed_projects:
                yield name, PackageSource(str(member.file), workspace=member.folder, editable=True)
        # uv resolves conflicting extras and groups separately, so their sources do not carry over.
        conflicts = (conflict for project in workspace.projects for conflict in project.conflicts)
        conflicting = {item for conflict in conflicts for item in conflict}
        for project in workspace.projects:
            for feature in (None, *project.features):
                if (project.name, feature) not in conflicting:
                    yield from self._sources_in(project, feature)

    def _sources_in(
        self, project: Project, feature: ExtraOrGroup | None
    ) -> Iterator[tuple[str, PackageSource]]:
        entries = project.features[feature] if feature else project.dependencies
        if project.is_dynamic and feature is None:
            entries = tuple(project.sources)
        origin, folder = f"{project.file}, {_title(feature)}", str(project.folder)
        for line in (entry for entry in entries if isinstance(entry, str)):
            name = requirement_name(line)
            if name in self._workspace.members:
                continue
            # As in uv, a source counts even where the marker of its requirement is false.
            if source := self._source_of(Requirement(name, origin), project, feature):
                yield name, source
            elif "://" in line and (item := parse_line(line, origin, folder, self._reader.markers)):
                yield name, PackageSource(origin, url=item.url)

    def _if_needed(self, name: str, source: PackageSource) -> list[Requirement]:
        """Binds a package to a source, which is validated only if the package is needed.

        Returns a constraint for a URL or a folder. For an index it updates `bound` instead, and for
        an unusable source it excludes the package.
        """
        if source.from_index:
            self.bound.setdefault(name, source.from_index.bound_to(name))
            return []
        url = source.url
        if source.workspace:
            try:
                url = self._member(name, source).folder.as_uri()
            except InputError:
                url = None
        if url is None or source.refusal:
            self.excluded.add(name)
            return []
        folder = local_path(url)
        stamp = source_stamp(folder) if folder and folder.exists() else ""
        located = Requirement(name, source.origin, url=self._reader.expanded(url), stamp=stamp)
        return [located._replace(editable=source.editable and bool(folder), if_needed=True)]

    def _is_needed_as_member(self, project: Project) -> bool:
        """Whether uv builds a member even without a [build-system], because another needs it.

        That is so if another member has it as a workspace source, unless it sets `package = false`.
        """
        others = (each for each in self._workspace.projects if each.file != project.file)
        is_named = any(
            source.workspace for each in others for source in each.sources.get(project.name, ())
        )
        return (
            is_named and project.package is not False and project.file != self._workspace.root.file
        )

    def _read(self, lines: Iterable[str], project: Project, section: str) -> list[Requirement]:
        origin, folder = f"{project.file}, {section}", str(project.folder)
        return list(filter(None, (self._reader.line(line, origin, folder) for line in lines)))

    def _marker_applies(self, source: PackageSource) -> bool:
        try:
            return marker_is_true(source.marker, self._reader.markers)
        except (ValueError, KeyError, RecursionError) as error:
            message = f"{source.origin}: cannot read the marker '{source.marker!s:.200}'."
            raise InputError(message, "Write it like \"sys_platform == 'linux'\".") from error


def project_stamp(project: Project) -> str:
    """Returns a string that changes whenever the project's dependencies may have changed."""
    stamp = source_stamp(project.folder)
    if not (project.is_dynamic or project.is_from_build):
        return stamp
    # Most such projects read their dependencies from these.
    files = (*project.folder.glob("requirements*.txt"), *project.folder.glob("requirements/*.txt"))
    return " ".join([stamp, *(record_hash(file)[:8] for file in sorted(files))])


def _project_requirement(project: Project, editable: bool) -> Requirement:
    """Returns the requirement that installs the project itself."""
    return Requirement(
        project.name,
        PROJECT,
        url=project.folder.as_uri(),
        editable=editable,
        stamp=project_stamp(project),
        no_deps=not project.is_dynamic,
    )


def _extras_of(item: Requirement) -> list[ExtraOrGroup]:
    return [ExtraOrGroup("extra", normalize(name)) for name in item.extras]


def _title(feature: ExtraOrGroup | None) -> str:
    return f"{feature.kind} {feature.name}" if feature else "dependencies"


def _empty_member_folders(root: Project) -> list[Path]:
    """Returns the member folders that are missing or empty, such as unfetched submodules.

    uv skips these.
    """
    folders = []
    for pattern in root.member_patterns or ():
        # A pattern's folder is the part before its first wildcard.
        plain = takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts)
        base = root.folder.joinpath(*plain)
        matches = (root.folder / path for path in glob.glob(pattern, root_dir=root.folder))
        folders += [
            each for each in (base, *matches) if not each.is_file() and not list_folder(each)
        ]
    return folders

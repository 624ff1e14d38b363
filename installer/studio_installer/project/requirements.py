"""Turns a project into requirements for one machine, each from the source that it names."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from studio_installer.inputs.requirements import RequirementsReader, source_stamp
from studio_installer.model.errors import InputError
from studio_installer.model.inputs import Inputs
from studio_installer.model.markers import marker_holds
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.project import Feature, PackageSource, Project
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.sources import NamedSource, Role, SourceOptions
from studio_installer.model.urls import local_path
from studio_installer.project.workspace import read_project
from studio_installer.util.hashes import record_hash


def project_inputs(
    project: Project, features: Sequence[Feature], reader: RequirementsReader
) -> Inputs:
    """Returns all that a project of the user's own asks for, with some of its features."""
    uv, where = project.uv, f"{project.file}, [tool.uv]"

    def read(lines: Iterable[str]) -> tuple[Requirement, ...]:
        return tuple(
            filter(None, (reader.line(line, where, str(project.folder)) for line in lines))
        )

    declared, active = declared_requirements(project, features, reader)
    overrides, sources = read(uv.overrides), _Sources(project, active, reader)
    # An override whose marker is false replaces the dependency by nothing.
    dropped = {requirement_name(line.strip()) for line in uv.overrides} - {
        item.name for item in overrides
    }
    requirements = Requirements(
        install=(*_itself(project, features), *map(sources.applied_to, declared)),
        constraints=(*read(uv.constraints), *sources.as_constraints(_maybe_needed(project))),
        overrides=tuple(map(sources.applied_to, overrides)),
    )
    return Inputs(
        requirements=requirements,
        replaces_stack=True,
        sources=uv.options.plus(SourceOptions((*_indexes(project), *sources.bound))),
        warnings=(*_not_honoured(project, uv.ignored), *_unbuilt_commands(project)),
        features=tuple(features),
        excluded=dict.fromkeys(sorted(dropped.union(uv.excludes)), str(project.file)),
        pythons=python_limit(project),
        build_constraints=read(uv.build_constraints),
        build_needs=uv.build_needs,
    )


def declared_requirements(
    project: Project, features: Iterable[Feature], reader: RequirementsReader
) -> tuple[list[Requirement], set[Feature]]:
    """Returns a project's dependencies with those of some features, and all features reached."""
    found: list[Requirement] = []
    reached: set[Feature] = set()
    pending: list[tuple[str | Feature, str]] = [
        (line, "dependencies") for line in project.dependencies
    ]
    pending += [(feature, "") for feature in features]
    for entry, section in pending:
        if isinstance(entry, Feature):
            if entry not in reached:
                reached.add(entry)
                lines = project.features.get(entry, ())
                pending += [(line, f"{entry.kind} {entry.name}") for line in lines]
        elif item := reader.line(entry, f"{project.file}, {section}", str(project.folder)):
            if item.name == project.name and not item.url:
                pending += [(Feature("extra", normalize(name)), "") for name in item.extras]
            else:
                found.append(item)
    return found, reached


def with_sources_of_folders(inputs: Inputs, reader: RequirementsReader) -> Inputs:
    """Adds what holds of each project that a requirement names by its folder.

    It may be a stranger's, so that is only its `requires-python` and its own dependencies' sources.
    """
    settled = (PROJECT, inputs.lock.path if inputs.lock else None)
    seen = {item.url for item in inputs.requirements.all if item.origin in settled}
    pending = list(inputs.requirements.all)
    for item in pending:
        folder = local_path(item.url or "")
        if item.url in seen or folder is None or not (folder / "pyproject.toml").is_file():
            continue
        seen.add(item.url)
        more = _of_stranger(folder, item, reader)
        pending += more.requirements.constraints
        inputs = inputs.plus(more)
    return inputs


def _of_stranger(folder: Path, item: Requirement, reader: RequirementsReader) -> Inputs:
    try:
        project = read_project(folder)
        extras = [Feature("extra", normalize(name)) for name in item.extras]
        declared, active = declared_requirements(project, extras, reader)
    except InputError as error:
        # Its build may still read it, and else fails with the cause.
        return Inputs(warnings=(f"Its [tool.uv] is not read. {error.message}",))
    sources = _Sources(project, active, reader)
    own = [*(each.name for each in declared if not each.url), *_maybe_needed(project)]
    constraints = sources.as_constraints(own)
    names = tuple(dict.fromkeys(own))
    indexes = [
        source._replace(role="links" if source.role == "links" else "first", packages=names)
        for source in (*_indexes(project), *project.uv.options.named)
        if names
    ]
    # Its private dependencies may need others that are private too.
    indexes += [
        each._replace(role="extra", packages=()) for each in indexes if each.role == "first"
    ]
    settings = [*project.uv.honoured, *project.uv.ignored]
    return Inputs(
        requirements=Requirements(constraints=constraints),
        sources=SourceOptions((*indexes, *sources.bound)),
        warnings=tuple(
            _not_honoured(project, settings, " Only --project takes a project's settings.")
        ),
        pythons=python_limit(project),
    )


class _Sources:
    """Applies `[tool.uv.sources]`, and collects the indexes that it binds packages to."""

    def __init__(self, project: Project, active: set[Feature], reader: RequirementsReader) -> None:
        self._project, self._active, self._reader = project, active, reader
        self._indexes = {index.name: index for index in project.uv.indexes}
        self.bound: list[NamedSource] = []

    def applied_to(self, item: Requirement) -> Requirement:
        source = next(filter(self._applies, self._project.uv.sources.get(item.name, ())), None)
        if source is None or item.url:
            return item
        if source.index_name:
            index = self._indexes[source.index_name]
            role: Role = "bound-links" if index.is_flat else "bound-index"
            self.bound.append(NamedSource(role, index.url, index.origin, (item.name,)))
            return item
        located = self._reader.line(f"{item.name} @ {source.url}", item.origin)
        assert located is not None
        folder = local_path(source.url or "")
        is_editable = source.editable and folder is not None and folder.is_dir()
        return located._replace(extras=item.extras, editable=is_editable)

    def as_constraints(self, names: Iterable[str]) -> tuple[Requirement, ...]:
        """Returns where these packages must come from, if they are needed."""
        origin = f"{self._project.file}, [tool.uv.sources]"
        located = (self.applied_to(Requirement(name, origin)) for name in dict.fromkeys(names))
        return tuple(item for item in located if item.url)

    def _applies(self, source: PackageSource) -> bool:
        if source.feature is not None and source.feature not in self._active:
            return False
        try:
            return marker_holds(source.marker, self._reader.markers)
        except (ValueError, KeyError, RecursionError) as error:
            message = f"{self._project.file}: cannot read the marker '{source.marker!s:.200}'."
            raise InputError(message, "Write it like \"sys_platform == 'linux'\".") from error


def _itself(project: Project, features: Sequence[Feature]) -> Iterator[Requirement]:
    if not project.is_package:
        return
    extras = sorted(feature.name for feature in features if feature.kind == "extra")
    stamp = source_stamp(project.folder)
    if project.is_dynamic:
        # Most such projects read their dependencies from these.
        files = (
            *project.folder.glob("requirements*.txt"),
            *project.folder.glob("requirements/*.txt"),
        )
        stamp = " ".join([stamp, *(record_hash(file)[:8] for file in sorted(files))])
    yield Requirement(
        project.name,
        PROJECT,
        extras=tuple(extras) if project.is_dynamic else (),
        url=project.folder.as_uri(),
        editable=True,
        stamp=stamp,
        bare=not project.is_dynamic,
    )


def _unbuilt_commands(project: Project) -> Iterator[str]:
    if project.has_unbuilt_commands:
        yield (
            f"{project.file} has no [build-system], so the project and its commands are not "
            "installed. Add that table."
        )


def _maybe_needed(project: Project) -> Iterable[str]:
    return project.uv.sources if project.is_dynamic else ()


def _indexes(project: Project) -> list[NamedSource]:
    return [index.as_source("first") for index in project.uv.indexes if not index.explicit]


def python_limit(project: Project) -> tuple[Requirement, ...]:
    """Returns a project's `requires-python`, if it has one."""
    limit = Requirement("python", str(project.file), project.requires_python)
    return (limit,) if limit.specifier else ()


def _not_honoured(project: Project, settings: Sequence[str], why: str = "") -> Iterator[str]:
    if settings:
        yield f"{project.file}: this of [tool.uv] is not honoured: {', '.join(settings)}.{why}"

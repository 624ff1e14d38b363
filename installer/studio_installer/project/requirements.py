"""Turns a project into the inputs of a resolution: requirements, sources and settings."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.model.inputs import Inputs
from studio_installer.model.names import normalize
from studio_installer.model.project import ExtraOrGroup, Project, UvSettings, Workspace
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.sources import NamedSource, Role, SourceOptions
from studio_installer.model.urls import local_path
from studio_installer.project.dependencies import SUBMODULE_FIX, Context, Dependencies
from studio_installer.project.studio_table import PROJECT_FILE
from studio_installer.util.text import peek_at

_BOUND: tuple[Role, ...] = ("bound-index", "bound-links")


def project_inputs(
    workspace: Workspace, features: Sequence[ExtraOrGroup], context: Context
) -> Inputs:
    """Returns the inputs that the user's project specifies, with these extras and groups."""
    settings, root = workspace.settings, workspace.root
    dependencies = Dependencies(workspace, context)
    dependencies.add_selected(features)
    requirements = Requirements(
        install=tuple(dependencies.install),
        overrides=dependencies.overrides(),
        constraints=dependencies.constraints(),
    )
    indexes = [index.as_source("first") for index in settings.indexes if not index.explicit]
    for member in workspace.projects:
        if member.file != root.file:
            indexes += _indexes_for(_names_asked_by(member, dependencies), member)
    build_constraints = (
        context.reader.line(line, f"{root.file}, [tool.uv]", str(root.folder))
        for line in settings.build_constraints
    )
    for line in _lines_for_the_resolver(settings):
        context.reader.line(line, f"{root.file}, its settings")
    pythons = [*python_limits(workspace), *_python_limits_of_groups(dependencies)]
    return Inputs(
        requirements=requirements,
        replaces_stack=True,
        sources=settings.options.plus(SourceOptions((*indexes, *dependencies.bound.values()))),
        warnings=(*settings.warnings, *_about_selected(workspace)),
        features=tuple(features),
        excluded=dict.fromkeys(sorted(dependencies.excluded), str(root.file)),
        pythons=tuple(pythons),
        build_constraints=tuple(filter(None, build_constraints)),
        build_needs=settings.build_needs,
    )


def python_limits(workspace: Workspace) -> tuple[Requirement, ...]:
    """Returns each `requires-python` in a workspace. As in uv, all its members share one Python."""
    return tuple(
        Requirement("python", str(project.file), project.requires_python)
        for project in workspace.projects
        if project.requires_python
    )


def with_sources_of_folders(inputs: Inputs, context: Context) -> Inputs:
    """For each local path requirement, applies that project's sources and `requires-python`.

    Such a project may come from a third party, so its other settings are ignored.
    """
    already_applied = (PROJECT, inputs.lock.path if inputs.lock else None)
    seen = {item.url for item in inputs.requirements.all if item.origin in already_applied}
    pending = list(inputs.requirements.all)
    for item in pending:
        folder = local_path(item.url or "")
        if item.url in seen or folder is None or not (folder / PROJECT_FILE).is_file():
            continue
        seen.add(item.url)
        more = _inputs_of_folder(folder, item, context)
        if item.if_needed:
            constraints = more.requirements.changed(lambda each: each._replace(if_needed=True))
            more = Inputs(constraints, sources=more.sources)
        more = _without_decided_sources(more, inputs)
        pending += more.requirements.constraints
        inputs = inputs.plus(more)
    return inputs


def _inputs_of_folder(folder: Path, item: Requirement, context: Context) -> Inputs:
    """Returns the sources and `requires-python` of the project that a requirement points at."""
    try:
        workspace = context.workspace_of(folder)
        # Its overrides and exclusions are ignored, so they must not hide a dependency's source.
        dependencies = Dependencies(workspace._replace(settings=UvSettings()), context)
        dependencies.add_selected([ExtraOrGroup("extra", normalize(name)) for name in item.extras])
    except InputError as error:
        # Without its sources, its private packages would be looked up on a public index.
        content = peek_at(folder / PROJECT_FILE)
        has_sources = re.search(rb"\bsources?\b|workspace|index", content)
        if (has_sources or error.fix == SUBMODULE_FIX) and not item.if_needed:
            raise
        # Its build backend may still be able to read the file. If not, the build reports why.
        return Inputs(
            warnings=(f"The [tool.uv] of a local dependency is not read. {error.message}",)
        )
    project = workspace.project
    constraints = [
        each._replace(origin=f"{project.file}, [tool.uv.sources]", extras=(), no_deps=False)
        for each in dependencies.install
        if each.url
        and each.url != folder.as_uri()
        and (each.origin == PROJECT or each.name in project.sources)
    ]
    if project.is_dynamic:
        constraints += dependencies.constraints()
    names = [each.name for each in dependencies.install if not each.url]
    if project.is_dynamic:
        names += project.sources
    indexes = _indexes_for(names, project._replace(settings=workspace.settings))
    ignored = f"{project.file}: these keys of [tool.uv] count only under --project: "
    return Inputs(
        requirements=Requirements(constraints=tuple(constraints)),
        # Drop the names. Otherwise a third party's index would get the password of the user's index
        # of the same name.
        sources=SourceOptions(
            tuple(each._replace(name="") for each in (*indexes, *dependencies.bound.values()))
        ),
        warnings=(ignored + ", ".join(project.root_keys) + ".",) if project.root_keys else (),
        pythons=python_limits(workspace._replace(root=project, members={})),
    )


def _without_decided_sources(of_folder: Inputs, inputs: Inputs) -> Inputs:
    """Drops a folder's sources for packages that already have a source or an override."""
    asked = inputs.requirements
    located = {item.name for item in asked.all if item.url}
    located.update(item.name for item in asked.overrides)
    bound = located.union(*(source.packages for source in inputs.sources.with_role(*_BOUND)))
    named = (
        source
        for source in of_folder.sources.named
        if source.role not in _BOUND or source.packages[0] not in bound
    )
    return of_folder._replace(
        requirements=of_folder.requirements.without(located),
        sources=of_folder.sources._replace(named=tuple(named)),
    )


def _indexes_for(names: Sequence[str], project: Project) -> list[NamedSource]:
    """Returns the indexes of a project other than the root, to be searched first for `names`.

    `names` are its direct dependencies. uv ignores these indexes, and would look up the project's
    private packages on a public index.
    """
    if not names:
        return []
    own = [index.as_source("first") for index in project.settings.indexes if not index.explicit]
    indexes = [
        source._replace(
            role="links" if source.role == "links" else "first",
            packages=tuple(dict.fromkeys(names)),
        )
        for source in (*own, *project.settings.options.named)
    ]
    # Its private dependencies may need others that are private too.
    return indexes + [
        each._replace(role="extra", packages=()) for each in indexes if each.role == "first"
    ]


def _lines_for_the_resolver(settings: UvSettings) -> Iterator[str]:
    """Yields the requirements in settings that are passed on to uv, so they can be validated."""
    entries = settings.options.for_resolver
    for scoped in (
        *entries.get("override-dependencies", ()),
        *entries.get("exclude-dependencies", ()),
    ):
        version = scoped["package"].get("version")
        yield scoped["package"]["name"] + (f"=={version}" if version else "")
        yield from scoped["dependencies"]
    for stated in entries.get("dependency-metadata", ()):
        yield stated["name"] + (f"=={stated['version']}" if "version" in stated else "")
        yield f"python{stated.get('requires-python', '')}"
        yield from stated.get("requires-dist", ())


def _names_asked_by(project: Project, dependencies: Dependencies) -> list[str]:
    return [
        item.name for item in dependencies.install if item.origin.startswith(f"{project.file},")
    ]


def _python_limits_of_groups(dependencies: Dependencies) -> Iterator[Requirement]:
    for project, group in dependencies.groups:
        if specifier := project.python_of_groups.get(group):
            yield Requirement("python", f"{project.file}, group {group}", specifier)


def _about_selected(workspace: Workspace) -> Iterator[str]:
    """Yields warnings about settings in the selected project's file that have no effect."""
    project = workspace.project
    if project.has_commands and not project.can_be_built and project.package is None:
        yield (
            f"{project.file} has no [build-system], so the project and its commands are not "
            "installed. Add that table."
        )
    if project.root_keys and project.file != workspace.root.file:
        yield (
            f"{project.file}: as in uv, these keys of [tool.uv] count only at the workspace's "
            f"root, {workspace.root.file}: {', '.join(project.root_keys)}."
        )

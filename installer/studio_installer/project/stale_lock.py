"""Finds out whether a project has changed since uv wrote its uv.lock.

Running uv for this would download and build packages. Versions and URLs are not compared here:
`requirements/lock_conflicts.py` compares them with the packages that this machine gets.
"""

import contextlib
import re
from collections.abc import Iterator

from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.project import ExtraOrGroup, Project, Workspace
from studio_installer.model.sources import ALL
from studio_installer.project.pyproject import read_project
from studio_installer.project.studio_table import PROJECT_FILE
from studio_installer.uv.lock_file import Declaration, LockedProject, UvLock


def changes_since(lock: UvLock, workspace: Workspace) -> Iterator[str]:
    """Yields a sentence for each way in which a workspace differs from its lock file.

    The local folders that it depends on are compared too.
    """
    overridden = {requirement_name(line.strip()) for line in workspace.settings.overrides}
    for name in sorted(lock.overridden - overridden):
        yield f"{workspace.root.file} no longer overrides {name}."
    known = {project.folder: project for project in workspace.projects}
    for locked in lock.projects:
        project = known.get(locked.folder)
        if project is None:
            # A folder that cannot be read fails later, if it is needed at all.
            with contextlib.suppress(InputError):
                project = read_project(locked.folder / PROJECT_FILE)
        if project and not (project.is_dynamic or project.is_from_build):
            yield from _changes_of(project, locked, workspace, overridden)


def _changes_of(
    project: Project, locked: LockedProject, workspace: Workspace, overridden: set[str]
) -> Iterator[str]:
    settings = workspace.settings
    # With `dependency-metadata`, uv records that instead of what the project declares.
    stated = settings.options.for_resolver.get("dependency-metadata", ())
    if any(entry["name"] == project.name for entry in stated):
        return
    declared = set(_declarations(project))
    # Where a project requires its own extras, the lock may list their contents instead.
    includes_extras = {each.feature for each in declared if each.name == project.name}
    declared = {each for each in declared if each.name != project.name}
    recorded = {each for each in locked.declarations if each.name != project.name}
    gone = {each for each in recorded - declared if each.feature not in includes_extras}
    new = declared - recorded
    if locked.by_url is None:
        # This lock lists only resolved dependencies. It omits one whose marker is false on every
        # machine, or that an override removes.
        packages = {(each.feature, each.name) for each in recorded}
        new = {each for each in new if each.extra and (each.feature, each.name) in packages}
        gone = {each for each in gone if each.name not in overridden}
    for declaration in _in_order(new):
        yield f"{project.file} now asks for {_described(declaration)}."
    for declaration in _in_order(gone):
        yield f"{project.file} no longer asks for {_described(declaration)}."
    if locked.by_url is not None and project.file in (each.file for each in workspace.projects):
        if ALL in settings.no_sources:
            return
        for name in sorted({each.name for each in declared} - set(settings.no_sources)):
            if _is_by_url(name, project) != (name in locked.by_url):
                yield f"{project.file} now takes {name} from another source."


def _declarations(project: Project) -> Iterator[Declaration]:
    for feature in (None, *project.features):
        for line in _lines_of(project, feature):
            match = re.match(r"[\w.-]+\s*\[([^\]]*)\]", line)
            extras = match[1].split(",") if match else []
            for extra in ("", *extras):
                yield Declaration(feature, requirement_name(line), normalize(extra.strip()))


def _lines_of(project: Project, feature: ExtraOrGroup | None) -> Iterator[str]:
    for entry in project.features.get(feature, ()) if feature else project.dependencies:
        if isinstance(entry, str):
            yield entry.strip()
        else:
            yield from _lines_of(project, entry)


def _is_by_url(name: str, project: Project) -> bool:
    lines = (line for feature in (None, *project.features) for line in _lines_of(project, feature))
    if any(requirement_name(line) == name and re.match(r"[^;]*@", line) for line in lines):
        return True
    return any(source.from_index is None for source in project.sources.get(name, ()))


def _in_order(declarations: set[Declaration]) -> list[Declaration]:
    return sorted(declarations, key=str)


def _described(declaration: Declaration) -> str:
    feature, name, extra = declaration
    line = f"{name}[{extra}]" if extra else name
    return f"{line} in its {feature.kind} '{feature.name}'" if feature else line

"""Tells whether a project has changed since uv locked it.

uv cannot be asked, as it would fetch and build to answer. Versions and addresses are not compared
here, but with the packages that this machine gets, in `lock_conflicts`.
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
    """Words how a workspace, and each folder that it depends on, differ from their lock."""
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
    # What uv records of these is not what the project declares.
    stated = settings.options.for_resolver.get("dependency-metadata", ())
    if any(entry["name"] == project.name for entry in stated):
        return
    now = set(_declarations(project))
    # A project that asks for its own extras may be recorded with their contents in that place.
    includes_extras = {each.feature for each in now if each.name == project.name}
    now = {each for each in now if each.name != project.name}
    then = {each for each in locked.declarations if each.name != project.name}
    gone = {each for each in then - now if each.feature not in includes_extras}
    new = now - then
    if locked.by_url is None:
        # An edge is missing where its marker is false for every machine, or an override drops it.
        packages = {(each.feature, each.name) for each in then}
        new = {each for each in new if each.extra and (each.feature, each.name) in packages}
        gone = {each for each in gone if each.name not in overridden}
    yield from (f"{project.file} now asks for {_described(each)}." for each in _in_order(new))
    yield from (
        f"{project.file} no longer asks for {_described(each)}." for each in _in_order(gone)
    )
    if locked.by_url is not None and project.file in (each.file for each in workspace.projects):
        off = set(settings.no_sources)
        for name in sorted({each.name for each in now} - off if ALL not in off else ()):
            if _is_by_url(name, project) != (name in locked.by_url):
                yield f"{project.file} now takes {name} from another source."


def _declarations(project: Project) -> Iterator[Declaration]:
    for feature in (None, *project.features):
        for line in _lines_of(project, feature):
            extras = re.match(r"[\w.-]+\s*\[([^\]]*)\]", line)
            for extra in ("", *(extras[1].split(",") if extras else ())):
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

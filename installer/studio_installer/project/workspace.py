"""Reads a project's pyproject.toml, with the files that it refers to."""

import contextlib
import glob
import os
from pathlib import Path
from typing import Any

from studio_installer.formats import schema
from studio_installer.formats.uv_settings import SOURCE_KEYS, parse_uv_settings
from studio_installer.inputs.toml_files import read_toml
from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize
from studio_installer.model.project import Project, StudioTable, UvSettings
from studio_installer.project.pyproject import parse_project, parse_studio_table

PROJECT_FILE = "pyproject.toml"


def read_project(location: str | Path) -> Project:
    """Reads the project in a folder, or in the pyproject.toml that is named."""
    file = _project_file(location)
    if not file.exists() and file.with_name("setup.py").is_file():
        return Project(file, is_dynamic=True)
    if not file.exists():
        fix = (
            "Name the folder that has it with --project, or forget the project with --project none."
        )
        raise InputError(f"{file} does not exist.", fix)
    data = read_toml(file)
    project = _parse(file, data)
    if not ("project" in data or project.is_dynamic or project.features or project.table):
        raise InputError(f"{file} declares no project.", "Give it a [project] table.")
    root = _workspace_root(file)
    return _with_sources_of(_parse(root, read_toml(root)).uv, project) if root else project


def _parse(file: Path, data: dict[str, Any]) -> Project:
    return _with_uv_toml(parse_project(data, file, _workspace_members(data, file)))


def _with_uv_toml(project: Project) -> Project:
    """Adds the sources and safeguards of a uv.toml. As in uv, its indexes are asked first."""
    file, own = project.file.with_name("uv.toml"), project.uv
    if not file.is_file():
        return project
    uv = parse_uv_settings(schema.Table(read_toml(file), str(file)), project.folder, {})
    others = [key for key in uv.honoured if key not in SOURCE_KEYS]
    return project._replace(
        uv=own._replace(
            indexes=uv.indexes + own.indexes,
            options=uv.options.plus(own.options),
            ignored=(*own.ignored, *(f"{key} in uv.toml" for key in (*others, *uv.ignored))),
        )
    )


def _workspace_root(file: Path) -> Path | None:
    """Returns the pyproject.toml above a project, if its workspace has that project as a member."""
    above = (folder / PROJECT_FILE for folder in file.parent.parents)
    root = next(filter(os.path.isfile, above), None)
    # A file up there may be anybody's, so its mistakes are none of this project's.
    with contextlib.suppress(InputError):
        if root and file.parent in _workspace_members(read_toml(root), root).values():
            return root
    return None


def _with_sources_of(root: UvSettings, member: Project) -> Project:
    """Lets the indexes, sources and safeguards of a workspace's root hold for a member."""
    own = member.uv
    return member._replace(
        uv=own._replace(
            sources={**root.sources, **own.sources},
            indexes=root.indexes + own.indexes,
            options=root.options.plus(own.options),
        )
    )


def read_studio_table(location: str | Path) -> StudioTable | None:
    """Reads only our table, if there is a project and it has one."""
    file = _project_file(location)
    return parse_studio_table(read_toml(file), file) if file.is_file() else None


def _project_file(location: str | Path) -> Path:
    return Path(location) if os.path.isfile(location) else Path(location, PROJECT_FILE)


def _workspace_members(data: dict[str, Any], file: Path) -> dict[str, Path]:
    workspace = schema.Table(data, str(file)).table("tool").table("uv").table("workspace")
    members = {}
    for pattern in as_list(workspace.raw("members", [])):
        for path in glob.glob(f"{pattern}/{PROJECT_FILE}", root_dir=file.parent):
            member = Path(os.path.normpath(file.parent / path))
            name = schema.Table(read_toml(member), path).table("project").get("name", str, "")
            members[normalize(name)] = member.parent
    return members

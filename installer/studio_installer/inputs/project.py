"""Reads a project's pyproject.toml, with the files that it refers to."""

import glob
import os
from pathlib import Path
from typing import Any

from studio_installer.formats import schema
from studio_installer.formats.project import parse_project, parse_studio_table
from studio_installer.inputs.toml_files import read_toml
from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize
from studio_installer.model.project import Project, StudioTable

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
    project = parse_project(data, file, _workspace_members(data, file))
    if not ("project" in data or project.is_dynamic or project.features or project.table):
        raise InputError(f"{file} declares no project.", "Give it a [project] table.")
    if file.with_name("uv.toml").is_file():
        uv = project.uv._replace(ignored=(*project.uv.ignored, "the file uv.toml"))
        return project._replace(uv=uv)
    return project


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

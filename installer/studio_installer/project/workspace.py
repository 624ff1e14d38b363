"""Reads a project together with its workspace. The pinned uv is run to list the members."""

import contextlib
import os
from pathlib import Path
from typing import Any

from studio_installer.model.errors import InputError
from studio_installer.model.project import Project, PythonPin, UvSettings, Workspace
from studio_installer.project.pyproject import read_project
from studio_installer.project.studio_table import PROJECT_FILE, project_file
from studio_installer.requirements.other_tools import refuse_other_tools_file
from studio_installer.requirements.uv_settings import parse_uv_settings
from studio_installer.util import schema
from studio_installer.util.run import Run
from studio_installer.util.text import peek_at, read_text
from studio_installer.util.toml_files import read_toml


def read_workspace(location: str | Path, run: Run) -> Workspace:
    """Reads a project and its workspace. `location` is its folder or its pyproject.toml."""
    file = project_file(location)
    refuse_other_tools_file(file)
    root_file, member_files = _root_and_members(file, run)
    real_file = Path(os.path.realpath(file.parent), file.name)
    if not member_files and real_file != file:
        # A link may lead into a workspace.
        real_root, real_members = _root_and_members(real_file, run)
        if real_members:
            file, root_file, member_files = real_file, real_root, real_members
    root = read_project(root_file)
    projects = {each: read_project(each, root) for each in member_files if each != root_file}
    projects[root_file] = root
    return Workspace(
        project=projects[file],
        root=root,
        members={project.name: project for project in projects.values() if project.name},
        settings=root.settings.under(_settings_in_uv_toml(root)),
    )


def read_python_pin(workspace: Workspace) -> PythonPin | None:
    """Returns the first line of the nearest `.python-version`, up to the workspace's root."""
    start, root = workspace.project.folder, workspace.root.folder
    for folder in (start, *start.parents):
        if folder.is_relative_to(root) and (file := folder / ".python-version").is_file():
            lines = (line.partition("#")[0].strip() for line in read_text(file).splitlines())
            wanted = next(filter(None, lines), None)
            return PythonPin(file, wanted) if wanted else None
    return None


def _root_and_members(file: Path, run: Run) -> tuple[Path, list[Path]]:
    """Returns the pyproject.toml of the workspace's root, and that of each member.

    uv is run only if a workspace is declared. A project outside any workspace has no members.
    """
    above = (folder / PROJECT_FILE for folder in file.parent.parents)
    nearest = next(filter(os.path.isfile, above), None)
    uv_table = _uv_table(file)
    may_be_member = nearest is not None and _is_root(nearest) and _has_project_table(file)
    is_managed = uv_table.get("managed") is not False and file.name == PROJECT_FILE
    if not (is_managed and ("workspace" in uv_table or may_be_member)):
        return file, []
    # Imported here, so that a healthy rerun with no workspace does not load this module.
    from studio_installer.uv.workspaces import workspace_members, workspace_root

    root = file.parent if "workspace" in uv_table else workspace_root(file.parent, run)
    if root == file.parent and "workspace" not in uv_table:
        return file, []
    return root / PROJECT_FILE, [folder / PROJECT_FILE for folder in workspace_members(root, run)]


def _settings_in_uv_toml(root: Project) -> UvSettings:
    """Reads the nearest uv.toml from the root up. As in uv, a [tool.uv] ends that search."""
    for folder in (root.folder, *root.folder.parents):
        if os.path.isfile(file := folder / "uv.toml"):
            return parse_uv_settings(schema.Table(read_toml(file), str(file)), folder)
        if _uv_table(folder / PROJECT_FILE):
            break
    return UvSettings()


def _uv_table(file: Path) -> dict[str, Any]:
    """Returns a file's `[tool.uv]`. The file may be unrelated, so errors in it are ignored."""
    with contextlib.suppress(InputError):
        return schema.Table(read_toml(file), "").table("tool").get("uv", dict[str, Any], {})
    return {}


def _is_root(file: Path) -> bool:
    """Whether a file declares a workspace. Raises if it seems to, and cannot be read."""
    if b"workspace" in peek_at(file):
        read_toml(file)
    return "workspace" in _uv_table(file)


def _has_project_table(file: Path) -> bool:
    return file.is_file() and "project" in read_toml(file)

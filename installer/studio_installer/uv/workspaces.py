"""Runs uv to find the workspace that a project belongs to, and the workspace's members."""

from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import run_uv


def workspace_root(folder: Path, run: Run) -> Path:
    """Returns the root of a project's workspace, or the project's folder if it is in none."""
    return _paths_from_uv(["dir"], folder, run)[0]


def workspace_members(root: Path, run: Run) -> list[Path]:
    """Returns the folders of a workspace's members, including the root if it is a project."""
    return _paths_from_uv(["list", "--paths"], root, run)


def _paths_from_uv(arguments: list[str], folder: Path, run: Run) -> list[Path]:
    status, output = run_uv(run, ["workspace", *arguments, "--project", folder])
    if status != 0:
        message = f"The workspace of {folder} cannot be read:\n{messages.complaint(output)}"
        fix = "Correct that file, or the root's [tool.uv.workspace]."
        raise InputError(message, "Save that file as UTF-8." if "UTF-8" in output else fix)
    # Skip uv's warnings, which are mixed into the output.
    return [path for path in map(Path, output.splitlines()) if path.is_absolute()]

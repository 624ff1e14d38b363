"""Asks uv which workspace a project belongs to, and what its members are."""

from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import run_uv


def workspace_root(folder: Path, run: Run) -> Path:
    """Returns the root of a project's workspace. That is the project itself if it is in none."""
    return _ask(["dir"], folder, run)[0]


def workspace_members(root: Path, run: Run) -> list[Path]:
    """Returns the folders of a workspace's members. The root is one if it is a project."""
    return _ask(["list", "--paths"], root, run)


def _ask(question: list[str], folder: Path, run: Run) -> list[Path]:
    status, output = run_uv(run, ["workspace", *question, "--project", folder])
    if status != 0:
        message = f"The workspace of {folder} cannot be read:\n{messages.complaint(output)}"
        fix = "Correct that file, or the root's [tool.uv.workspace]."
        raise InputError(message, "Save that file as UTF-8." if "UTF-8" in output else fix)
    # uv's warnings are mixed in.
    return [path for path in map(Path, output.splitlines()) if path.is_absolute()]

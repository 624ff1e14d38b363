"""Has uv find Pythons and create venvs."""

import shlex
from pathlib import Path

from studio_installer.model.errors import DiskError
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import WINDOWS
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import executable, run_uv
from studio_installer.uv.failures import noisy_python_error


def create_venv(
    root: Path, python: Interpreter, run: Run, *, system_packages: bool = False
) -> None:
    """Writes a venv's interpreter, pyvenv.cfg and activation scripts, and keeps all else there."""
    options = ["--allow-existing", "--no-project", "--quiet"]
    if system_packages:
        options.append("--system-site-packages")
    status, output = run_uv(run, ["venv", *options, "--python", python.base, root], writes_to=root)
    if status == 0:
        return
    if messages.is_noisy_python(output):
        raise noisy_python_error(python.base)
    message = f"Could not create the venv {root}:\n{messages.complaint(output)}"
    raise DiskError(message, "Check that folder's permissions.")


def list_pythons(run: Run) -> dict[str, str]:
    """Returns the path and version of each installed Python that uv knows of."""
    arguments = ["python", "list", "--only-installed", "--output-format=json", "--quiet"]
    return messages.python_versions(run_uv(run, arguments).output)


def uv_for_shell() -> str:
    """Returns our uv as a user would type it."""
    path = executable()
    if not WINDOWS:
        return shlex.quote(path)
    return f'& "{path}"' if " " in path else path

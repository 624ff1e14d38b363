"""Creates venvs with uv."""

from pathlib import Path

from studio_installer.model.errors import DiskError
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import for_shell
from studio_installer.model.tables import Tables
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import executable, run_uv
from studio_installer.uv.failures import known_fix, noisy_python_error


def create_venv(
    root: Path,
    python: Interpreter,
    run: Run,
    *,
    system_packages: bool = False,
    tables: Tables | None = None,
) -> None:
    """Writes a venv's interpreter, pyvenv.cfg and activation scripts. Other files there are kept.

    If `tables` is given, the cause of a failure is looked up in them.
    """
    options = ["--allow-existing", "--no-project", "--quiet"]
    if system_packages:
        options.append("--system-site-packages")
    status, output = run_uv(run, ["venv", *options, "--python", python.base, root], writes_to=root)
    if status == 0:
        return
    if messages.is_noisy_python(output):
        raise noisy_python_error(python.base)
    message = f"Could not create the venv {root}:\n{messages.complaint(output)}"
    fix = known_fix(output, tables) if tables else None
    raise DiskError(message, fix or "Check that folder's permissions.")


def uv_for_shell() -> str:
    """Returns the path of the pinned uv, as a user would type it in a shell."""
    return for_shell(executable())

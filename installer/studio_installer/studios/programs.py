"""Finds a command's program in the activated venv."""

import os
import shutil
from collections.abc import Mapping, Sequence

from studio_installer.model.errors import InputError
from studio_installer.model.layout import OWN_COMMAND, SCRIPTS, WINDOWS, Venv, for_shell
from studio_installer.model.project import DEFAULT_ENTRY, Project
from studio_installer.model.results import StartHint


def activated(venv: Venv, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of a shell in which the venv has been activated."""
    variables = {name: value for name, value in environ.items() if name != "PYTHONHOME"}
    path = os.pathsep.join([str(venv.root / SCRIPTS), environ.get("PATH", os.defpath)])
    return variables | {"PATH": path, "VIRTUAL_ENV": str(venv.root)}


def located(
    words: Sequence[str], venv: Venv, environment: Mapping[str, str], folder: str = ""
) -> tuple[str, ...]:
    """Returns a command with its program's full path. A Python script gets the venv's Python.

    `folder` is where the command will run, if that is not the working folder.
    """
    name, *arguments = words
    if name.endswith(".py") and os.path.isfile(os.path.join(folder, name)):
        return (str(venv.python), name, *arguments)
    is_path = bool(os.path.dirname(name))
    program = shutil.which(
        os.path.join(folder, name) if is_path else name, path=environment["PATH"]
    )
    if program is None:
        raise InputError(
            f"There is no program '{name}' in {venv.root / SCRIPTS}, or elsewhere on PATH.",
            "Check its name, or `add` the package that has it.",
        )
    return (program, *arguments)


def start_hint(project: Project | None, venv: Venv) -> StartHint | None:
    """Returns the command that starts a studio, or None if its table has no `run.default`."""
    if project is None or project.table is None or DEFAULT_ENTRY not in project.table.run:
        return None
    script = project.folder / ("start.bat" if WINDOWS else "start.sh")
    words = [str(script)] if script.is_file() else [str(venv.root / OWN_COMMAND), "run"]
    return StartHint(project.name or project.folder.name, for_shell(*words))

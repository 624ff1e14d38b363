"""The Python that a venv has, or is to get."""

import os

from studio_installer.host import interpreter
from studio_installer.model.errors import InputError, NoTorchError
from studio_installer.model.host import Interpreter
from studio_installer.model.state import State
from studio_installer.pipeline import pythons
from studio_installer.pipeline.asking import Asked
from studio_installer.util.run import Run
from studio_installer.venv import scaffold
from studio_installer.venv.target import Venv


def for_new_venv(run: Run, asked: Asked) -> Interpreter:
    wish = asked.request.python or (asked.bundle and asked.bundle.resolution.python)
    return pythons.find(wish, run) if wish and not run.options.host else interpreter.running()


def for_broken_venv(run: Run, asked: Asked, venv: Venv, state: State | None) -> Interpreter:
    """The version that it had, if any Python here is of it: then its packages can stay."""
    if asked.bundle or "python" in run.options.given:
        return for_new_venv(run, asked)
    configuration = venv.configuration()
    recorded = configuration.get("version_info") or configuration.get("version") or ""
    version = state.resolution.python if state else ".".join(recorded.split(".")[:2])
    for path in scaffold.recorded_base(venv, state and state.interpreter):
        found = interpreter.ask(path, run.child_environment).interpreter
        if found and version in ("", found.short):
            return found
    try:
        return pythons.find(version or interpreter.running().short, run)
    except NoTorchError:
        return interpreter.running()


def require_as_named(run: Run, venv: Venv, python: Interpreter) -> None:
    wish = run.options.given.get("python")
    if wish and not pythons.matches(
        python, pythons.find(wish, run).short if os.path.isabs(wish) else wish
    ):
        message = f"{venv.root} has Python {python.version}, and --python asks for {wish}."
        raise InputError(message, "A venv keeps its Python: name a new folder with --venv.")

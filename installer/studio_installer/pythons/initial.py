"""Chooses the first candidate for a venv's Python, before the requirements are considered."""

import os

from studio_installer.model.errors import DiskError, InputError
from studio_installer.model.goal import Config
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.layout import Venv
from studio_installer.model.state import State
from studio_installer.pythons.limits import matches
from studio_installer.tables.causes import recognise
from studio_installer.util import interpreter
from studio_installer.util.run import Run
from studio_installer.venv import scaffold


def python_for_new_venv(machine: Host, config: Config, run: Run) -> Interpreter:
    """Returns the Python that was asked for or that the bundle needs, or else the running one."""
    wanted = config.request.python or config.chosen_python
    wanted = wanted or (config.bundle.resolution.python if config.bundle else None)
    if not wanted or config.host_file:
        return interpreter.running()
    return python_named(wanted, machine, config, run)


def python_for_broken_venv(
    venv: Venv, state: State | None, machine: Host, config: Config, run: Run
) -> Interpreter:
    """Returns a Python of the version that the venv had, so that its packages can stay."""
    if config.bundle or "python" in config.given:
        return python_for_new_venv(machine, config, run)
    version = state.resolution.python if state else scaffold.recorded_version(venv)
    for path in scaffold.recorded_base(venv, state.interpreter if state else None):
        found = interpreter.ask(path, run.child_environment).interpreter
        if found and version in ("", found.short):
            return found
    return python_named(version, machine, config, run) if version else interpreter.running()


def require_python_as_named(venv: Venv, python: Interpreter, config: Config, run: Run) -> None:
    """Raises if --python asks for another Python than an existing venv has."""
    wanted = config.given.get("python")
    if wanted is None:
        return
    version = python_at(wanted, config, run).short if os.path.isabs(wanted) else wanted
    if not matches(python, version):
        message = f"{venv.root} has Python {python.version}, and --python asks for {wanted}."
        raise InputError(message, "A venv keeps its Python: name a new folder with --venv.")


def python_named(wanted: str, machine: Host, config: Config, run: Run) -> Interpreter:
    """Returns the Python at a path, or a Python of a version, which may not be fetched yet."""
    if os.path.isabs(wanted):
        return python_at(wanted, config, run)
    # Imported here, as a healthy rerun looks for no Python.
    from studio_installer.pythons.search import find_python

    return find_python(wanted, machine, config, run)


def python_at(location: str, config: Config, run: Run) -> Interpreter:
    """Returns the Python at a path to an executable or a folder. Raises if it does not start."""
    inside = (os.path.join(location, name) for name in ("bin/python3", "bin/python", "python.exe"))
    path = next(filter(os.path.isfile, (location, *inside)), location)
    found, output = interpreter.ask(path, run.child_environment)
    if found is not None:
        return found
    if cause := recognise(output, config.tables):
        raise DiskError(f"{path} does not start. {cause.message}", cause.fix)
    raise InputError(f"{location} is not a Python that starts: {output[-200:]}", "Check the path.")

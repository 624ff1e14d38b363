"""Finds the Python that a venv is to get. None is ever downloaded."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from studio_installer.model.errors import InputError, NoTorchError
from studio_installer.model.goal import Config
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import Venv
from studio_installer.model.request import RunOptions
from studio_installer.model.state import State
from studio_installer.model.versions import release_numbers
from studio_installer.util import interpreter
from studio_installer.util.run import Run
from studio_installer.venv import scaffold


def python_for_new_venv(config: Config, run: Run) -> Interpreter:
    """Returns the Python that was asked for or that the bundle needs, or else the running one."""
    wanted = config.request.python or (config.bundle.resolution.python if config.bundle else None)
    return find_python(wanted, run) if wanted and not config.options.host else interpreter.running()


def python_for_broken_venv(
    venv: Venv, state: State | None, config: Config, run: Run
) -> Interpreter:
    """Returns a Python of the version that the venv had, if there is one: its packages can stay."""
    if config.bundle or "python" in config.options.given:
        return python_for_new_venv(config, run)
    version = state.resolution.python if state else scaffold.recorded_version(venv)
    for path in scaffold.recorded_base(venv, state.interpreter if state else None):
        found = interpreter.ask(path, run.child_environment).interpreter
        if found and version in ("", found.short):
            return found
    try:
        return find_python(version or interpreter.running().short, run)
    except NoTorchError:
        return interpreter.running()


def require_python_as_named(venv: Venv, python: Interpreter, options: RunOptions, run: Run) -> None:
    """Raises if --python asks for another Python than an existing venv has."""
    wanted = options.given.get("python")
    if wanted is None:
        return
    version = find_python(wanted, run).short if os.path.isabs(wanted) else wanted
    if not _matches(python, version):
        message = f"{venv.root} has Python {python.version}, and --python asks for {wanted}."
        raise InputError(message, "A venv keeps its Python: name a new folder with --venv.")


def find_python(wanted: str, run: Run) -> Interpreter:
    """Returns the Python at a path, or an installed one of a version."""
    if os.path.isabs(wanted):
        return _python_at(wanted, run)
    if not release_numbers(_without_prefix(wanted)):
        raise InputError(
            f"--python '{wanted}' is neither a version nor a path.", "Write it like 3.12."
        )
    for python in chain([interpreter.running()], installed_pythons(run)):
        if _matches(python, wanted):
            return python
    raise NoTorchError(
        f"Python {wanted} is not installed.",
        f"Get it with `{uv_command()} python install {wanted}`, then run this again.",
    )


def installed_pythons(run: Run) -> Iterator[Interpreter]:
    """Yields the CPythons on this machine that start, newest first."""
    from studio_installer.uv.venvs import list_pythons

    versions = list_pythons(run)
    # uv sees only the versions whose pyenv shims are switched on.
    pyenv = Path(run.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    versions |= {
        str(path): path.parent.parent.name for path in pyenv.glob("versions/3*/bin/python3")
    }
    seen = set()
    for path in sorted(versions, key=lambda path: release_numbers(versions[path]), reverse=True):
        found = interpreter.ask(path, run.child_environment).interpreter
        if found and found.implementation == "cpython" and os.path.realpath(found.base) not in seen:
            seen.add(os.path.realpath(found.base))
            yield found


def uv_command() -> str:
    """Returns our uv as a user would type it, to get another Python."""
    from studio_installer.uv.venvs import uv_for_shell

    return uv_for_shell()


def _python_at(location: str, run: Run) -> Interpreter:
    inside = (os.path.join(location, name) for name in ("bin/python3", "python.exe"))
    path = next(filter(os.path.isfile, (location, *inside)), location)
    found, noise = interpreter.ask(path, run.child_environment)
    if found is None:
        message = f"--python {location} is not a Python that starts: {noise[-200:]}"
        raise InputError(message, "Check the path.")
    return found


def _without_prefix(wanted: str) -> str:
    return wanted.removeprefix("cpython-").removeprefix("python")


def _matches(python: Interpreter, wanted: str) -> bool:
    """Whether a Python is `3.12`, `3.14t`, `python3.12.4` or `cpython-3.12-macos-aarch64`."""
    version, _, platform = _without_prefix(wanted).partition("-")
    same_arch = not platform or platform.endswith(python.arch)
    same_threading = version.endswith("t") == bool(python.abi)
    return (
        same_arch and same_threading and f"{python.version}.".startswith(f"{version.rstrip('t')}.")
    )

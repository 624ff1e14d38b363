"""Sees to it that a new venv's Python has its headers, if a package compiles against them."""

import os
from pathlib import Path

from studio_installer.model.goal import CurrentState, Goal, HeadersNeededError
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import WINDOWS


def has_headers(python: Interpreter) -> bool:
    """Whether a Python has Python.h. Debian and Fedora put that into a package of its own."""
    folder = Path(os.path.realpath(python.base)).parent
    include = folder / "include" if WINDOWS else folder.parent / f"include/python{python.short}"
    return (include / "Python.h").is_file()


def require_headers_if_new(package: str, goal: Goal, current: CurrentState) -> None:
    """Raises HeadersNeededError once, if the installer chose a Python without headers itself."""
    is_free = current.existing_python is None and not os.path.isabs(goal.request.python or "")
    if is_free and goal.config.needs_headers is None and not has_headers(goal.python):
        raise HeadersNeededError(package, goal.python)

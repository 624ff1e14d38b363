"""Finds other Pythons on this machine. None is ever downloaded unasked."""

import os
from collections.abc import Iterator
from pathlib import Path

from studio_installer.host import interpreter
from studio_installer.model.errors import InputError, NoTorchError
from studio_installer.model.host import Interpreter
from studio_installer.model.versions import release_numbers
from studio_installer.util.run import Run
from studio_installer.uv.venvs import list_pythons, uv_for_shell


def installed(run: Run) -> Iterator[Interpreter]:
    """Newest first."""

    listed = list_pythons(run)
    # uv sees only the versions whose pyenv shims are switched on.
    pyenv = Path(run.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    listed |= {str(path): path.parent.parent.name for path in pyenv.glob("versions/3*/bin/python3")}
    seen = set()
    for path in sorted(listed, key=lambda path: release_numbers(listed[path]), reverse=True):
        found = interpreter.ask(path, run.child_environment).interpreter
        if found and found.implementation == "cpython" and found.base not in seen:
            seen.add(found.base)
            yield found


def matches(python: Interpreter, wish: str) -> bool:
    wish = wish.removeprefix("cpython-").removeprefix("python")
    version, _, platform = wish.partition("-")
    same_arch = not platform or platform.endswith(python.arch)
    return (
        same_arch
        and version.endswith("t") == bool(python.abi)
        and f"{python.version}.".startswith(version.rstrip("t") + ".")
    )


def find(wish: str, run: Run) -> Interpreter:
    if os.path.isabs(wish):
        candidates = [wish, *(os.path.join(wish, name) for name in ("bin/python3", "python.exe"))]
        path = next(filter(os.path.isfile, candidates), wish)
        found, noise = interpreter.ask(path, run.child_environment)
        if found is None:
            raise InputError(
                f"--python {wish} is not a Python that starts: {noise[-200:]}", "Check the path."
            )
        return found
    if not release_numbers(wish.removeprefix("cpython-").removeprefix("python")):
        raise InputError(
            f"--python '{wish}' is neither a version nor a path.", "Write it like 3.12."
        )
    if matches(running := interpreter.running(), wish):
        return running
    found = next((python for python in installed(run) if matches(python, wish)), None)
    if found is None:
        raise NoTorchError(
            f"Python {wish} is not installed.",
            f"Get it with `{uv_for_shell()} python install {wish}`, then run this again.",
        )
    return found

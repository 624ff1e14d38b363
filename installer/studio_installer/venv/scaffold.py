"""Examines a venv's scaffold: its Python, pyvenv.cfg, activation scripts and start-up hooks."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.host import Interpreter
from studio_installer.model.installed import Problem, Scaffold
from studio_installer.model.layout import (
    PYTHON,
    SCRIPTS,
    WINDOWS,
    OtherEnvironment,
    Venv,
    site_packages,
)
from studio_installer.util import interpreter
from studio_installer.util.files import list_folder, read_or_empty, same_folder
from studio_installer.util.process import Finished, run_process
from studio_installer.util.tasks import in_parallel

_HOOK_MODULES = ("sitecustomize", "usercustomize")

_ACTIVATION = r"activate(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?|(deactivate|pydoc)\.bat"
# Runs one hook as `site` would: an exception in a hook module is reported, but is not fatal.
_TRY_HOOK = """
import site, sys
folder, name = sys.argv[1:]
sys.path.append(folder)
if name.endswith(".pth"):
    site.addpackage(folder, name, set())
else:
    try:
        __import__(name.partition(".")[0])
    except Exception as error:
        print(error)
print("hook-survived", end="")
"""


def examine(venv: Venv, old_prefix: str | None, env: Mapping[str, str]) -> Scaffold:
    """Starts the venv's Python, and checks the files that make the folder a venv.

    `old_prefix` is the venv's path at the last commit, or None if there is no saved state.
    """
    python, noise = interpreter.ask(venv.python, env, site=True)
    hooks_suspected = python is None or bool(noise)
    if python is None:
        python = interpreter.ask(venv.python, env).interpreter
    if python is None:
        return Scaffold(None, (_no_interpreter(venv),), needs_rebuild=True)
    problems = [] if isinstance(venv, OtherEnvironment) else list(_damaged_files(venv, old_prefix))
    if not problems and not hooks_suspected and not same_folder(python.prefix, venv.root):
        problems.append(Problem("broken-venv", None, f"{venv.python} does not run in its venv"))
    needs_rebuild = bool(problems)
    fatal, noisy = _bad_hooks(venv, python, env) if hooks_suspected else ([], [])
    problems += [
        Problem("fatal-startup-hook", None, f"{path} stops Python from starting") for path in fatal
    ]
    return Scaffold(python, tuple(problems), needs_rebuild, tuple(fatal), tuple(noisy))


def configuration(venv: Venv) -> dict[str, str]:
    """Returns the settings in pyvenv.cfg."""
    lines = read_or_empty(venv.root / "pyvenv.cfg").decode("utf-8", "replace").splitlines()
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, _, value in pairs if value}


def recorded_version(venv: Venv) -> str:
    """Returns the Python version in pyvenv.cfg, such as 3.12, or "" if it has none."""
    settings = configuration(venv)
    version = settings.get("version_info") or settings.get("version") or ""
    return ".".join(version.split(".")[:2])


def _no_interpreter(venv: Venv) -> Problem:
    detail = f"{venv.python} {'does not start' if venv.python.exists() else 'is gone'}"
    if home := configuration(venv).get("home"):
        detail += f" (it was made from the Python in {home})"
    return Problem("broken-interpreter", None, detail)


def _damaged_files(venv: Venv, old_prefix: str | None) -> Iterator[Problem]:
    # Without the second key, Python adds the system's site-packages to `sys.path`.
    if not {"home", "include-system-site-packages"} <= configuration(venv).keys():
        yield Problem("broken-venv", None, "pyvenv.cfg is missing or damaged")
    if old_prefix is None:
        return
    if not same_folder(old_prefix, venv.root):
        yield Problem("moved", None, f"the venv was moved or copied from {old_prefix}")
    activation = ("activate", "activate.bat") if WINDOWS else ("activate",)
    if not all(is_undamaged_script(venv.root / SCRIPTS / name) for name in activation):
        yield Problem("broken-venv", None, f"{SCRIPTS}/activate is missing or damaged")
    if not WINDOWS and not (venv.root / SCRIPTS / "python3").exists():
        yield Problem("broken-venv", None, f"{SCRIPTS}/python3 is missing")


def is_undamaged_script(path: Path) -> bool:
    """Whether a script is undamaged, which means that it is not empty and has no NUL bytes.

    People edit these scripts, so other changes do not count as damage.
    """
    data = path.read_bytes() if path.is_file() else b""
    return bool(data) and b"\0" not in data


def is_hook(name: str) -> bool:
    """Whether Python runs the file of this name in site-packages whenever it starts."""
    return name.endswith((".pth", ".start")) or name.removesuffix(".py") in _HOOK_MODULES


def _bad_hooks(
    venv: Venv, python: Interpreter, env: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Runs each start-up hook separately. Returns those that stop Python, and those that print."""
    site = site_packages(python.short)
    hooks = list(filter(is_hook, list_folder(venv.root / site)))

    def attempt(name: str) -> Finished:
        command = [str(venv.python), "-I", "-B", "-S", "-c", _TRY_HOOK, str(venv.root / site), name]
        return run_process(command, env=env, timeout=interpreter.START_SECONDS)

    fatal, noisy = [], []
    for name, (status, output) in zip(hooks, in_parallel(attempt, hooks, None), strict=True):
        if status != 0 or "hook-survived" not in output:
            fatal.append(f"{site}/{name}")
        elif output != "hook-survived":
            noisy.append(f"{site}/{name}")
    return fatal, noisy


class ScaffoldFiles(NamedTuple):
    """The existing files of the kinds that creating a venv writes."""

    pythons: list[str]
    editable: list[str]
    """Files that people add their own settings to, such as the activation scripts."""
    others: list[str]

    @property
    def all(self) -> list[str]:
        """The files of all three kinds."""
        return self.pythons + self.editable + self.others


def scaffold_files(venv: Venv, site: str) -> ScaffoldFiles:
    """Lists the venv's interpreters, activation scripts and configuration."""
    scripts = list_folder(venv.root / SCRIPTS)

    def named(pattern: str) -> list[str]:
        return [f"{SCRIPTS}/{name}" for name in scripts if re.fullmatch(pattern, name, re.I)]

    def present(*paths: str) -> list[str]:
        return [path for path in paths if os.path.lexists(venv.root / path)]

    return ScaffoldFiles(
        pythons=named(r"pythonw?[\d.t]*(\.exe)?"),
        editable=named(_ACTIVATION) + present(".gitignore", "CACHEDIR.TAG"),
        others=present("pyvenv.cfg", f"{site}/_virtualenv.py", f"{site}/_virtualenv.pth"),
    )


def recorded_base(venv: Venv, saved: str | None) -> list[str]:
    """Returns the existing paths of the venv's base Python, from `saved` and from pyvenv.cfg."""
    home = configuration(venv).get("home")
    names = ("python.exe",) if WINDOWS else ("python3", "python")
    candidates = [saved]
    if home:
        candidates += [os.path.join(home, name) for name in names]
    return [
        path
        for path in candidates
        if path and os.path.isfile(path) and Path(path) != venv.root / PYTHON
    ]

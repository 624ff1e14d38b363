"""The venv apart from its packages: Python, pyvenv.cfg, activation and start-up hooks."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from studio_installer.host import interpreter
from studio_installer.model.host import Interpreter
from studio_installer.model.installed import Problem, Scaffold
from studio_installer.model.layout import PYTHON, SCRIPTS, WINDOWS, site_packages
from studio_installer.util.files import list_folder, same_folder
from studio_installer.util.process import run_process
from studio_installer.venv.target import Venv

_HOOK_MODULES = ("sitecustomize", "usercustomize")
# As `site` does it: an exception in a hook module is reported, and start-up goes on.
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
    python, noise = interpreter.ask(venv.python, env, site=True)
    hooks_suspected = python is None or bool(noise)
    if python is None:
        python = interpreter.ask(venv.python, env).interpreter
    if python is None:
        cause = "does not start" if venv.python.exists() else "is gone"
        home = venv.configuration().get("home")
        detail = f"{venv.python} {cause}" + (
            f" (it was made from the Python in {home})" if home else ""
        )
        return Scaffold(None, (Problem("broken-interpreter", None, detail),), rebuild=True)
    problems = list(_frame_problems(venv, old_prefix))
    if not problems and not hooks_suspected and not same_folder(python.prefix, venv.root):
        problems.append(Problem("broken-venv", None, f"{venv.python} does not know its venv"))
    rebuild = bool(problems)
    fatal, noisy = _bad_hooks(venv, python, env) if hooks_suspected else ([], [])
    problems += [
        Problem("fatal-startup-hook", None, f"{path} stops Python from starting") for path in fatal
    ]
    return Scaffold(python, tuple(problems), rebuild, tuple(fatal), tuple(noisy))


def _frame_problems(venv: Venv, old_prefix: str | None) -> Iterator[Problem]:
    # Without the second key, Python lets the system's packages in.
    if not {"home", "include-system-site-packages"} <= venv.configuration().keys():
        yield Problem("broken-venv", None, "pyvenv.cfg is missing or damaged")
    if old_prefix is None:
        return
    if not same_folder(old_prefix, venv.root):
        yield Problem("moved", None, f"the venv was moved or copied from {old_prefix}")
    if not is_whole_script(
        venv.root / SCRIPTS / ("activate.bat" if WINDOWS else "activate")
    ) or not is_whole_script(venv.root / SCRIPTS / "activate"):
        yield Problem("broken-venv", None, f"{SCRIPTS}/activate is missing or damaged")
    if not WINDOWS and not (venv.root / SCRIPTS / "python3").exists():
        yield Problem("broken-venv", None, f"{SCRIPTS}/python3 is missing")


def is_whole_script(path: Path) -> bool:
    """People edit these, so only what no edit does counts as damage."""
    data = path.read_bytes() if path.is_file() else b""
    return bool(data) and b"\0" not in data


def hooks_in(site: Path) -> list[str]:
    return [
        name
        for name in list_folder(site)
        if name.endswith(".pth") or name.removesuffix(".py") in _HOOK_MODULES
    ]


def _bad_hooks(
    venv: Venv, python: Interpreter, env: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    from studio_installer.util import process
    from studio_installer.util.tasks import in_parallel

    site = site_packages(python.short)
    hooks = hooks_in(venv.root / site)

    def attempt(name: str) -> process.Finished:
        command = [str(venv.python), "-I", "-B", "-S", "-c", _TRY_HOOK, str(venv.root / site), name]
        return run_process(command, env=env, timeout=interpreter.START_SECONDS)

    fatal, noisy = [], []
    for name, (status, output) in zip(hooks, in_parallel(attempt, hooks, None), strict=True):
        if status != 0 or "hook-survived" not in output:
            fatal.append(f"{site}/{name}")
        elif output != "hook-survived":
            noisy.append(f"{site}/{name}")
    return fatal, noisy


def scaffold_files(venv: Venv) -> tuple[list[str], list[str]]:
    """Those that a rebuild replaces: the ones that people never edit, and the ones that they do."""
    names = list_folder(venv.root / SCRIPTS)
    pythons = [
        name
        for name in names
        if name.removesuffix(".exe").rstrip("0123456789.t") in ("python", "pythonw")
    ]
    scripts = [name for name in names if name.lower().startswith(("activate", "deactivate."))]
    return ["pyvenv.cfg", *(f"{SCRIPTS}/{name}" for name in pythons)], [
        f"{SCRIPTS}/{name}" for name in scripts
    ]


def recorded_base(venv: Venv, saved: str | None) -> list[str]:
    """Where the venv's base Python was, as far as anything remembers."""
    home = venv.configuration().get("home")
    names = ("python.exe",) if WINDOWS else ("python3", "python")
    places = [saved, *(os.path.join(home, name) for name in names if home)]
    return [
        place
        for place in places
        if place and os.path.isfile(place) and Path(place) != venv.root / PYTHON
    ]

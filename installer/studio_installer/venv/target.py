"""Chooses the venv to work on, and checks that the installer may change that folder."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.model.layout import (
    LOCK_FILE,
    PENDING_REQUEST,
    RECORDS_FOLDER,
    RUN_LOCK,
    SCRIPTS,
    STATE_FILES,
    UNFINISHED,
    OtherEnvironment,
    Venv,
)
from studio_installer.util.files import SYSTEM_FILES, absolute, list_folder, same_folder

_DEFAULT = "studio-env"


def venv_exists(venv: Venv) -> bool:
    """Whether the folder contains any part of a venv, not counting the `.studio` folder."""
    parts = {"pyvenv.cfg", SCRIPTS, "lib", "Lib", LOCK_FILE}
    return not parts.isdisjoint(list_folder(venv.root))


def is_usable_as_venv(venv: Venv) -> bool:
    """Whether the folder is empty, or is or was a venv."""
    root = venv.root
    if set(list_folder(root)) <= SYSTEM_FILES | {RECORDS_FOLDER} or (root / "pyvenv.cfg").is_file():
        return True
    has_packages = _contains_any(root, "Lib/site-packages", "lib/python3*/site-packages")
    has_traces = _contains_any(root, f"{SCRIPTS}/activate", RUN_LOCK, LOCK_FILE)
    has_records = _contains_any(root, STATE_FILES[0], PENDING_REQUEST, UNFINISHED)
    return has_records or (has_packages and has_traces)


def running_venv() -> Path | None:
    """Returns the venv whose Python is running the installer, or None.

    `sys.prefix` is no use here: it is the base Python's under -S, or if pyvenv.cfg is missing.
    """
    root = Path(os.path.abspath(sys.executable)).parent.parent
    return root if (root / "pyvenv.cfg").is_file() or (root / RECORDS_FOLDER).is_dir() else None


def choose_target(
    given: str | None, environ: Mapping[str, str], *, as_script: bool, only_examines: bool = False
) -> Venv:
    """Returns the venv to work on, or raises if the installer must not change that folder.

    `given` is the value of --venv. Without it, install.py (`as_script`) uses the venv that runs it,
    and `studio-install` the activated venv, unless it is installed there. Both fall back to
    `studio-env`. A command that `only_examines` accepts a conda environment too, and takes the
    active one where there is no `studio-env`.
    """
    running = running_venv()
    if as_script:
        root = Path(given or running or _DEFAULT)
    else:
        active = environ.get("VIRTUAL_ENV")
        if given:
            root = Path(given)
        elif active and not same_folder(active, running):
            root = Path(active)
        else:
            root = Path(_DEFAULT)
        if same_folder(root, running):
            message = f"{root} is the environment that studio-install itself runs from."
            raise InputError(message, "Name another folder with --venv.")
    if only_examines and not given and not os.path.lexists(root):
        root = Path(environ.get("CONDA_PREFIX") or root)
    venv = Venv(Path(absolute(str(root))))
    other = OtherEnvironment(venv.root)
    if only_examines and _is_base_python(venv.root) and other.python.exists():
        return other
    _require_venv_or_empty(venv)
    return venv


def _is_base_python(root: Path) -> bool:
    has_standard_library = _contains_any(root, "conda-meta", "Lib/os.py", "lib*/python3*/os.py")
    return has_standard_library and not (root / "pyvenv.cfg").is_file()


def _require_venv_or_empty(venv: Venv) -> None:
    root, fix = venv.root, "Name a new folder, or an existing venv, with --venv."
    if os.path.lexists(root) and not root.is_dir():
        raise InputError(f"{root} is not a folder.", fix)
    if _is_base_python(root):
        raise InputError(f"{root} is a system or conda Python, not a venv.", fix)
    if not is_usable_as_venv(venv):
        raise InputError(f"{root} is not empty, and is not a venv.", fix)


def _contains_any(root: Path, *patterns: str) -> bool:
    return any(any(root.glob(pattern)) for pattern in patterns)

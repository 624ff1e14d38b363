"""Which folder is the target, whether we may touch it, and where things are inside it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.errors import InputError
from studio_installer.model.layout import LOCK_FILE, OURS, PYTHON, SCRIPTS, WINDOWS
from studio_installer.util.files import list_folder, same_folder

_DEFAULT = "studio-env"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


class Venv:
    """Paths inside a venv are relative to its root and use forward slashes, so it can move."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.python = root / PYTHON
        self.ours = root / OURS

    def exists(self) -> bool:
        return bool(set(list_folder(self.root)) - _LITTER - {OURS})

    def configuration(self) -> dict[str, str]:
        try:
            lines = (self.root / "pyvenv.cfg").read_text("utf-8", "replace").splitlines()
        except OSError:
            return {}
        pairs = (line.partition("=") for line in lines)
        return {key.strip().lower(): value.strip() for key, _, value in pairs if value}

    def activation(self) -> str:
        import shlex

        if WINDOWS:
            script = f"{self.root}\\Scripts\\activate"
            if all(letter.isalnum() or letter in "\\:._-" for letter in script):
                return script
            return "& '" + script.replace("'", "''") + ".ps1'"
        return f"source {shlex.quote(f'{self.root}/bin/activate')}"


def running_venv() -> Path | None:
    """Not sys.prefix, which names the base Python under -S or without a pyvenv.cfg."""
    root = Path(os.path.abspath(sys.executable)).parent.parent
    return root if (root / "pyvenv.cfg").is_file() or (root / OURS).is_dir() else None


def choose_target(given: str | None, environ: Mapping[str, str], *, as_script: bool) -> Venv:
    own = running_venv()
    if as_script:
        root = Path(given or own or _DEFAULT)
    else:
        active = environ.get("VIRTUAL_ENV")
        root = Path(given or (active if active and not same_folder(active, own) else _DEFAULT))
        if same_folder(root, own):
            message = f"{root} is the environment that studio-install itself runs from."
            raise InputError(message, "Name another folder with --venv.")
    venv = Venv(Path(os.path.abspath(root)))
    _guard(venv)
    return venv


def _guard(venv: Venv) -> None:
    root, fix = venv.root, "Name a new folder, or an existing venv, with --venv."
    if os.path.lexists(root) and not root.is_dir():
        raise InputError(f"{root} is not a folder.", fix)
    if not venv.exists() or (root / "pyvenv.cfg").is_file():
        return
    if (
        (root / "conda-meta").is_dir()
        or (root / "Lib/os.py").exists()
        or any(root.glob("lib*/python3*/os.py"))
    ):
        raise InputError(f"{root} is a system or conda Python, not a venv.", fix)
    has_packages = (root / "Lib/site-packages").is_dir() or any(
        root.glob("lib/python3*/site-packages")
    )
    traces = (f"{SCRIPTS}/activate", f"{OURS}/run.lock", f"{OURS}/state.json", LOCK_FILE)
    if (
        not (has_packages and any((root / trace).exists() for trace in traces))
        and not (venv.ours / "request.json").exists()
    ):
        raise InputError(f"{root} is not empty, and is not a venv.", fix)

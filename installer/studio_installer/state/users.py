"""Records which venvs use a cache or a fetched Python, so that `uninstall` leaves what others need.

A register is a folder with one small file for each venv, which contains that venv's path.
"""

import contextlib
import os
from pathlib import Path

from studio_installer.model.errors import DiskError
from studio_installer.model.layout import ManagedFolder
from studio_installer.util.files import list_folder, read_or_empty, same_folder, write_atomically
from studio_installer.util.hashes import sha256_of_text


def cache_register(cache: Path) -> Path:
    """Returns the register of the venvs that were installed from a cache."""
    return cache / "venvs"


def python_register(home: Path) -> Path:
    """Returns the register of a fetched Python.

    It is made when the Python is fetched. Without one, it is not known who uses that Python.
    """
    return ManagedFolder(home.parent).records / f"{home.name}.venvs"


def entry_of(venv: Path, register: Path) -> Path:
    """Returns the file by which a venv is registered."""
    return register / sha256_of_text(os.fsencode(os.path.realpath(venv)))[:20]


def register_venv(venv: Path, register: Path) -> None:
    """Adds a venv to a register, if that can be written."""
    entry = entry_of(venv, register)
    with contextlib.suppress(DiskError):
        if not entry.exists():
            write_atomically(entry, os.fsencode(venv))


def other_venvs(venv: Path, register: Path) -> list[Path]:
    """Returns the other venvs in a register. Some may have been moved or deleted since."""
    paths = (os.fsdecode(read_or_empty(register / name)) for name in list_folder(register))
    return [Path(path) for path in paths if path and not same_folder(path, venv)]

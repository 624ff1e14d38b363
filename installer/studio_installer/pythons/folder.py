"""The folder of fetched Pythons, which has a subfolder for each of them."""

import re
from pathlib import Path

from studio_installer.model.layout import WINDOWS
from studio_installer.util.files import list_folder

_KEY = re.compile(r"cpython-(?P<version>3\.\d+\.\d+)(\+freethreaded)?-\w+-\w+-\w+")


def executable_in(home: Path) -> Path:
    """Returns the interpreter in a fetched Python's folder."""
    return home / ("python.exe" if WINDOWS else "bin/python")


def fetched_pythons(folder: Path) -> dict[str, str]:
    """Maps the executable of each Python in the folder to its version."""
    keys = filter(None, map(_KEY.fullmatch, list_folder(folder)))
    return {str(executable_in(folder / key[0])): key["version"] for key in keys}


def home_of(executable: str) -> Path | None:
    """Returns an interpreter's installation folder, if it is named like a fetched Python's."""
    return next(
        (folder for folder in Path(executable).parents[:2] if _KEY.fullmatch(folder.name)), None
    )

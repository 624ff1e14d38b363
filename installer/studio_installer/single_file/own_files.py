"""Lists the installer's files, for copying into a bundle or a shipped install.py."""

from pathlib import Path

from studio_installer.util.files import walk
from studio_installer.util.locations import PACKAGE, constraints_folder, launchers_folder

LAUNCHERS = ("install.py", "install.sh", "install.ps1", "install.bat")
# A wheel has these inside the package, and a checkout beside it.
_PACKED_IN = ("constraints/", "launcher/")


def own_files() -> dict[str, Path]:
    """Maps each file's relative path in a checkout to its actual location, in a fixed order."""
    files = {name: launchers_folder() / name for name in LAUNCHERS}
    for name, path in source_files(PACKAGE).items():
        if not name.startswith(_PACKED_IN):
            files[f"installer/{PACKAGE.name}/{name}"] = path
    for name, path in source_files(constraints_folder()).items():
        files[f"constraints/{name}"] = path
    return files


def source_files(folder: Path) -> dict[str, Path]:
    """Returns the files below a folder, sorted, except for bytecode and hidden files."""
    return {
        name: folder / name
        for name in sorted(walk(folder))
        if not any(part.startswith(".") or part == "__pycache__" for part in name.split("/"))
    }

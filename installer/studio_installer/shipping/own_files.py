"""The installer's own files, as a bundle and a shipped install.py carry them."""

from pathlib import Path

from studio_installer.util.files import walk
from studio_installer.util.locations import PACKAGE, ROOT, constraints_folder

LAUNCHERS = ("install.py", "install.sh", "install.ps1", "install.bat")
# A wheel has these inside the package, and a checkout beside it.
_PACKED_IN = ("constraints/", "launcher/")


def own_files() -> dict[str, Path]:
    """Returns each file by its path in a checkout, in order."""
    launchers = PACKAGE / "launcher" if (PACKAGE / "launcher").is_dir() else ROOT
    files = {name: launchers / name for name in LAUNCHERS}
    for name, path in source_files(PACKAGE).items():
        if not name.startswith(_PACKED_IN):
            files[f"installer/{PACKAGE.name}/{name}"] = path
    for name, path in source_files(constraints_folder()).items():
        files[f"constraints/{name}"] = path
    return files


def source_files(folder: Path) -> dict[str, Path]:
    """Returns the files below a folder in order, less bytecode and hidden ones."""
    return {
        name: folder / name
        for name in sorted(walk(folder))
        if not any(part.startswith(".") or part == "__pycache__" for part in name.split("/"))
    }

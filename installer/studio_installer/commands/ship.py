"""`ship DIR`: writes the installer, as one file with three starters, into a studio's folder."""

import os
from pathlib import Path

from studio_installer import __version__
from studio_installer.model.errors import InputError
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.project.studio_table import read_studio_table
from studio_installer.single_file.own_files import own_files
from studio_installer.single_file.packing import is_as_shipped, shipped_files
from studio_installer.util.files import absolute, write_atomically
from studio_installer.util.run import Run


def ship(options: RunOptions, run: Run) -> Printed:
    """Writes install.py and the three starters, unless that would overwrite a studio's own file."""
    folder = Path(absolute(options.operand))
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name the folder of the studio.")
    table = read_studio_table(folder)
    files = shipped_files({name: path.read_bytes() for name, path in own_files().items()})
    if taken := [name for name in files if not _may_replace(folder / name)]:
        raise InputError(
            f"{folder} has its own {' and '.join(taken)}, or one that was edited.",
            "Rename or delete that, and run `ship` again. Nothing was written.",
        )
    for name, content in files.items():
        path = folder / name
        mode = path.stat().st_mode if path.exists() else None
        write_atomically(path, content)
        # The maintainer may have made a starter executable.
        if mode is not None:
            path.chmod(mode)
    if table is None:
        run.events.warning(
            "input",
            f"{folder} has no pyproject.toml with a [tool.studio-installer] table, so these files "
            "install the default stack. Add the table, even an empty one, to install your studio.",
        )
    return Printed(
        f"Wrote {', '.join(files)} of studio-installer {__version__} into {folder}.\n"
        "Commit them. Your users run `sh install.sh`, or double-click install.bat."
    )


def _may_replace(path: Path) -> bool:
    if path.is_symlink() or path.is_dir():
        return False
    return not path.exists() or is_as_shipped(path.read_bytes())

"""`ship DIR`: writes the installer, as one file with three starters, into a studio's folder."""

import os
from pathlib import Path

from studio_installer import __version__
from studio_installer.model.errors import InputError
from studio_installer.model.layout import WINDOWS
from studio_installer.model.project import DEFAULT_ENTRY
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.project.studio_table import project_file, read_studio_table
from studio_installer.single_file.own_files import own_files
from studio_installer.single_file.packing import is_as_shipped, shipped_files, start_scripts
from studio_installer.util import schema
from studio_installer.util.files import absolute, make_executable, write_atomically
from studio_installer.util.run import Run
from studio_installer.util.toml_files import read_toml


def ship(options: RunOptions, run: Run) -> Printed:
    """Writes install.py, the starters and any start scripts, but over no studio's own file."""
    folder = Path(absolute(options.operand))
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name the folder of the studio.")
    table = read_studio_table(folder)
    own = {name: path.read_bytes() for name, path in own_files().items()}
    files = shipped_files(own, _name_of_studio(folder) if table else "")
    if taken := [name for name in files if not _may_replace(folder / name)]:
        raise InputError(
            f"{folder} has its own {' and '.join(taken)}, or one that was edited.",
            "Rename or delete that, and run `ship` again. Nothing was written.",
        )
    can_start = table is not None and DEFAULT_ENTRY in table.run
    for name, content in start_scripts().items() if can_start else ():
        if _may_replace(folder / name):
            files[name] = content
        else:
            message = f"{folder / name} is the studio's own, and is left alone."
            run.events.warning(
                "input", f"{message} To get the installer's, delete it and ship again."
            )
    for name, content in files.items():
        _write(folder / name, content)
    if table is None:
        run.events.warning(
            "input",
            f"{folder} has no pyproject.toml with a [tool.studio-installer] table, so these files "
            "install the default stack. Add the table, even an empty one, to install your studio.",
        )
    script = "start" if "start.sh" in files else "install"
    lines = [
        f"Wrote {', '.join(files)} of studio-installer {__version__} into {folder}.",
        f"Commit them. Your users run ./{script}.sh, or double-click {script}.bat.",
    ]
    if WINDOWS:
        scripts = " ".join(name for name in files if name.endswith(".sh"))
        lines.append(
            f"Windows has no executable files, so add them with: git add --chmod=+x {scripts}"
        )
    return Printed("\n".join(lines))


def _name_of_studio(folder: Path) -> str:
    project = schema.Table(read_toml(project_file(folder)), str(folder)).table("project")
    return project.get("name", str, "the studio")


def _write(path: Path, content: bytes) -> None:
    """Replaces a file, and keeps the mode that the maintainer gave it."""
    mode = path.stat().st_mode if path.exists() else None
    write_atomically(path, content)
    if mode is not None:
        path.chmod(mode)
    if path.suffix == ".sh":
        make_executable(path)


def _may_replace(path: Path) -> bool:
    if path.is_symlink() or path.is_dir():
        return False
    return not path.exists() or is_as_shipped(path.read_bytes())

"""The component that gives a venv its own `studio-install`, which needs no checkout or cache."""

import os
import shlex
from pathlib import Path

from studio_installer import __version__
from studio_installer.bootstrap.fetching import wheels_at_hand
from studio_installer.bootstrap.pins import read_pins
from studio_installer.components.metadata import has_contents, with_metadata
from studio_installer.components.protocol import ComponentInput
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Dist
from studio_installer.model.layout import OWN_COMMAND, OWN_INSTALLER, SCRIPTS, WINDOWS
from studio_installer.util.files import link_or_copy
from studio_installer.util.locations import launchers_folder

# The base Python comes first, as the venv's own may be what needs the repair.
_FOR_SH = """\
#!/bin/sh
# Runs this venv's own copy of studio-installer on this venv. The installer writes this file.
self=$(readlink -f -- "$0" 2>/dev/null) || self=$0
for python in {base} "${{self%/*}}/python" python3 python; do
  command -v "$python" >/dev/null && exec "$python" -I -S "${{self%/*}}/../{folder}/install.py" "$@"
done
echo "error: The Python of this venv is gone. Install another, or run install.sh." >&2
exit 3
"""
_FOR_CMD = """\
@rem Runs this venv's own copy of studio-installer on this venv. The installer writes this file.\r
@"%~dp0python.exe" -I -S "%~dp0..\\{folder}\\install.py" %*\r
"""


class OwnCommand:
    """Writes the command, the installer as one file, and the wheels of the installer's tools."""

    name = "studio-install"
    purpose = "It is this venv's own copy of the installer."

    def wanted(self, goal: Goal) -> str | None:
        """Returns the running installer's version: a venv keeps the one that last changed it.

        An installer whose install.py has been renamed or deleted cannot copy itself.
        """
        return __version__ if (launchers_folder() / "install.py").is_file() else None

    def is_current(self, installed: Dist, given: ComponentInput) -> bool:
        """Whether the venv has the running installer, and no tool's wheel is to be added."""
        if not has_contents(installed, given.root, _contents(given.goal)):
            return False
        carried = sum(path.endswith(".whl") for path in installed.files)
        return carried == len(read_pins()) or carried >= len(wheels_at_hand(given.root, given.run))

    def stage(self, folder: Path, given: ComponentInput) -> Dist:
        """Writes the files. The wheels are links into the cache wherever that is possible."""
        contents = _contents(given.goal)
        for parent in (OWN_INSTALLER, SCRIPTS):
            (folder / parent).mkdir(parents=True)
        for path, data in contents.items():
            (folder / path).write_bytes(data)
        (folder / OWN_COMMAND).chmod(0o755)
        wheels = {
            f"{OWN_INSTALLER}/{wheel.name}": wheel
            for wheel in wheels_at_hand(given.root, given.run)
        }
        for path, wheel in wheels.items():
            link_or_copy(str(wheel), str(folder / path))
        return with_metadata(self.name, __version__, [*contents, *wheels], folder, given.goal.site)


def _contents(goal: Goal) -> dict[str, bytes]:
    # Imported here, as a healthy rerun packs nothing.
    from studio_installer.single_file.packing import installer_for_venvs

    if WINDOWS:
        command = _FOR_CMD.format(folder=OWN_INSTALLER.replace("/", "\\"))
    else:
        command = _FOR_SH.format(base=shlex.quote(goal.python.base), folder=OWN_INSTALLER)
    return {OWN_COMMAND: os.fsencode(command), f"{OWN_INSTALLER}/install.py": installer_for_venvs()}

"""Where things are inside a venv. Paths are relative to its root, with forward slashes."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

WINDOWS = sys.platform == "win32"
SCRIPTS = "Scripts" if WINDOWS else "bin"
PYTHON = f"{SCRIPTS}/python.exe" if WINDOWS else f"{SCRIPTS}/python"
RECORDS_FOLDER = ".studio"
LOCK_FILE = "pylock.toml"
STATE_FILES = (f"{RECORDS_FOLDER}/state.json", f"{RECORDS_FOLDER}/state-copy.json")
MANIFEST_FILE = f"{RECORDS_FOLDER}/files.jsonl"
RULES_COPY = f"{RECORDS_FOLDER}/rules"
PENDING_REQUEST = f"{RECORDS_FOLDER}/request.json"
RUN_LOCK = f"{RECORDS_FOLDER}/run.lock"
RUN_OWNER = f"{RECORDS_FOLDER}/run.owner"
"""Says who has the exclusive lock, for the message of a run that meets it."""
RUN_CLAIM = f"{RECORDS_FOLDER}/run.claim"
"""Used instead of `RUN_LOCK` on a file system that has no locks."""
PENDING_MOVE = f"{RECORDS_FOLDER}/checkout.json"
"""Exists while the studio's code has moved, and the venv has not yet followed it."""
STEPS_FILE = f"{RECORDS_FOLDER}/steps.json"
"""The studio's steps that have run. No transaction undoes it, as none can undo a step."""
JOURNAL = f"{RECORDS_FOLDER}/journal"
SET_ASIDE = f"{RECORDS_FOLDER}/set-aside"
UNFINISHED = f"{RECORDS_FOLDER}/unfinished"
"""Marks a folder in which an unfinished first install left only the user's files."""
RECORD_FILES = (*STATE_FILES, MANIFEST_FILE, PENDING_REQUEST, UNFINISHED)
"""Files with these names are always the installer's own."""
OWN_INSTALLER = f"{RECORDS_FOLDER}/installer"
"""The folder with the venv's own copy of the installer, and of the installer's tools."""
OWN_COMMAND = f"{SCRIPTS}/studio-install.bat" if WINDOWS else f"{SCRIPTS}/studio-install"
TOOLS_FOLDER = "tools"
"""It has a folder for each native tool."""
TOOL_HOOK_PREFIX = "studio_tool_"
"""The start of the names of the start-up hooks that the installer writes for native tools."""
RUNTIME_PACKAGE = "studio-runtime"
"""The one component that results list among the packages."""
OWN_METADATA = ".studio-info"
"""The suffix of the metadata folder of a package that the installer writes itself.

With `.dist-info`, `pip freeze` would list a name that anyone could publish on an index.
"""


def site_packages(python: str) -> str:
    """Returns the path of site-packages for a Python version such as 3.12."""
    return "Lib/site-packages" if WINDOWS else f"lib/python{python}/site-packages"


class ManagedFolder(NamedTuple):
    """A folder that the installer changes only in transactions. It need not exist yet.

    A venv, a bundle and the folder of fetched Pythons are all managed folders.
    """

    root: Path

    @property
    def records(self) -> Path:
        """The hidden folder that has the run lock, the journal and the installer's other files."""
        return self.root / RECORDS_FOLDER


class Venv(ManagedFolder):
    """A managed folder that is a virtual environment."""

    __slots__ = ()

    @property
    def python(self) -> Path:
        """The venv's interpreter."""
        return self.root / PYTHON

    @property
    def activation(self) -> str:
        """The command that activates it."""
        if not WINDOWS:
            return for_shell("source", f"{self.root}/bin/activate")
        script = f"{self.root}\\Scripts\\activate"
        # A path that needs no quotes works in both PowerShell and cmd: each finds its own script.
        return script if for_shell(script) == script else for_shell(f"{script}.ps1")


class OtherEnvironment(Venv):
    """A conda environment or a Python's own installation, which only `check` accepts."""

    __slots__ = ()

    @property
    def python(self) -> Path:
        """The environment's interpreter."""
        return self.root / ("python.exe" if WINDOWS else "bin/python3")

    @property
    def activation(self) -> str:
        """The command that activates it, if it is conda's."""
        return for_shell("conda", "activate", str(self.root))


def for_shell(program: str, *arguments: str) -> str:
    """Returns a command as a user would type it: in a POSIX shell, or in PowerShell on Windows."""
    if not WINDOWS:
        return shlex.join([program, *arguments])
    words = [_for_powershell(word) for word in (program, *arguments)]
    if words[0] != program:
        # PowerShell runs a quoted program only after its call operator.
        words.insert(0, "&")
    return " ".join(words)


def _for_powershell(word: str) -> str:
    if all(letter.isalnum() or letter in "\\/:._-" for letter in word):
        return word
    return "'" + word.replace("'", "''") + "'"

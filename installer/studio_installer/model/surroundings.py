"""What a venv's health depends on, apart from the files in it."""

from collections.abc import Mapping
from typing import NamedTuple

STUDIO_FOLDER = "."
"""Stands for a project that is not installed, and whose `verify` commands run in its folder."""


class Shell(NamedTuple):
    """Where a venv is used, as two checksums."""

    machine: str = ""
    """Of the base Python, the machine, its libraries, and the variables known to matter."""
    variables: str = ""
    """Of every variable that is not known to be harmless."""


class ProjectCode(NamedTuple):
    """The state of a local project's folder, as two checksums."""

    live: str
    """Of the code that Python reads from the folder itself. A change calls for a new import."""
    built: str
    """Of what the project's build takes. A change calls for a new build."""


class Surroundings(NamedTuple):
    """The machine, the shell and the local projects at one moment."""

    shell: Shell = Shell()
    code: Mapping[str, ProjectCode] = {}


class Recheck(NamedTuple):
    """Which checks to run again in a venv whose own files are as they were proven."""

    everything: bool = False
    imports: bool = False
    torch: bool = False
    """Its import."""
    projects: frozenset[str] = frozenset()
    """Those whose code has changed. They are imported, and the `verify` commands run."""

    @property
    def is_needed(self) -> bool:
        """Whether there is any."""
        return self.everything or self.imports or bool(self.projects)

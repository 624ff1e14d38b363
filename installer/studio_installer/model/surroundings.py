"""What a venv's health depends on, apart from the files in it."""

from collections.abc import Mapping
from typing import NamedTuple

STUDIO_FOLDER = "."
"""The key in `Surroundings.code` of a project that is not installed itself.

Its code still matters, because its `verify` commands run in its folder.
"""


class Shell(NamedTuple):
    """The machine and the environment variables with which a venv is used, as two checksums."""

    machine: str = ""
    """Covers the base Python, the machine, its libraries, and the variables known to matter."""
    variables: str = ""
    """Covers every variable that is not known to be harmless."""


class ProjectCode(NamedTuple):
    """The state of a local project's folder, as two checksums."""

    live: str
    """Covers the code that Python reads from the folder itself. A change needs a new import."""
    built: str
    """Covers the inputs to the project's build. A change needs a new build."""


class Surroundings(NamedTuple):
    """The machine, the shell and the local projects at one moment."""

    shell: Shell = Shell()
    code: Mapping[str, ProjectCode] = {}


class Recheck(NamedTuple):
    """Which checks to run again in a venv whose own files are unchanged since verification."""

    everything: bool = False
    imports: bool = False
    torch: bool = False
    """Whether to import torch."""
    projects: frozenset[str] = frozenset()
    """The projects whose code has changed. They are imported, and the `verify` commands run."""

    @property
    def is_needed(self) -> bool:
        """Whether any check must run again."""
        return self.everything or self.imports or bool(self.projects)

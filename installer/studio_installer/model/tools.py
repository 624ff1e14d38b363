"""Native tools: programs such as FFmpeg that lie inside the venv, but are no Python packages."""

from typing import NamedTuple

from studio_installer.model.installed import Dist
from studio_installer.model.layout import OWN_METADATA, TOOLS_FOLDER
from studio_installer.model.names import normalize
from studio_installer.model.tables import Archive, ToolRow

NO_TOOLS = "none"
"""The value of --tool that asks for no tool, not even for one that the stack needs."""
_COMPONENT_PREFIX = "studio-tool-"


class LockedTool(NamedTuple):
    """A native tool's row, with the exact files that it is made from."""

    row: ToolRow
    version: str
    files: tuple[Archive, ...]
    reason: str = ""
    """What needs the tool, such as `triton`. Empty if it was asked for."""
    basis: str = ""
    """A checksum of what its row was chosen by. While that is unchanged, the tool stays."""
    is_unchecked: bool = False
    """True if its check needs a GPU, and none could be tried."""

    @property
    def name(self) -> str:
        """The tool's name, which is also that of its capability."""
        return self.row.name

    @property
    def folder(self) -> str:
        """Its folder, relative to the venv."""
        return f"{TOOLS_FOLDER}/{self.name}"

    @property
    def contents(self) -> tuple[ToolRow, list[str]]:
        """All that decides which files it puts into a venv, wherever they are fetched from."""
        return self.row._replace(archives=()), [file.sha256 for file in self.files]

    @property
    def size(self) -> int:
        """The bytes of its archives, as far as they are known."""
        return sum(file.size or 0 for file in self.files)


def component_name(tool: str) -> str:
    """Returns the name under which the manifest and the audit know a tool's files."""
    return _COMPONENT_PREFIX + normalize(tool)


def is_tool(dist: Dist) -> bool:
    """Whether an installed distribution stands for a native tool."""
    return dist.name.startswith(_COMPONENT_PREFIX) and dist.info.endswith(OWN_METADATA)

"""Converts native tools to and from their form in a lock file's `[tool.studio-installer]`."""

from typing import Any

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.tables import Archive
from studio_installer.model.tools import LockedTool
from studio_installer.tables.tool_rows import faults_of
from studio_installer.util import schema
from studio_installer.util.fields import MalformedError


def dump_tool(tool: LockedTool) -> dict[str, Any]:
    """Returns a tool without credentials, and without what is true only of one venv."""
    portable = tool._replace(basis="", is_unchecked=False)
    table: dict[str, Any] = schema.dump(in_all_text(without_credentials, portable))
    return table


def parse_tool(data: object) -> LockedTool:
    """Reads what `dump_tool` stored. Raises MalformedError, as the file may have been edited."""
    tool = schema.load_stored(LockedTool, data)
    files = tuple(Archive(file.sha256, file.url) for file in tool.files)
    for fault in faults_of(tool.row._replace(archives=files, conda=(), requirements=())):
        if not (tool.row.requirements and fault == "it needs programs"):
            raise MalformedError(f"its tool '{tool.row.id:.60}' is bad: {fault}")
    return tool

"""Checks a native tool's row, and finds the tools that a request asks for."""

import re
import shlex
from collections.abc import Iterator

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.goal import Goal
from studio_installer.model.names import is_usable_variable
from studio_installer.model.tables import Archive, ToolRow
from studio_installer.model.tools import NO_TOOLS

_FILE_NAME = r"\w[\w.+-]*"


def asked_tools(goal: Goal) -> list[str]:
    """Returns the tools that --tool, --with and the studio's table ask for.

    Raises for one that no row describes.
    """
    request, tables = goal.request, goal.tables
    names = [*(() if NO_TOOLS in request.tools else goal.inputs.tools), *request.tools]
    names += [need.name for need in tables.tool_needs if need.group in request.group_names]
    names = [name for name in dict.fromkeys(names) if name != NO_TOOLS]
    known = {*tables.tool_names, *(tool.name for tool in goal.offered_tools)}
    for name in names:
        if name not in known:
            is_remembered = name in request.tools and "tools" not in goal.config.given
            fix = f"`remove {name}` forgets it." if is_remembered else did_you_mean(name, known)
            raise InputError(f"There is no tool '{name}'.", fix)
    return names


def faults_of(row: ToolRow) -> Iterator[str]:
    """Yields what is wrong with a row, apart from its condition and its requirements."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._+-]*", row.name) or row.name == NO_TOOLS:
        yield "it needs a name of letters, digits, dots and hyphens"
    if sum(map(bool, (row.archives, row.conda, row.requirements))) != 1:
        yield "it needs exactly one of archives, conda and requirements"
    if not (row.programs or row.commands or row.requirements):
        yield "it needs programs"
    for archive in row.archives:
        yield from _faults_of_archive(archive)
    later = (pattern for patterns in row.preload_for.values() for pattern in patterns)
    for path in (*row.programs, *row.links, *(row.libraries or ()), *row.preload, *later):
        if not path or re.search(r"^/|^\w:|\\|\0|(^|/)\.\.(/|$)", path):
            yield f"'{path}' is not a path inside the tool, with forward slashes"
    for name in row.commands:
        if not re.fullmatch(_FILE_NAME, name):
            yield f"'{name}' is not usable as the name of a program"
    for name, value in row.env.items():
        if not is_usable_variable(name, value):
            yield f"'{name}' is not a usable environment variable"
    for line in (*row.commands.values(), *filter(None, [row.verify])):
        if not _is_command_line(line):
            yield f"'{line}' is not a command line"


def _faults_of_archive(archive: Archive) -> Iterator[str]:
    if not re.fullmatch(r"[0-9a-f]{64}", archive.sha256):
        yield "an archive needs its sha256, as 64 hexadecimal digits"
    if bool(archive.url) == bool(archive.package):
        yield "an archive needs either a url or a package"
    if archive.package and not re.fullmatch(r"[\w.-]+==[\w.+!]+", archive.package):
        yield f"'{archive.package}' is not written as NAME==VERSION"


def _is_command_line(line: str) -> bool:
    try:
        return bool(shlex.split(line)) and "\0" not in line
    except ValueError:
        return False

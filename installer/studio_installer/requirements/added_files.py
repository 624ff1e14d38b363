"""Copies the lines of requirements files into a request, for `add -r`."""

from collections.abc import Mapping, Sequence
from typing import Any

from studio_installer.model.errors import InputError
from studio_installer.model.host import RUNNING_SYSTEM, Host
from studio_installer.model.request import Request, is_lock_file, is_project_file
from studio_installer.model.sources import SourceOptions
from studio_installer.requirements.reader import RequirementsReader
from studio_installer.util import interpreter


def with_files_added(
    given: Mapping[str, Any], saved: Request, paths: Sequence[str], environ: Mapping[str, str]
) -> dict[str, Any]:
    """Returns the given options, extended by the files' requirements, constraints and sources."""
    for path in paths:
        if is_project_file(path) or is_lock_file(path):
            message = f"add -r takes a requirements file, and {path} is none."
            raise InputError(message, "Use --project or --lock, which replace the stack.")
    reader = RequirementsReader(_running_host(), environ)
    reader.read(paths)
    if not reader.portable_lines:
        raise InputError(f"{paths[0]} asks for no package.", "Check that you saved the file.")
    sources = reader.sources
    extending = sources.with_role("extra", "links", "first")
    if sources != SourceOptions(tuple(extending)):
        raise InputError(
            f"An option in {' or '.join(reader.files)}, such as --index-url or --pre, would apply "
            "to the whole stack.",
            "Take it out of the file, and give it on the command line if you mean that.",
        )
    more = {
        "constraints": reader.constraint_files,
        "extra_index_url": [source.url for source in sources.with_role("extra")],
        "find_links": [source.url for source in sources.with_role("links")],
    }
    extended = {
        name: tuple(dict.fromkeys((*given.get(name, getattr(saved, name)), *values)))
        for name, values in more.items()
        if values
    }
    return {**given, **extended, "add": (*given.get("add", ()), *reader.portable_lines)}


def _running_host() -> Host:
    """Describes this machine well enough to read a file. The lines keep their markers."""
    python = interpreter.running()
    return Host(RUNNING_SYSTEM, python.arch, python.short, markers=python.markers)

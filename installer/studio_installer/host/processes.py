"""Lists the processes on this machine that run a venv's Python."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from studio_installer.host.machine import Machine
from studio_installer.model.jobs import Process
from studio_installer.model.layout import SCRIPTS
from studio_installer.util.files import list_folder, read_or_empty, same_folder

_CIM_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; Get-CimInstance Win32_Process | "
    "Select ProcessId,ParentProcessId,ExecutablePath,CommandLine | ConvertTo-Json"
)
_COLD_POWERSHELL_SECONDS = 25


def processes(root: Path, environ: Mapping[str, str]) -> list[Process]:
    """Returns all processes that can be seen, each marked if it runs in the venv at `root`."""
    if sys.platform == "linux":
        return list(_from_proc(root))
    if sys.platform == "win32":
        arguments = ["-NoProfile", "-NonInteractive", "-Command", _CIM_QUERY]
        answer = Machine(environ).tool("powershell", arguments, (), _COLD_POWERSHELL_SECONDS)
        return parse_cim(answer.output, root) if answer else []
    # With -E, each command is followed by its variables.
    return parse_ps(
        Machine(environ).run(["/bin/ps", "-axwwE", "-opid=,ppid=,command="]).output, root
    )


def parse_cim(text: str, root: Path) -> list[Process]:
    """Reads Windows' list. A venv's python.exe there stays, and waits for the real one."""
    with contextlib.suppress(ValueError, TypeError, LookupError):
        return [
            Process(
                row["ProcessId"],
                row["ParentProcessId"],
                row["CommandLine"] or "",
                _is_python_of(row["ExecutablePath"] or "", root),
            )
            for row in json.loads(text[text.index("[") :])
        ]
    return []


def parse_ps(text: str, root: Path) -> list[Process]:
    """Reads macOS's list. A framework's Python starts anew, and keeps its venv in a variable."""
    python, found = f"{root}/{SCRIPTS}/python", []
    for line in text.splitlines():
        pid, parent, command = [*line.split(maxsplit=2), "", "", ""][:3]
        is_activated = command.startswith("python") and f" VIRTUAL_ENV={root} " in f"{command} "
        is_inside = command.startswith(python) or f" __PYVENV_LAUNCHER__={python}" in command
        if pid.isdecimal() and parent.isdecimal():
            words = command.partition("=")[0].rpartition(" ")[0] if "=" in command else command
            found.append(Process(int(pid), int(parent), words, is_inside or is_activated))
    return found


def _from_proc(root: Path) -> Iterator[Process]:
    for pid in filter(str.isdecimal, list_folder("/proc")):
        folder = Path("/proc", pid)
        # The fields follow the program's name, which is in brackets and may hold anything.
        _, _, fields = read_or_empty(folder / "stat").rpartition(b") ")
        words = os.fsdecode(read_or_empty(folder / "cmdline")).split("\0")
        if fields:
            is_inside = _is_python_of(_program(words[0], folder), root) or (
                not os.path.basename(words[0]).startswith("python")
                and _has_loaded_from(root, folder)
            )
            yield Process(int(pid), int(fields.split()[1]), " ".join(words).strip(), is_inside)


def _program(name: str, folder: Path) -> str:
    """Returns the path by which a process was started, with no link followed."""
    if "/" in name or not name.startswith("python"):
        # Its own root and working folder, which in a container are not ours.
        return f"{folder}/{'root' if name.startswith('/') else 'cwd/'}{name}"
    variables = os.fsdecode(read_or_empty(folder / "environ")).split("\0")
    path = next((line.removeprefix("PATH=") for line in variables if line.startswith("PATH=")), "")
    places = (f"{folder}/root{place}/{name}" for place in path.split(":"))
    return next(filter(os.path.exists, places), "")


def _is_python_of(program: str, root: Path) -> bool:
    folder, name = os.path.split(program)
    return name.lower().startswith("python") and same_folder(folder, root / SCRIPTS)


def _has_loaded_from(root: Path, folder: Path) -> bool:
    """Whether a Python that has renamed itself, as Ray's workers do, uses the venv's libraries."""
    try:
        is_python = os.path.basename(os.readlink(folder / "exe")).startswith("python")
    except OSError:
        return False
    return is_python and os.fsencode(f" {root.resolve()}/") in read_or_empty(folder / "maps")

"""Lists the processes on this machine that run a venv's Python or one of its native tools."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from studio_installer.host.machine import Machine
from studio_installer.model.jobs import Process
from studio_installer.model.layout import SCRIPTS, TOOLS_FOLDER
from studio_installer.util.files import list_folder, read_or_empty, same_folder

_CIM_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; Get-CimInstance Win32_Process | "
    "Select ProcessId,ParentProcessId,ExecutablePath,CommandLine | ConvertTo-Json"
)
_COLD_POWERSHELL_SECONDS = 25


def processes(root: Path, environ: Mapping[str, str]) -> list[Process]:
    """Returns all visible processes, each marked with whether it runs in the venv at `root`."""
    if sys.platform == "linux":
        return list(_from_proc(root))
    if sys.platform == "win32":
        arguments = ["-NoProfile", "-NonInteractive", "-Command", _CIM_QUERY]
        answer = Machine(environ).tool("powershell", arguments, (), _COLD_POWERSHELL_SECONDS)
        return parse_cim(answer.output, root) if answer else []
    # With -E, each command is followed by its variables.
    answer = Machine(environ).run(["/bin/ps", "-axwwE", "-opid=,ppid=,command="])
    return parse_ps(answer.output, root)


def parse_cim(text: str, root: Path) -> list[Process]:
    """Parses PowerShell's JSON list of processes.

    A venv's python.exe is a launcher that keeps running until the real Python exits, so it is
    listed.
    """
    with contextlib.suppress(ValueError, TypeError, LookupError):
        return [
            Process(
                row["ProcessId"],
                row["ParentProcessId"],
                row["CommandLine"] or "",
                _is_python_of(path := row["ExecutablePath"] or "", root) or _is_tool_of(path, root),
            )
            for row in json.loads(text[text.index("[") :])
        ]
    return []


def parse_ps(text: str, root: Path) -> list[Process]:
    """Parses the output of `ps` on macOS.

    A framework Python re-executes itself, and then only `__PYVENV_LAUNCHER__` shows its venv.
    """
    python = f"{root}/{SCRIPTS}/python"
    found = []
    for line in text.splitlines():
        pid, parent, command = [*line.split(maxsplit=2), "", "", ""][:3]
        is_activated = command.startswith("python") and f" VIRTUAL_ENV={root} " in f"{command} "
        is_inside = (
            command.startswith((python, f"{root}/{TOOLS_FOLDER}/"))
            or f" __PYVENV_LAUNCHER__={python}" in command
        )
        if pid.isdecimal() and parent.isdecimal():
            if "=" in command:
                # Cut off the environment variables, which start at the first NAME=value.
                command = command.partition("=")[0].rpartition(" ")[0]
            found.append(Process(int(pid), int(parent), command, is_inside or is_activated))
    return found


def _from_proc(root: Path) -> Iterator[Process]:
    for pid in filter(str.isdecimal, list_folder("/proc")):
        folder = Path("/proc", pid)
        # The fields follow the program's name, which is in brackets and may contain anything.
        _, _, fields = read_or_empty(folder / "stat").rpartition(b") ")
        words = os.fsdecode(read_or_empty(folder / "cmdline")).split("\0")
        if fields:
            is_inside = _is_python_of(_program(words[0], folder), root) or (
                not os.path.basename(words[0]).startswith("python") and _runs_from(root, folder)
            )
            yield Process(int(pid), int(fields.split()[1]), " ".join(words).strip(), is_inside)


def _program(name: str, folder: Path) -> str:
    """Returns the path by which a process was started, without resolving symlinks."""
    if "/" in name or not name.startswith("python"):
        # Use the root and working folder of that process, which may be in a container.
        return f"{folder}/root{name}" if name.startswith("/") else f"{folder}/cwd/{name}"
    variables = os.fsdecode(read_or_empty(folder / "environ")).split("\0")
    path = next((line.removeprefix("PATH=") for line in variables if line.startswith("PATH=")), "")
    places = (f"{folder}/root{place}/{name}" for place in path.split(":"))
    return next(filter(os.path.exists, places), "")


def _is_python_of(program: str, root: Path) -> bool:
    folder, name = os.path.split(program)
    return name.lower().startswith("python") and same_folder(folder, root / SCRIPTS)


def _is_tool_of(program: str, root: Path) -> bool:
    return Path(program).is_relative_to(root / TOOLS_FOLDER)


def _runs_from(root: Path, folder: Path) -> bool:
    """Whether a process is a tool of the venv, or a Python of it that has renamed itself.

    A studio's server may be the venv's Node, and Ray's workers take names of their own.
    """
    try:
        program = os.readlink(folder / "exe")
    except OSError:
        return False
    if os.path.basename(program).startswith("python"):
        return os.fsencode(f" {root.resolve()}/") in read_or_empty(folder / "maps")
    return _is_tool_of(program, root.resolve())

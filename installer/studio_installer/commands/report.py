"""`report`: prints what a bug report needs, without credentials or the user's home folder."""

import json
import os
import sys
from pathlib import Path

from studio_installer import __version__
from studio_installer.commands.check import check
from studio_installer.commands.detect import detect
from studio_installer.model.errors import InstallError
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.report.results import result_fields
from studio_installer.util.files import list_folder
from studio_installer.util.run import Run

_LOG_LINES = 60
_FIELDS = ("venv", "torch", "runtime", "skipped", "problems", "packages")


def report(options: RunOptions, run: Run) -> Printed:
    """Returns the host, the result of a check, and the end of the last log."""
    lines = [
        f"studio-installer {__version__} on Python {sys.version.split()[0]}",
        f"host: {json.dumps(detect(options, run).host_file)}",
    ]
    try:
        fields = result_fields(check(options, run))
        lines += [f"{key}: {json.dumps(fields[key])}" for key in _FIELDS]
    except InstallError as error:
        lines.append(f"check failed: {error.message}")
    lines += _end_of_last_log(run.cache / "logs")
    return Printed(_without_home("\n".join(line[:4000] for line in lines)))


def _end_of_last_log(folder: Path) -> list[str]:
    last = max((folder / name for name in list_folder(folder)), key=os.path.getmtime, default=None)
    if last is None:
        return []
    lines = last.read_text("utf-8", "replace").splitlines()
    return [f"end of the last log ({last.name}):", *lines[-_LOG_LINES:]]


def _without_home(text: str) -> str:
    home = os.path.expanduser("~")
    if len(home) <= len("C:/"):
        return text
    as_in_json = json.dumps(home).strip('"')
    return text.replace(as_in_json, "~").replace(home, "~")

"""Prints what a bug report needs, without credentials or the user's home folder."""

import json
import os
import sys
from typing import Any

from studio_installer import __version__
from studio_installer.commands.check import check
from studio_installer.commands.detect import this_host
from studio_installer.model.errors import InstallError
from studio_installer.util.files import list_folder
from studio_installer.util.run import Run

_LOG_LINES = 60


def report(run: Run) -> dict[str, Any]:
    lines = [
        f"studio-installer {__version__} on Python {sys.version.split()[0]}",
        f"host: {json.dumps(this_host(run))}",
    ]
    try:
        audit = check(run)
        lines += [
            f"{key}: {json.dumps(audit[key])}"
            for key in ("venv", "torch", "runtime", "skipped", "problems", "packages")
        ]
    except InstallError as error:
        lines.append(f"check failed: {error.message}")
    folder = run.cache / "logs"
    if logs := sorted((folder / name for name in list_folder(folder)), key=os.path.getmtime):
        lines += [
            f"end of the last log ({logs[-1].name}):",
            *logs[-1].read_text("utf-8", "replace").splitlines()[-_LOG_LINES:],
        ]
    text, home = "\n".join(line[:4000] for line in lines), os.path.expanduser("~")
    for spelling in (json.dumps(home)[1:-1], home) if len(home) > 3 else ():
        text = text.replace(spelling, "~")
    return {"text": text}

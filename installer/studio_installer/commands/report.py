"""`report`: prints what a bug report needs, without credentials or the user's home folder."""

import contextlib
import json
import os
import re
import sys

from studio_installer import __version__
from studio_installer.commands.check import check
from studio_installer.commands.detect import detect
from studio_installer.model.errors import InputError, InstallError
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.report.logs import last_log_of
from studio_installer.report.results import result_fields
from studio_installer.util.run import Run
from studio_installer.venv.target import choose_target

_LOG_LINES = 60
_FIELDS = ("venv", "torch", "runtime", "skipped", "problems", "hooks", "packages")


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
    with contextlib.suppress(InputError):
        lines += _end_of_last_log(options, run)
    return Printed(_without_home("\n".join(line[:4000] for line in lines)))


def _end_of_last_log(options: RunOptions, run: Run) -> list[str]:
    venv = choose_target(options.venv, run.environ, as_script=options.as_script)
    last = last_log_of(venv.root, run.cache)
    if last is None:
        return ["no log of this venv is in the cache"]
    lines = last.read_text("utf-8", "replace").splitlines()
    return [f"end of this venv's last log ({last.name}):", *lines[-_LOG_LINES:]]


def _without_home(text: str) -> str:
    home = os.path.expanduser("~")
    if len(home) <= len("C:/"):
        return text
    as_in_json = json.dumps(home).strip('"')
    return re.sub(rf"({re.escape(as_in_json)}|{re.escape(home)})(?![\w-])", "~", text)

"""`update`: moves a studio's git checkout and its venv together, or neither."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from studio_installer.checkouts.git import Git
from studio_installer.checkouts.releases import find_update
from studio_installer.model.errors import InputError, InstallError, NetworkError
from studio_installer.model.layout import PENDING_MOVE, Venv
from studio_installer.model.project import StudioTable
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Updated
from studio_installer.model.state import CheckoutMove
from studio_installer.project.studio_table import project_file, read_studio_table
from studio_installer.single_file.packing import is_as_shipped
from studio_installer.stages.running_jobs import require_idle
from studio_installer.state.loading import load_saved
from studio_installer.transaction.pending_move import HANDOVER_VARIABLE, begin_move
from studio_installer.transaction.target_venv import lock_and_recover, lock_for_reading
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import read_or_empty
from studio_installer.util.locations import ROOT
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

_SECONDS_TO_UNDO = 60.0


def update(options: RunOptions, run: Run) -> Updated:
    """Moves the code, and then has the new release's own installer bring the venv to it."""
    if options.offline:
        raise NetworkError("An update needs the network.", "Run this without --offline.")
    with (lock_for_reading if options.check else lock_and_recover)(options, run) as venv:
        folder = _studio_folder(options, venv)
        table = read_studio_table(folder) or StudioTable()
        news, move = find_update(Git(folder, venv, run), table.update)
        if options.check:
            return Updated(str(folder), news)
        if move is not None:
            if not options.even_if_running:
                require_idle(venv, run)
            begin_move(move, venv, run, may_download=True)
    try:
        installed = _hand_over(folder, move, venv, options, run)
    except InstallError:
        run.cancel.resume_work()
        # Taking the lock undoes whatever the other installer left unfinished, and the move.
        with lock_and_recover(options, run):
            raise
    # An installer from before `update` does not know the record.
    delete_record(venv.root / PENDING_MOVE)
    return Updated(str(folder), news, installed)


def _studio_folder(options: RunOptions, venv: Venv) -> Path:
    saved = load_saved(venv).request
    project = options.given.get("project") or options.studio or (saved.project if saved else None)
    if project in (None, "none"):
        raise InputError(
            f"update moves a studio's code, and {venv.root} was not made from a project.",
            "Name the studio's folder with --project. To move packages, use `upgrade`.",
        )
    return project_file(project).parent


def _hand_over(
    folder: Path, move: CheckoutMove | None, venv: Venv, options: RunOptions, run: Run
) -> dict[str, Any]:
    """Runs the studio's installer, passes on its events, and returns its result if it succeeds."""
    command = [sys.executable, *_installer_of(folder, options), "--json", *options.typed]
    command += ["--venv", str(venv.root), "--project", str(folder)]
    results: list[dict[str, Any]] = []
    unfinished = bytearray()

    def on_output(chunk: bytes) -> None:
        *lines, rest = (unfinished + chunk).split(b"\n")
        unfinished[:] = rest
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                event = json.loads(line)
                (results.append if event["event"] == "result" else run.events.relay)(event)

    variables = {**run.environ, HANDOVER_VARIABLE: move.after if move else ""}
    _, output = run_process(
        command, env=variables, cancel=run.cancel, on_output=on_output, grace=_SECONDS_TO_UNDO
    )
    if not results:
        raise InstallError(
            f"The installer of the new release did not work:\n{output.strip()[-600:]}",
            "Send this message to the studio's maintainers. The old release stays.",
        )
    result = results[-1]
    run.events.log(f"the log of that installer is {result.get('log')}")
    if failure := result["error"]:
        raise _as_error(failure, result["exit"])
    return result


def _installer_of(folder: Path, options: RunOptions) -> list[str]:
    """Returns Python's arguments for the installer that a studio ships, or else for this one."""
    if is_as_shipped(read_or_empty(folder / "install.py")):
        return [str(folder / "install.py")]
    return [str(ROOT / "install.py")] if options.as_script else ["-m", "studio_installer"]


def _as_error(failure: dict[str, Any], status: int) -> InstallError:
    """Returns another installer's failure as this run's own."""
    error = InstallError(failure["message"], failure["fix"])
    error.exit, error.code = status, failure["code"]
    commands = (action["arguments"] for action in failure.get("actions", ()))
    error.earlier_additions = tuple(words[1] for words in commands if words[0] == "remove")
    return error

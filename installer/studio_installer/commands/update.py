"""`update`: moves a studio's git checkout and its venv together, or neither."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from studio_installer.checkouts.git import Git
from studio_installer.checkouts.releases import find_update
from studio_installer.model.errors import (
    BusyError,
    ConflictError,
    InputError,
    InstallError,
    NetworkError,
    NoTorchError,
)
from studio_installer.model.layout import PENDING_MOVE, Venv
from studio_installer.model.project import StudioTable
from studio_installer.model.request import RunOptions
from studio_installer.model.request_edits import request_as_options
from studio_installer.model.results import Updated
from studio_installer.model.state import CheckoutMove, State, UpdateHolds
from studio_installer.project.studio_table import project_file, read_studio_table
from studio_installer.single_file.packing import is_as_shipped
from studio_installer.stages.running_jobs import require_idle
from studio_installer.state.loading import load_saved, load_state, save_if_possible
from studio_installer.studios.steps import run_steps_in
from studio_installer.transaction.pending_move import HANDOVER_VARIABLE, begin_move
from studio_installer.transaction.target_venv import lock_and_recover, lock_for_reading
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import read_or_empty
from studio_installer.util.locations import ROOT
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

_SECONDS_TO_UNDO = 60.0
_SECONDS_TO_ANSWER = 10.0
# These say nothing about a release.
_PASSING_FAILURES = ("network", "disk", "shortage", "busy", "interrupted")
# A user's own choices, with which a later release may come into conflict.
_LIMITING_OPTIONS = ("--torch", "--backend", "--python", "--constraint", "--override", "--extra")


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
            _begin(move, venv, options, run)
    return Updated(str(folder), news, _complete(folder, move, venv, options, run))


def update_on_start(options: RunOptions, run: Run) -> Updated | None:
    """Takes a newer release, if there is one that nothing holds back. A failure is a warning."""
    try:
        with lock_and_recover(options, run) as venv:
            folder, state = _studio_folder(options, venv), load_state(venv)
            holds, git = state.update_holds if state else UpdateHolds(), Git(folder, venv, run)
            if holds.files or holds.commit == git.head:
                run.events.warning("update", "The studio stays rolled back until you run `update`.")
                return None
            table = read_studio_table(folder) or StudioTable()
            news, move = find_update(git, table.update, patience=_SECONDS_TO_ANSWER)
            if move is None:
                return None
            if move.after == holds.failed_commit:
                run.events.warning(
                    "update", "The newest release failed here. `update` tries it again."
                )
                return None
            _begin(move, venv, options, run)
        return Updated(str(folder), news, _complete(folder, move, venv, options, run))
    except InstallError as error:
        run.cancel.resume_work()
        run.check_cancelled()
        run.events.warning("update", f"The studio starts without an update. {error.message}")
        return None


def _begin(move: CheckoutMove, venv: Venv, options: RunOptions, run: Run) -> None:
    if not options.even_if_running:
        require_idle(venv, run, options.seconds_for_jobs)
    begin_move(move, venv, run, may_download=True)


def _complete(
    folder: Path, move: CheckoutMove | None, venv: Venv, options: RunOptions, run: Run
) -> dict[str, Any]:
    """Brings the venv to the code that has moved, or else moves that back and raises."""
    try:
        installed = _hand_over(folder, move, venv, options, run)
    except InstallError as error:
        run.cancel.resume_work()
        # Taking the lock undoes whatever the other installer left unfinished, and the move.
        with lock_and_recover(options, run):
            if move is not None and (state := load_state(venv)):
                _return_to_old_release(error, move, state, venv, run)
            raise
    if move is not None and Git(folder, venv, run).head != move.after:
        message = f"Another run got to {venv.root} first, and has undone the update."
        raise BusyError(message, "Run this again.")
    # An installer from before `update` does not know the record.
    delete_record(venv.root / PENDING_MOVE)
    return installed


def _return_to_old_release(
    error: InstallError, move: CheckoutMove, state: State, venv: Venv, run: Run
) -> None:
    """Notes that a release has failed, and builds again what its steps have overwritten."""
    if error.code not in _PASSING_FAILURES:
        holds = state.update_holds._replace(failed_commit=move.after)
        save_if_possible(venv, state._replace(update_holds=holds))
    choices = request_as_options(state.resolution.request)
    own = [choice for choice in choices if choice.split()[0] in _LIMITING_OPTIONS]
    if own and error.code in (ConflictError.code, NoTorchError.code, InputError.code):
        error.fix += f" You once chose {', '.join(own)}; --reset forgets all your choices."
    # If this fails or is cancelled, the next run does it.
    with contextlib.suppress(InstallError):
        run.check_cancelled()
        run_steps_in(Path(move.folder), venv, run)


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

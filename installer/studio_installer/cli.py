"""The command-line entry point: parses the arguments, runs the command, and reports the result.

This module must import nothing that the bootstrap has yet to fetch.
"""

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from studio_installer import __version__, arguments
from studio_installer.bootstrap.fetching import activate_tools
from studio_installer.bootstrap.tools import discard_damaged_bytecode, discard_damaged_tools
from studio_installer.help import help_or_version
from studio_installer.launching import become, supervise
from studio_installer.model.errors import (
    BusyError,
    InputError,
    InstallError,
    InterruptedRunError,
    ShortageError,
    from_exception,
)
from studio_installer.model.layout import OWN_INSTALLER
from studio_installer.model.request import RunOptions
from studio_installer.model.results import CommandResult, Launch
from studio_installer.model.secrets import note_variables
from studio_installer.options import COMMANDS, OPTIONS
from studio_installer.profiles.triggers import implied_output, studio_call
from studio_installer.project.cache_key import studios_cache_dir
from studio_installer.report.events import Event, Reporter, Sink
from studio_installer.report.json_lines import JsonLines
from studio_installer.report.tauri import Tauri
from studio_installer.report.terminal import Terminal
from studio_installer.util.cache import CACHE_LOCK
from studio_installer.util.locations import (
    PACKAGE,
    cache_in,
    real_store_path,
    require_programs_run,
    writable_cache,
)
from studio_installer.util.process import require_address_space
from studio_installer.util.run import Run

_ALWAYS_LOGGED = (
    "install",
    "add",
    "remove",
    "upgrade",
    "adopt",
    "run",
    "update",
    "rollback",
    "bundle",
)

# Damaged tools cannot cause these errors.
_UNRELATED_TO_TOOLS = (InterruptedRunError, BusyError, ShortageError)


def main(*, bootstrap: bool = False, studio: str | None = None, studio_name: str = "") -> NoReturn:
    """Runs the command line, and exits.

    install.py passes `bootstrap`, so that the tools are fetched first. A shipped install.py also
    passes its own folder as `studio`, and so does the copy that a venv has.
    """
    argv = sys.argv[1:]
    program = RunOptions(as_script=bootstrap, own_venv=_venv_around(studio)).program
    if text := help_or_version(arguments.own_words(argv), program, studio_name):
        sys.stdout.write(text)
        sys.exit(0)
    # Manifests are hundreds of thousands of objects that live to the end, and have no cycles.
    gc.set_threshold(150_000, 50, 50)
    if call := studio_call(argv):
        os.environ.update(call.variables)
        argv = call.arguments
    result = run_command_line(
        argv, _sink_for, _cancel_on_signals(), owns_process=True, as_script=bootstrap, studio=studio
    )
    # Everything is flushed and closed; tearing the interpreter down would only cost time.
    os._exit(_exit_code_for_studio(result) if call else result["exit"])


def run_command_line(
    argv: Sequence[str],
    sink_for: Callable[[RunOptions], Sink],
    cancel: threading.Event | None = None,
    *,
    owns_process: bool = False,
    as_script: bool = False,
    studio: str | None = None,
) -> Event:
    """Parses arguments and runs their command. Returns the result event."""
    own_venv = _venv_around(studio)
    environ = {**os.environ, OPTIONS["venv"].variable: own_venv} if own_venv else os.environ
    try:
        options = arguments.parse(argv, environ)
    except InstallError as error:
        options = arguments.output_options(arguments.own_words(argv), os.environ)
        return refuse(error, options, sink_for(options))
    options = options._replace(
        owns_process=owns_process,
        as_script=as_script,
        own_venv=own_venv,
        studio=None if own_venv else studio,
    )
    return execute(options, sink_for(options), cancel)


def execute(options: RunOptions, sink: Sink, cancel: threading.Event | None) -> Event:
    """Runs one command, and returns its result event. Every failure becomes that event."""
    # Whatever keeps the studio's file from being read is reported by the command.
    with contextlib.suppress(InstallError):
        options = options._replace(cache_dir=options.cache_dir or studios_cache_dir(options))
    cache = _cache(options)
    reporter = _reporter(options, sink, cache)
    if options.command in _ALWAYS_LOGGED:
        reporter.open_log()
    for flag in options.ignored_flags:
        reporter.warning("option-ignored", f"{flag} has no effect on `{options.command}`.")
    outcome = _outcome(options, Run(reporter, os.environ, cache, cancel))
    if options.as_script and _discard_damage_behind(outcome, cache):
        reporter.warning(
            "tools-damaged", "The installer's own tools in the cache were damaged; starting again."
        )
        outcome = _outcome(options, Run(reporter, os.environ, cache, cancel))
    if isinstance(outcome, Launch):
        return _launch(outcome, options, reporter, cancel)
    if isinstance(outcome, InstallError):
        reporter.open_log()
    return reporter.finish(outcome)


def _launch(
    launch: Launch, options: RunOptions, reporter: Reporter, cancel: threading.Event | None
) -> Event:
    """Starts the program of `run`. In a terminal, this returns only if that fails."""
    if cancel and cancel.is_set():
        return reporter.finish(InterruptedRunError())
    try:
        if options.json or not options.owns_process:
            return reporter.finish(
                supervise(launch, reporter, cancel, owns_process=options.owns_process)
            )
        reporter.finish(launch)
        become(launch)
    except InstallError as error:
        return reporter.finish(error)


def refuse(error: InstallError, options: RunOptions, sink: Sink) -> Event:
    """Reports bad arguments, and returns the result event. They are not worth a log file."""
    return _reporter(options, sink, _cache(options)).finish(error)


def _venv_around(folder: str | None) -> str | None:
    """Returns the venv whose own copy of the installer is in this folder, if there is one."""
    is_own_copy = folder is not None and Path(folder).match(OWN_INSTALLER)
    return str(Path(folder or "").parents[OWN_INSTALLER.count("/")]) if is_own_copy else None


def _discard_damage_behind(outcome: CommandResult | InstallError, cache: Path) -> bool:
    """Deletes damaged tools and bytecode that may have caused a failure. Returns whether it did."""
    if not isinstance(outcome, InstallError) or isinstance(outcome, _UNRELATED_TO_TOOLS):
        return False
    had_damaged_tools = discard_damaged_tools(cache)
    is_bug = outcome.code == InstallError.code
    had_damaged_bytecode = is_bug and discard_damaged_bytecode(PACKAGE)
    return had_damaged_tools or had_damaged_bytecode


def _exit_code_for_studio(result: Event) -> int:
    """Returns the exit code for a call from a studio's own setup script.

    It is 0 if there is or was something to do, 1 if there was nothing, and 2 for a failure.
    """
    if result["error"] and not (result["exit"] == 1 and result["problems"]):
        return 2
    return 0 if result["problems"] or result["changed"] else 1


def _outcome(options: RunOptions, run: Run) -> CommandResult | InstallError:
    try:
        with run:
            return _run_command(options, run)
    except InstallError as error:
        return error
    except KeyboardInterrupt:
        return InterruptedRunError()
    except Exception as error:
        # Even this can fail, if the process is out of memory or of open files.
        with contextlib.suppress(Exception):
            import traceback

            run.events.log(traceback.format_exc())
        return from_exception(error, options.program)


def _run_command(options: RunOptions, run: Run) -> CommandResult:
    require_address_space()
    require_programs_run(run.cache, "--cache-dir")
    # These delete from the cache, and take an exclusive lock on it instead.
    if options.command != "clean" and not options.yes:
        run.share_cache()
    if options.as_script:
        activate_tools(options, run)
    if options.given.get("project", options.studio or "none") != "none":
        # Imported here, as it needs the tools.
        from studio_installer.stages.config import with_project_defaults

        options = with_project_defaults(options)
    function = COMMANDS[options.command].function or options.command
    module = importlib.import_module(f"studio_installer.commands.{function}")
    result: CommandResult = getattr(module, function)(options, run)
    return result


def _cancel_on_signals() -> threading.Event:
    """Returns a flag that is set when a signal arrives.

    Every wait polls it. A handler that raised could interrupt the run between two renames.
    """
    cancel = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        under_nohup = name == "SIGHUP" and number and signal.getsignal(number) == signal.SIG_IGN
        if number and not under_nohup:
            signal.signal(number, lambda *_: cancel.set())
    return cancel


def _sink_for(options: RunOptions) -> Sink:
    if options.json:
        return JsonLines(options.verbose)
    # A studio's setup script passes no flags, but its profile knows its variables.
    implied = implied_output(os.environ)
    if options.command == "run":
        return Terminal(options, os.environ)
    if options.progress == "tauri" or (options.progress == "auto" and implied.under_wizard):
        return Tauri(steps=not implied.under_wizard)
    return Terminal(options._replace(verbose=options.verbose or implied.verbose), os.environ)


def _cache(options: RunOptions) -> Path:
    """Returns the cache folder. If there is none, returns a path that fails when it is used."""
    with contextlib.suppress(OSError, InputError):
        folder = cache_in(options.cache_dir) if options.cache_dir else writable_cache(os.environ)
        return real_store_path(folder, CACHE_LOCK)
    return Path(os.devnull, "studio-installer")


def _reporter(options: RunOptions, sink: Sink, cache: Path) -> Reporter:
    note_variables(os.environ)
    reporter = Reporter(sink, cache, options)
    # A program's arguments may be secrets of a kind that the installer cannot recognise.
    shown = options._replace(operands=options.operands[:1]) if options.command == "run" else options
    reporter.log(f"studio-installer {__version__}, Python {sys.version.split()[0]}: {shown}")
    return reporter

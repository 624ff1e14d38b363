"""Arguments in, an exit code out. Imports nothing that the bootstrap has yet to fetch."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from studio_installer import __version__, arguments
from studio_installer.model.errors import InstallError, InterruptedRunError, from_os_error
from studio_installer.model.request import RunOptions
from studio_installer.report.events import Event, Reporter, Sink
from studio_installer.report.sinks import sink_for
from studio_installer.util.locations import cache_in, writable_cache
from studio_installer.util.run import Run

_ALWAYS_LOGGED = ("install", "rollback", "bundle")


def main(*, bootstrap: bool = False) -> NoReturn:
    argv = sys.argv[1:]
    text = arguments.information(argv, "python install.py" if bootstrap else "studio-install")
    if text is not None:
        sys.stdout.write(text)
        sys.exit(0)
    cancel = threading.Event()
    # Manifests are hundreds of thousands of objects that live to the end, and hold no cycles.
    gc.set_threshold(50_000, 50, 50)
    # Stages notice the flag within 0.1 s. No exception lands in the middle of a rename.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, lambda *_: cancel.set())
    result = execute(
        argv, os.environ, lambda options: sink_for(options, os.environ), cancel, bootstrap
    )
    # Everything is flushed and closed; tearing the interpreter down would only cost time.
    os._exit(result["exit"])


def execute(
    argv: Sequence[str],
    environ: Mapping[str, str],
    make_sink: Callable[[RunOptions], Sink],
    cancel: threading.Event,
    bootstrap: bool = False,
) -> Event:
    """Runs one command, and returns its result event. Every failure becomes that event."""
    refusal = None
    try:
        options = arguments.parse(argv, environ)
    except InstallError as error:
        options, refusal = arguments.output_options(argv, environ), error
    cache = cache_in(options.cache_dir) if options.cache_dir else writable_cache(environ)
    report = Reporter(make_sink(options), cache / "logs", options.command)
    report.log(f"studio-installer {__version__}, Python {sys.version.split()[0]}: {list(argv)}")
    if refusal is not None:
        return report.finish({}, refusal)
    run = Run(options, report, environ, cache, cancel, as_script=bootstrap)
    if options.command in _ALWAYS_LOGGED:
        report.open_log()
    with contextlib.closing(run):
        fields, failure = _attempt(run, bootstrap)
    return report.finish(fields, failure)


def _attempt(run: Run, bootstrap: bool) -> tuple[dict[str, Any], InstallError | None]:
    try:
        if bootstrap:
            from studio_installer.bootstrap import activate_tools

            activate_tools(run)
        command = run.options.command

        module = importlib.import_module(f"studio_installer.commands.{command}")
        return getattr(module, command)(run), None
    except InstallError as error:
        return {}, error
    except KeyboardInterrupt:
        return {}, InterruptedRunError()
    except Exception as error:
        import traceback

        run.events.log(traceback.format_exc())
        if isinstance(error, OSError):
            return {}, from_os_error(error)
        return {}, InstallError(
            f"The installer itself failed: {type(error).__name__}: {error}",
            f"Please send us the output of `{run.program} report`.",
        )
    finally:
        # Stops whatever a failure left running on other threads.
        run.cancel.set()

"""Starts the program of `run`, so that its streams, its signals and its exit status are its own."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from studio_installer.model.errors import InputError, InstallError
from studio_installer.model.results import Launch
from studio_installer.report.events import Reporter
from studio_installer.util.locations import PACKAGE

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGQUIT")


def become(launch: Launch) -> NoReturn:
    """Replaces this process with the program. Raises InputError if that cannot be started."""
    if sys.platform == "win32":
        # Windows cannot replace a process. Its console sends Ctrl-C to the program too.
        child = _start(launch, stdout=None)
        if launch.url:
            import webbrowser

            _watch(launch.url, child, webbrowser.open)
        os._exit(child.wait())
    else:
        if launch.url:
            _open_browser_later(launch.url)
        # Python ignores these two, and the program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            if launch.folder:
                os.chdir(launch.folder)
            os.execve(launch.command[0], launch.command, launch.environment)
        except OSError as error:
            raise _start_error(launch, error) from error


def supervise(
    launch: Launch, reporter: Reporter, cancel: threading.Event | None, *, owns_process: bool
) -> Launch:
    """Runs the program as a child while events go on, and returns the launch with its status.

    The standard output carries the events, so the program's goes to stderr. If the installer
    `owns_process`, each signal is passed on. Otherwise `cancel` terminates the program.
    """
    child = _start(launch, stdout=2)
    if owns_process and sys.platform != "win32":
        _pass_signals_to(child)
    reporter.started(child.pid)
    if launch.url:
        _watch(launch.url, child, reporter.ready)
    while child.poll() is None:
        if cancel and cancel.is_set():
            child.terminate()
            cancel = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
    # As in a shell, the status of a program that a signal killed is 128 and that signal's number.
    status = child.returncode
    return launch._replace(status=128 - status if status < 0 else status)


def _watch(url: str, child: "subprocess.Popen[bytes]", act: Callable[[str], object]) -> None:
    """Calls `act` on another thread, once the program answers at its address."""
    # Imported here, as most programs have no address.
    from studio_installer.studios.address_watcher import when_it_answers

    arguments = (url, lambda: child.returncode is None, act)
    threading.Thread(target=when_it_answers, args=arguments, daemon=True).start()


def _open_browser_later(url: str) -> None:
    """Leaves a process behind that opens the browser once the program, this process, answers."""
    watcher = [sys.executable, "-I", "-S", str(PACKAGE / "studios/address_watcher.py")]
    # The shell ends at once, so that the program does not find a child that it never started.
    subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *watcher, url, str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _pass_signals_to(child: "subprocess.Popen[bytes]") -> None:
    for number in (getattr(signal, name) for name in _PASSED_ON):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda arrived, _: child.send_signal(arrived))


def _start(launch: Launch, stdout: int | None) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            launch.command, env=launch.environment, cwd=launch.folder, stdout=stdout
        )
    except OSError as error:
        raise _start_error(launch, error) from error


def _start_error(launch: Launch, error: OSError) -> InstallError:
    return InputError(
        f"{launch.command[0]} cannot be started: {error.strerror}.",
        "If it is a script, name its interpreter before it, as in `run bash train.sh`.",
    )

"""Runs child processes that are isolated from stray settings and never outlive the installer."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.errors import (
    MEMORY,
    OPEN_FILES,
    PROCESSES,
    InterruptedRunError,
    ShortageError,
    raise_if_shortage,
)
from studio_installer.model.wording import human_size
from studio_installer.util.files import working_folder
from studio_installer.util.tasks import Cancel

if sys.platform == "win32":
    from studio_installer.util.windows_job import kill_on_close

_STRAY_PREFIXES = ("UV_", "PIP_", "PYTHON", "CONDA", "_CONDA")
_STRAY_NAMES = ("VIRTUAL_ENV", "__PYVENV_LAUNCHER__", "FORCE_COLOR", "CLICOLOR_FORCE")
_HARMLESS = ("UV_PYTHON_INSTALL_DIR",)
_LEAST_ADDRESS_SPACE = 200 * 10**6
# The child leads its own process group. A watcher in that group waits for the installer's end of
# the standard input pipe to close, which happens even after SIGKILL, and then kills the group.
_LIFELINE = 'exec 3<&0 </dev/null; (read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&-'

_SHELL_SHORTAGE = re.compile(r"sh: .*(Cannot fork|fork: .*|Too many open files|: Invalid argument)")


class Finished(NamedTuple):
    """How a child ended, with its standard output and error together."""

    status: int | None
    """None if it ran out of time; negative for a signal."""
    output: str


def stray_variables(environ: Mapping[str, str]) -> list[str]:
    """Returns the variables that could send uv, pip or Python to the wrong place."""
    return sorted(
        name
        for name in environ
        if (name.startswith(_STRAY_PREFIXES) or name in _STRAY_NAMES) and name not in _HARMLESS
    )


def clean_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment without its stray variables."""
    stray = stray_variables(environ)
    return {name: value for name, value in environ.items() if name not in stray}


def run_process(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    cancel: Cancel | None = None,
    timeout: float | None = None,
    overdue: Callable[[], bool] | None = None,
    on_output: Callable[[bytes], None] = lambda chunk: None,
    grace: float = 0.0,
) -> Finished:
    """Runs a command until it exits, `timeout` passes or `overdue()` is true.

    The entire process tree is then killed. Raises InterruptedRunError if `cancel` is set.
    A cancelled command first gets SIGTERM and `grace` seconds to end by itself, except on Windows.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    chunks: list[bytes] = []
    with contextlib.ExitStack() as stack:
        try:
            # A shell that starts in a deleted folder complains, which would be taken for output.
            folder = cwd or (None if working_folder() else Path(os.sep))
            child = _start([str(part) for part in command], env, folder, stack)
        except OSError as error:
            raise_if_shortage(error)
            return Finished(127, str(error))
        reader = threading.Thread(target=_drain, args=(child, chunks, on_output), daemon=True)
        reader.start()
        exited = threading.Thread(target=child.wait, daemon=True)
        exited.start()
        while exited.is_alive():
            exited.join(0.1)
            if cancel is not None and cancel.is_set():
                if grace:
                    child.terminate()
                    exited.join(grace)
                raise InterruptedRunError
            if (deadline is not None and time.monotonic() > deadline) or (overdue and overdue()):
                break
        status = child.returncode
    # A process stuck in a driver survives being killed, and may keep the pipe open for ever.
    reader.join(1)
    output = b"".join(chunks).decode("utf-8", "replace")
    if status and (complaint := _SHELL_SHORTAGE.match(output)):
        raise ShortageError(PROCESSES if "fork" in complaint[0] else OPEN_FILES, complaint[0])
    return Finished(status, output)


def _drain(
    child: "subprocess.Popen[bytes]", chunks: list[bytes], on_output: Callable[[bytes], None]
) -> None:
    assert child.stdout is not None
    with child.stdout as output:
        while chunk := os.read(output.fileno(), 1 << 16):
            chunks.append(chunk)
            on_output(chunk)
            # Very long output is cut down to its start and its end.
            del chunks[100:-2000]


def _start(
    command: list[str], env: Mapping[str, str], cwd: Path | None, stack: contextlib.ExitStack
) -> "subprocess.Popen[bytes]":
    if sys.platform == "win32":
        child = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        stack.callback(child.kill)
        stack.enter_context(kill_on_close(child.pid))
    else:
        child = subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE, "sh", *command],
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert child.stdin is not None
        stack.callback(child.stdin.close)

        @stack.callback
        def kill_group() -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)

    return child


def describe_exit(status: int) -> str:
    """Describes an exit status, such as `status 1` or `signal SIGKILL`."""
    if status < 0:
        with contextlib.suppress(ValueError):
            return f"signal {signal.Signals(-status).name}"
    return f"status {status:#x}" if status > 255 else f"status {status}"


def address_space_limit() -> int | None:
    """Returns `ulimit -v` in bytes, if it is set."""
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def require_address_space() -> None:
    """Raises ShortageError if `ulimit -v` is so low that libraries would fail in obscure ways."""
    if (limit := address_space_limit()) and limit < _LEAST_ADDRESS_SPACE:
        raise ShortageError(MEMORY, f"ulimit -v allows {human_size(limit)}")

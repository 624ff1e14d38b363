"""Runs the pinned uv, with none of the user's uv settings."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio_installer.model.errors import FREE_SPACE, MEMORY, TOO_LARGE, DiskError, ShortageError
from studio_installer.util import process
from studio_installer.util.cache import CACHE_LOCK
from studio_installer.util.locations import temporary_cache
from studio_installer.util.locks import has_locks
from studio_installer.util.process import describe_exit, run_process
from studio_installer.util.run import Run
from studio_installer.uv import messages

_SIGKILL, _SIGXFSZ = -9, -25


def executable() -> str:
    """Returns the path of the pinned uv."""
    import uv

    # The bootstrap unpacks the wheel as it is, without moving its scripts anywhere.
    name = "uv.exe" if sys.platform == "win32" else "uv"
    unpacked = next(Path(uv.__file__).parent.parent.glob(f"uv-*.data/scripts/{name}"), None)
    return str(unpacked or uv.find_uv_bin())


def cache_for_uv(run: Run) -> Path:
    """Returns the cache folder for uv: a temporary one if the run's cache has no file locks."""
    return run.cache if has_locks(run.cache / CACHE_LOCK) else temporary_cache()


def run_uv(
    run: Run,
    arguments: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    writes_to: Path | None = None,
) -> process.Finished:
    """Runs uv and logs its output.

    Raises if the machine is at fault, as with a full disk, whose message includes `writes_to`.
    Other failures are left to the caller.
    """
    cwd = cwd or run.new_folder()
    env = {
        **run.child_environment,
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(cwd)),
        "UV_CACHE_DIR": str(cache_for_uv(run) / "uv"),
        "UV_NO_CONFIG": "1",
        "UV_NO_PROGRESS": "1",
        "UV_NO_WRAP": "1",
        "UV_SYSTEM_CERTS": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "NO_COLOR": "1",
        **(variables or {}),
    }
    run.events.log(f"$ uv {' '.join(map(str, arguments))}")
    finished = run_process([executable(), *arguments], env=env, cwd=cwd, cancel=run.cancel)
    if finished.output.strip():
        run.events.log(finished.output)
    if finished.status != 0:
        _raise_if_machines_fault(finished, run, writes_to)
    return finished


def _raise_if_machines_fault(finished: process.Finished, run: Run, writes_to: Path | None) -> None:
    status, output = finished
    complaint = messages.complaint(output)
    if status == _SIGXFSZ or messages.is_out_of_space(output):
        places = " or ".join(map(str, filter(None, (run.cache, writes_to))))
        raise DiskError(
            f"No space is left in {places}.\n{complaint}",
            TOO_LARGE if status == _SIGXFSZ or "too large" in output else FREE_SPACE,
        )
    if status == _SIGKILL:
        raise ShortageError(MEMORY, "the system killed uv")
    if shortage := messages.shortage_in(output):
        raise shortage
    if messages.did_not_start(status):
        raise DiskError(
            f"{executable()} did not run ({describe_exit(status or 0)}).\n{complaint}".strip(),
            "A virus scanner, a policy or a limit on memory may stop it. Allow that program, or "
            "choose another --cache-dir.",
        )

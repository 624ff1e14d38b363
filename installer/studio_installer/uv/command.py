"""Runs the pinned uv, with none of the user's uv settings."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio_installer.model.errors import FREE_SPACE, DiskError
from studio_installer.util import process
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

_NO_SPACE = (
    "No space left on device",
    "not enough space on the disk",
    "Disk quota exceeded",
    "File too large",
)
_SIGXFSZ = -25


def executable() -> str:
    import uv

    # The bootstrap unpacks the wheel as it is, without moving its scripts anywhere.
    name = "uv.exe" if sys.platform == "win32" else "uv"
    unpacked = next(Path(uv.__file__).parent.parent.glob(f"uv-*.data/scripts/{name}"), None)
    return str(unpacked or uv.find_uv_bin())


def run_uv(
    run: Run,
    arguments: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    writes_to: Path | None = None,
) -> process.Finished:
    cwd = cwd or run.new_folder()
    env = {
        **run.child_environment,
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(cwd)),
        "UV_CACHE_DIR": str(run.cache / "uv"),
        "UV_NO_CONFIG": "1",
        "UV_NO_PROGRESS": "1",
        "UV_NO_WRAP": "1",
        "UV_SYSTEM_CERTS": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "NO_COLOR": "1",
        **(variables or {}),
    }
    if "UV_DEFAULT_INDEX" in env:
        # Behind our gateway one request can be a whole slow download, whose silence we watch.
        env.update(UV_HTTP_TIMEOUT="86400", UV_CONCURRENT_DOWNLOADS="12")
    run.events.log(f"$ uv {' '.join(map(str, arguments))}")
    finished = run_process([executable(), *arguments], env=env, cwd=cwd, cancel=run.cancel)
    if finished.output.strip():
        run.events.log(finished.output)
    if finished.status != 0 and (
        finished.status == _SIGXFSZ or any(text in finished.output for text in _NO_SPACE)
    ):
        places = " or ".join(map(str, filter(None, (run.cache, writes_to))))
        raise DiskError(f"No space is left in {places}.\n{complaint(finished.output)}", FREE_SPACE)
    return finished


def complaint(output: str) -> str:
    """uv's error without its chatter."""
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    start = next(
        (
            i
            for i, line in enumerate(lines)
            if line.lstrip().startswith(("error", "\N{MULTIPLICATION SIGN}"))
        ),
        0,
    )
    lines = [line[:1500] for line in lines[start:] if not line.lstrip().startswith("hint:")]
    lines = lines if len(lines) <= 16 else [*lines[:4], "...", *lines[-11:]]
    return "\n".join(
        f"  {line.strip().removeprefix('error: ').removeprefix('cause: ')}" for line in lines
    )

"""Manages the log files in the cache: one for each run that changes something or fails."""

import contextlib
import os
import time
from pathlib import Path
from typing import TextIO

from studio_installer.model.layout import WINDOWS
from studio_installer.util.cache import LOGS, discard_cached, is_ours_in_cache
from studio_installer.util.files import list_folder, read_or_empty, unique_name
from studio_installer.util.locks import try_lock

_KEPT = 40
# A log is kept at least this long, so that a user who was shown its path can still open it.
_RECENT_SECONDS = 24 * 3600


def new_log_path(cache: Path) -> Path:
    """Returns the path for this run's log."""
    return cache / LOGS / f"{time.strftime('%Y%m%d-%H%M%S')}-{unique_name()}.log"


def open_log(path: Path) -> TextIO:
    """Opens a new log that only this user can read, and locks it to mark it as in use."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    file = path.open("w", encoding="utf-8", errors="replace")
    # On Windows a lock would keep readers out, and an open file cannot be deleted anyway.
    if not WINDOWS:
        try_lock(file.fileno(), shared=True)
    return file


def prune_logs(cache: Path) -> None:
    """Deletes the logs that are old, not in use, and not among the latest."""
    if len(list_folder(cache / LOGS)) <= _KEPT:
        return
    for path in _newest_first(cache)[_KEPT:]:
        if time.time() - _written_at(path) > _RECENT_SECONDS and not _is_in_use(path):
            discard_cached(cache, path)


def venv_line(root: Path) -> str:
    """Returns the log line that identifies which venv a run was about."""
    return f"venv: {os.path.realpath(root)!a}"


def last_log_of(root: Path, cache: Path) -> Path | None:
    """Returns the latest log about a venv."""
    line = f" {venv_line(root)}".encode()
    return next((path for path in _newest_first(cache) if line in read_or_empty(path)), None)


def _newest_first(cache: Path) -> list[Path]:
    """Returns the logs by mtime. Their names use local time, which differs in a shared cache."""
    names = (name for name in list_folder(cache / LOGS) if is_ours_in_cache(f"{LOGS}/{name}"))
    return sorted((cache / LOGS / name for name in names), key=_written_at, reverse=True)


def _written_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _is_in_use(path: Path) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return not try_lock(file.fileno())
    return False

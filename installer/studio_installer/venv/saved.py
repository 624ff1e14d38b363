"""Loads what a venv remembers. Each record can be damaged, so each has something to fall back on.

The state is kept twice. Without it the lock has the request and the versions, and without that
a first install that was killed has left its request.
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from studio_installer.formats.fields import MalformedError
from studio_installer.formats.manifest import read_manifest
from studio_installer.formats.request import read_pending_request
from studio_installer.formats.state import read_state
from studio_installer.model.installed import Manifest
from studio_installer.model.layout import LOCK_FILE, MANIFEST_FILE, PENDING_REQUEST, STATE_FILES
from studio_installer.model.state import Saved
from studio_installer.util.files import read_or_empty
from studio_installer.venv.target import Venv

if TYPE_CHECKING:
    from studio_installer.formats.lock import LockContents

T = TypeVar("T")


def load_saved(venv: Venv) -> Saved:
    """Returns the best that the venv's records say, and names those that are damaged."""
    copies = {name: load_record(read_state, venv.root / name) for name in STATE_FILES}
    state = next(filter(None, copies.values()), None)
    lock = read_or_empty(venv.root / LOCK_FILE)
    if state is None:
        return _without_state(venv, lock)
    damaged = [name for name, copy in copies.items() if copy is None]
    if zlib.crc32(lock) != state.lock_checksum:
        # Read only so that a newer installer's lock is refused, and not replaced.
        _read_lock(venv, lock)
        damaged.append(LOCK_FILE)
    versions = {package.name: package.version for package in state.resolution.packages}
    return Saved(state, state.resolution.request, versions, tuple(damaged))


def load_manifest(venv: Venv) -> Manifest | None:
    """Returns the venv's files as they were at commit, or None if that record is lost."""
    path = venv.root / MANIFEST_FILE
    with contextlib.suppress(OSError, MalformedError), open(path, "rb") as lines:
        return read_manifest(lines, path)
    return None


def load_record(read: Callable[[bytes, Path], T], path: Path) -> T | None:
    """Reads a file with one of the readers of `formats`; None if it is missing or damaged."""
    try:
        return read(read_or_empty(path), path)
    except MalformedError:
        return None


def _without_state(venv: Venv, lock: bytes) -> Saved:
    if contents := _read_lock(venv, lock):
        return Saved(None, contents.request, contents.versions, STATE_FILES[:1])
    return Saved(None, load_record(read_pending_request, venv.root / PENDING_REQUEST), {}, ())


def _read_lock(venv: Venv, lock: bytes) -> "LockContents | None":
    if not lock:
        return None
    from studio_installer.formats.lock import read_lock

    return read_lock(lock, venv.root / LOCK_FILE)

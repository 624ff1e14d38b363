"""Loads a venv's saved state. Any of the files can be damaged, so each has a fallback.

The state file is stored twice. If both copies are lost, the lock file still has the request and the
versions. If that is missing too, a first install that was killed has left its request in
`.studio/request.json`.

A venv's own command imports this before the bootstrap, so it may need only the standard library.
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from studio_installer.model.errors import DiskError
from studio_installer.model.installed import Manifest
from studio_installer.model.layout import (
    LOCK_FILE,
    MANIFEST_FILE,
    PENDING_REQUEST,
    STATE_FILES,
    Venv,
)
from studio_installer.model.state import Saved, State
from studio_installer.state.manifest import read_manifest, write_manifest
from studio_installer.state.request_file import read_pending_request
from studio_installer.state.state_file import read_state, write_state
from studio_installer.util.fields import MalformedError
from studio_installer.util.files import is_link, read_or_empty, write_atomically

if TYPE_CHECKING:
    from studio_installer.state.venv_lock import LockContents

T = TypeVar("T")

_BUFFER = 1 << 20
"""One line of a manifest can be megabytes long."""


def load_saved(venv: Venv | None) -> Saved:
    """Returns as much of the saved state as can be read, and lists the damaged files."""
    if venv is None:
        return Saved()
    state = load_state(venv)
    lock = read_or_empty(venv.root / LOCK_FILE)
    if state is None:
        return _without_state(venv, lock)
    damaged = _damaged_copies(venv)
    if zlib.crc32(lock) != state.lock_checksum:
        # Parsed only to raise if a newer installer wrote it, so that it is not overwritten.
        _read_lock(venv, lock)
        damaged.append(LOCK_FILE)
    return Saved(state, state.resolution.request, state.resolution.plan.versions, tuple(damaged))


def load_state(venv: Venv) -> State | None:
    """Returns the first copy of the state that is undamaged."""
    for name in STATE_FILES:
        if state := load_record(read_state, venv.root / name):
            return state
    return None


def is_lock_file_unchanged(venv: Venv, state: State | None) -> bool:
    """Whether the lock file on disk is still the one that was written with this state."""
    path = venv.root / LOCK_FILE
    is_unchanged = state is not None and zlib.crc32(read_or_empty(path)) == state.lock_checksum
    return is_unchanged and not is_link(path)


def load_manifest(venv: Venv) -> Manifest | None:
    """Returns the manifest from the last commit, or None if it is missing or damaged."""
    path = venv.root / MANIFEST_FILE
    with contextlib.suppress(OSError, MalformedError), open(path, "rb", _BUFFER) as lines:
        return read_manifest(lines, path)
    return None


def save_manifest_if_possible(venv: Venv, manifest: Manifest) -> None:
    """Overwrites the manifest outside a transaction, and ignores disk errors."""
    with contextlib.suppress(DiskError):
        write_atomically(venv.root / MANIFEST_FILE, write_manifest(manifest), durable=True)


def save_if_possible(venv: Venv, state: State) -> None:
    """Overwrites the state outside a transaction, and ignores disk errors.

    The new state must describe the same packages as the old one.
    """
    with contextlib.suppress(DiskError):
        for name in STATE_FILES:
            write_atomically(venv.root / name, write_state(state), durable=True)


def load_record(read: Callable[[bytes, Path], T], path: Path) -> T | None:
    """Parses a file with `read`, such as `read_state`. Returns None if it is missing or damaged."""
    try:
        return read(read_or_empty(path), path)
    except MalformedError:
        return None


def _damaged_copies(venv: Venv) -> list[str]:
    """Returns the missing or damaged copies of the state, given that one copy is readable."""
    if len({read_or_empty(venv.root / name) for name in STATE_FILES}) == 1:
        return []
    return [name for name in STATE_FILES if load_record(read_state, venv.root / name) is None]


def _without_state(venv: Venv, lock: bytes) -> Saved:
    if contents := _read_lock(venv, lock):
        return Saved(None, contents.request, contents.versions, STATE_FILES[:1])
    return Saved(None, load_record(read_pending_request, venv.root / PENDING_REQUEST), {}, ())


def _read_lock(venv: Venv, lock: bytes) -> "LockContents | None":
    if not lock:
        return None
    from studio_installer.state.venv_lock import read_lock

    return read_lock(lock, venv.root / LOCK_FILE)

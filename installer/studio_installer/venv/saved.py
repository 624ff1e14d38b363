"""What a venv remembers. It is kept twice, with a checksum, because it can be damaged too."""

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studio_installer.formats import schema
from studio_installer.venv.target import Venv
from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.errors import InputError
from studio_installer.model.installed import Dist, Manifest
from studio_installer.model.layout import (
    LOCK_FILE,
    MANIFEST_FILE,
    PENDING_REQUEST,
    STATE_FILES,
)
from studio_installer.model.request import Request
from studio_installer.model.state import Resolution, Saved, State
from studio_installer.formats import lock

STATE_FORMAT = 1


def sealed(payload: Any) -> bytes:
    body = json.dumps(payload, separators=(",", ":")).encode()
    return b'{"format":%d,"checksum":%d,"data":\n%s\n}\n' % (STATE_FORMAT, zlib.crc32(body), body)


def for_saving(value: Any) -> Any:
    """The one way by which requests, locks and states reach a file."""
    return in_all_text(without_credentials, schema.dump(value))


def unsealed(path: Path) -> Any:
    """None if it is missing or damaged. A newer format is refused, not repaired."""
    try:
        raw = path.read_bytes()
        document = json.loads(raw)
    except (OSError, ValueError, RecursionError):
        return None
    schema.check_format(document, STATE_FORMAT, path)
    body = raw[raw.find(b"\n") + 1 : -3]
    return (
        document.get("data")
        if isinstance(document, dict) and document.get("checksum") == zlib.crc32(body)
        else None
    )


def load_saved(venv: Venv) -> Saved:
    copies = [unsealed(venv.root / name) for name in STATE_FILES]
    data = next(filter(None, copies), None)
    state = schema.load(State, data, str(venv.root / STATE_FILES[0])) if data else None
    damaged = [name for name, copy in zip(STATE_FILES, copies, strict=True) if copy is None]
    try:
        lock_bytes = (venv.root / LOCK_FILE).read_bytes()
    except OSError:
        lock_bytes = b""
    request = None
    versions: dict[str, str] = {}
    if state is None or zlib.crc32(lock_bytes) != state.lock_checksum:
        request, versions = _remains_in_lock(lock_bytes, venv.root / LOCK_FILE)
        damaged.append(LOCK_FILE)
    if state is not None:
        versions = {package.name: package.version for package in state.resolution.packages}
        return Saved(state, state.resolution.request, versions, tuple(damaged))
    if request is None:
        # A first install that was killed still knows what it was for.
        pending = unsealed(venv.root / PENDING_REQUEST)
        return Saved(None, pending and schema.load(Request, pending, PENDING_REQUEST), {}, ())
    return Saved(None, request, versions, STATE_FILES[:1])


def _remains_in_lock(data: bytes, path: Path) -> tuple[Request | None, dict[str, str]]:
    if not data:
        return None, {}
    import tomli

    try:
        document = tomli.loads(data.decode())
        tool = document["tool"][lock.TOOL]
        major = int(document["lock-version"].partition(".")[0])
        versions = {
            entry["name"]: entry["version"] for entry in document["packages"] if "version" in entry
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None, {}
    schema.check_format(tool, STATE_FORMAT, path)
    schema.check_format({"format": major}, 1, path)
    try:
        return schema.load(Request, tool.get("request"), str(path)), versions
    except InputError:
        return None, {}


def render_lock(resolution: Resolution, paths: dict[str, str] | None = None) -> bytes:
    packages = [package for package in resolution.packages if package.kind != "adopted"]
    tool = {
        "format": STATE_FORMAT,
        "request": for_saving(resolution.request),
        # The standard has no entry for a package without a source.
        "adopted": {p.name: p.version for p in resolution.packages if p.kind == "adopted"},
    }
    system = {"linux": "linux", "windows": "win32", "macos": "darwin"}[
        resolution.platform.partition("-")[0]
    ]
    marker = f"sys_platform == '{system}' and python_version == '{resolution.python.rstrip('t')}'"
    return lock.render(
        (lock.lock_entry(p, (paths or {}).get(p.name)) for p in packages), tool, marker
    )


def render_manifest(manifest: Manifest) -> Iterator[bytes]:
    """A line for each package, so that a large venv is never in memory twice over."""
    head = {
        "format": STATE_FORMAT,
        "written_ns": manifest.written_ns,
        "bytecode": manifest.bytecode,
    }
    checksum = 0
    for record in (head, *manifest.dists.values()):
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        yield line
        checksum = zlib.crc32(line, checksum)
    yield b"%d\n" % checksum


def load_manifest(venv: Venv) -> Manifest | None:
    """None if it is missing or damaged."""
    path = venv.root / MANIFEST_FILE
    dists: dict[str, Dist] = {}
    with (
        contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError),
        open(path, "rb") as lines,
    ):
        head = json.loads(line := lines.readline())
        schema.check_format(head, STATE_FORMAT, path)
        checksum = zlib.crc32(line)
        for line in lines:
            if line == b"%d\n" % checksum:
                return Manifest(dists, head["bytecode"], head["written_ns"])
            dist = Dist(*json.loads(line))
            dists[dist.name], checksum = dist, zlib.crc32(line, checksum)
    return None

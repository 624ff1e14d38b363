"""Reads and writes a venv's `pylock.toml`, with the request in `[tool.studio-installer]`."""

from typing import Any, NamedTuple

import tomli
import tomli_w
from packaging import pylock
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.markers import SYSTEMS
from studio_installer.model.packages import LockedPackage, place_of
from studio_installer.model.request import Request
from studio_installer.model.state import Resolution
from studio_installer.model.urls import local_path
from studio_installer.model.versions import major_minor
from studio_installer.state.request_file import REQUEST_FORMAT, dump_request, parse_request
from studio_installer.state.tool_records import dump_tool
from studio_installer.util.fields import Fields, check_format

TOOL = "studio-installer"
LOCK_VERSION = Version("1.0")


class LockContents(NamedTuple):
    """The data that can be recovered from the lock file when a venv's state is lost."""

    request: Request
    versions: dict[str, str]


def write_lock(resolution: Resolution, wheel_folder: str | None = None) -> bytes:
    """Returns the lock file for a resolution.

    A bundle passes `wheel_folder`, so that the entries have paths in that folder instead of URLs.
    """
    entries = []
    adopted = {}
    for package in resolution.plan.packages:
        if package.kind == "adopted":
            # The standard has no entry for a package without a source.
            adopted[package.name] = package.version
        else:
            path = f"{wheel_folder}/{place_of(package)}" if wheel_folder else None
            entries.append(lock_entry(in_all_text(without_credentials, package), path))
    tool = {
        "format": REQUEST_FORMAT,
        "request": dump_request(resolution.request),
        "adopted": adopted,
    }
    if resolution.plan.tools:
        tool["tools"] = list(map(dump_tool, resolution.plan.tools))
    lock = pylock.Pylock(
        lock_version=LOCK_VERSION,
        created_by=TOOL,
        environments=[_environment(resolution)],
        packages=entries,
        tool={TOOL: tool},
    )
    return lock_text(lock)


def read_lock(raw: bytes, where: object) -> LockContents | None:
    """Reads a lock file that the installer wrote. Returns None if damaged or another tool's."""
    try:
        document = tomli.loads(raw.decode())
        tool = Fields(document).table("tool").table(TOOL)
        version = tool.optional("format", int) or 1
        check_format({"format": version}, REQUEST_FORMAT, where)
        major = Version(Fields(document).text("lock-version")).major
        check_format({"format": major}, LOCK_VERSION.major, where)
        packages = pylock.Pylock.from_dict(document).packages
        request = parse_request(tool.required("request", dict), version)
    except (ValueError, RecursionError, pylock.PylockValidationError):
        return None
    versions = {str(entry.name): str(entry.version) for entry in packages if entry.version}
    return LockContents(request, versions)


def lock_text(lock: pylock.Pylock) -> bytes:
    """Returns a lock as TOML."""
    return tomli_w.dumps(lock.to_dict()).encode("utf-8", "backslashreplace")


def lock_entry(package: LockedPackage, path: str | None = None) -> pylock.Package:
    """Returns a package's pylock entry. `path` replaces its URL, for a copy on this machine."""
    name = canonicalize_name(package.name)
    # The standard forbids a version for a source tree, since it can change after locking.
    if package.kind == "vcs":
        repository = pylock.PackageVcs(
            type="git",
            url=package.url,
            commit_id=package.commit or "",
            subdirectory=package.subdirectory,
        )
        return pylock.Package(name=name, vcs=repository)
    if package.kind == "directory":
        directory = pylock.PackageDirectory(
            path=path or str(local_path(package.url)),
            editable=package.editable,
            subdirectory=package.subdirectory,
        )
        return pylock.Package(name=name, directory=directory)
    version = Version(package.listed_version) if package.version else None
    file: dict[str, Any] = {
        "url": None if path else package.url,
        "path": path,
        "size": package.size,
        "hashes": {"sha256": package.sha256},
    }
    if package.kind == "archive":
        archive = pylock.PackageArchive(subdirectory=package.subdirectory, **file)
        return pylock.Package(name=name, version=version, archive=archive)
    if package.kind == "sdist":
        sdist = pylock.PackageSdist(name=package.filename, **file)
        return pylock.Package(name=name, version=version, sdist=sdist)
    wheel = pylock.PackageWheel(name=package.filename, **file)
    return pylock.Package(name=name, version=version, wheels=[wheel])


def _environment(resolution: Resolution) -> Marker:
    system = SYSTEMS[resolution.platform.partition("-")[0]]
    python = "{}.{}".format(*major_minor(resolution.python))
    return Marker(f"sys_platform == '{system.sys_platform}' and python_version == '{python}'")

"""Reads installed distributions: their metadata, and the files that they own."""

import contextlib
import csv
import io
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.host import Host
from studio_installer.model.installed import (
    HASH,
    MTIME,
    SIZE,
    UNKNOWN_FILE,
    Dist,
    FileRecord,
    file_record,
    is_link_record,
)
from studio_installer.model.layout import OWN_METADATA
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement
from studio_installer.util.files import on_disk, read_or_empty, walk
from studio_installer.util.hashes import record_hash

BY_INSTALLERS = re.compile(
    r"site-packages[/\\][^/\\]+\.dist-info[/\\](RECORD|INSTALLER|REQUESTED|direct_url\.json)$"
)
"""Matches the files that pip or uv writes at install time, whatever the wheel contains."""


# One int object per mode, shared by all records. Otherwise each record would allocate one.
_MODES = tuple(range(0o1000))
_BYTECODE = re.compile(r"(^|/)__pycache__/[^/]+\.pyc(\.\d+)?$")


def is_metadata_folder(name: str) -> bool:
    """Whether a name in site-packages is a metadata folder, and not one that pip left behind."""
    return name.endswith((".dist-info", ".egg-info", OWN_METADATA)) and not name.startswith("~")


def name_and_version(metadata_folder: str) -> tuple[str, str]:
    """Returns the normalized name and the version in a `.dist-info` or `.egg-info` folder's name.

    Old tools leave hyphens in the project's name, so the split is at the first hyphen before a
    digit.
    """
    name, *rest = re.split(r"-(?=\d)", metadata_folder.rpartition(".")[0], maxsplit=1)
    return normalize(name), "".join(rest).partition("-")[0]


def project_of(metadata_folder: str) -> str:
    """Returns the normalized project name of a `.dist-info` or `.egg-info` folder."""
    name, _ = name_and_version(metadata_folder)
    return name


def is_bytecode(path: str) -> bool:
    """Whether a path is a `.pyc` file in `__pycache__`, or Python's temporary file for one."""
    return "__pycache__/" in path and _BYTECODE.search(path) is not None


def read_dist(root: Path, info: str) -> Dist:
    """Reads a distribution from its RECORD. `info` is its metadata folder, relative to `root`."""
    site, _, folder = info.rpartition("/")
    own_files = [info] if (root / info).is_file() else walk(root, info)
    listed = parse_record(read_or_empty(root / info / "RECORD"), site)
    # `setup.py install` writes a list of file names instead of a RECORD.
    for name in os.fsdecode(read_or_empty(root / info / "installed-files.txt")).splitlines():
        if path := path_in_venv(info, name):
            listed.setdefault(path, UNKNOWN_FILE)
    return Dist(*name_and_version(folder), info, dict.fromkeys(own_files, UNKNOWN_FILE) | listed)


def parse_record(data: bytes, site: str) -> dict[str, FileRecord]:
    """Returns the files in a RECORD, skipping damaged rows, bytecode and paths outside the venv."""
    files = {}
    for name, digest, size in _record_rows(data):
        if path := path_in_venv(site, name):
            algorithm, _, value = digest.partition("=")
            files[path] = file_record(
                size=int(size) if size.isdecimal() and len(size) <= 18 else None,
                digest=value.rstrip("=") if algorithm == "sha256" and value else None,
            )
    return files


def _record_rows(data: bytes) -> list[list[str]]:
    lines = io.StringIO(data.decode("utf-8", "replace"), newline="")
    try:
        return [row for row in csv.reader(lines) if len(row) == 3]
    except csv.Error:
        return []


def path_in_venv(site: str, name: str) -> str | None:
    """Makes a path from a RECORD relative to the venv. Returns None for bytecode or if outside."""
    is_absolute = name.startswith("/") or name[1:2] == ":"
    if not name or is_absolute or name.endswith("/") or "\0" in name:
        return None
    path = f"{site}/{name}"
    if ".." in path or "\\" in path or "/./" in path:
        path = posixpath.normpath(path.replace("\\", "/"))
    return None if path.startswith("..") or is_bytecode(path) else path


def read_metadata(root: Path, dist: Dist) -> bytes:
    """Returns a distribution's METADATA or PKG-INFO, or `b""` if neither can be read."""
    for name in ("METADATA", "PKG-INFO"):
        try:
            return (root / dist.info / name).read_bytes()
        except OSError:
            continue
    return b""


def with_current_stats(root: Path, dist: Dist) -> Dist:
    """Returns the distribution with each file's current size, mtime and mode, for the next audit.

    If a file's content has changed since it was last recorded, it keeps its old record, so that the
    next audit reports it as damaged.
    """
    files: dict[str, FileRecord] = {}
    for path, record in dist.files.items():
        file = on_disk(root, path)
        if is_link_record(record):
            files[path] = record
            continue
        was_recorded = record[MTIME] is not None
        if was_recorded:
            files[path] = record
        with contextlib.suppress(OSError):
            status = os.stat(file)
            has_new_time = record[MTIME] not in (None, status.st_mtime_ns)
            looks_changed = record[SIZE] != status.st_size or has_new_time
            digest = record_hash(file) if looks_changed or not was_recorded else record[HASH]
            if digest == record[HASH] or not was_recorded:
                files[path] = record_of(status, digest)
    return dist._replace(files=files)


def record_of(status: os.stat_result, digest: str) -> FileRecord:
    """Returns a file's record from its `stat` result and its hash."""
    return compact_record(status.st_size, status.st_mtime_ns, digest, status.st_mode)


def compact_record(size: int, mtime_ns: int, digest: str, mode: int) -> FileRecord:
    """Returns a file's record, in the form that takes the least memory."""
    return file_record(size, mtime_ns, digest, _MODES[mode & 0o777])


def read_dependencies(
    root: Path, dists: Iterable[Dist], host: Host
) -> dict[str, tuple[Requirement, ...]]:
    """Returns the requirements in each distribution's metadata, by the distribution's name."""
    return {
        dist.name: dependencies_of(dist.name, read_metadata(root, dist), host) for dist in dists
    }

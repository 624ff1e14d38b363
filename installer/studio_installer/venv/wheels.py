"""Compares installed files with the wheel that they should have come from."""

import hashlib
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, SIZE, UNKNOWN_FILE, Dist, FileRecord
from studio_installer.model.layout import SCRIPTS
from studio_installer.util.files import read_or_empty
from studio_installer.util.hashes import as_in_record
from studio_installer.venv.distributions import BY_INSTALLERS, parse_record, path_in_venv

_DATA_FOLDER = re.compile(r"[^/]+\.data/(?P<scheme>[^/]+)/(?P<path>.+)")


class Member(NamedTuple):
    """One file of a wheel."""

    entry: zipfile.ZipInfo
    digest: str | None
    """The hash in the wheel's RECORD, which may be wrong."""
    is_executable: bool


def members_of(wheel: zipfile.ZipFile, site: str) -> dict[str, Member]:
    """Returns the wheel's files that are installed unmodified, by their path in the venv."""
    entries = [entry for entry in wheel.infolist() if not entry.is_dir()]
    records = [e for e in entries if re.fullmatch(r"[^/]+\.dist-info/RECORD", e.filename)]
    listed = parse_record(wheel.read(records[0]), site) if records else {}
    members = {}
    for entry in entries:
        path = _installed_path(entry, wheel, site)
        if path is not None and not BY_INSTALLERS.search(path):
            digest = listed.get(f"{site}/{entry.filename}", UNKNOWN_FILE)[HASH]
            is_executable = bool(entry.external_attr >> 16 & 0o111) or _is_script(entry)
            members[path] = Member(entry, digest, is_executable)
    return members


def files_differing_from_wheel(
    files: Mapping[str, FileRecord], members: Mapping[str, Member], wheel: zipfile.ZipFile
) -> set[str]:
    """Returns the paths of the `members` that are missing from `files`, or differ in content."""

    def matches(record: FileRecord, member: Member) -> bool:
        if record[SIZE] != member.entry.file_size:
            return False
        digest: str = record[HASH]
        return digest == member.digest or digest == hash_in(wheel, member.entry)

    return {
        path
        for path, member in members.items()
        if not matches(files.get(path, UNKNOWN_FILE), member)
    }


def additions(dist: Dist, members: Mapping[str, Member]) -> set[str]:
    """Returns a distribution's files in site-packages that are not in its wheel or `.dist-info`."""
    inside = (path for path in dist.files.keys() - members if path.startswith(f"{dist.site}/"))
    return {path for path in inside if not path.startswith(f"{dist.info}/")}


def differing_scripts_and_headers(root: Path, dist: Dist, wheel: zipfile.ZipFile) -> set[str]:
    """Returns the installed headers and scripts that differ from the wheel.

    It covers those that `members_of` leaves out. A script's first line is ignored, because
    installing rewrites it.
    """
    mismatched = set()
    for entry in wheel.infolist():
        data = _DATA_FOLDER.fullmatch(entry.filename)
        if entry.is_dir() or data is None or data["scheme"] not in ("scripts", "headers"):
            continue
        folder = f"{SCRIPTS}/" if _is_script(entry) else "include/"
        if _installed_path(entry, wheel, dist.site) is None:
            installed_paths = [
                p
                for p in dist.files
                if p.lower().startswith(folder.lower()) and p.endswith(f"/{data['path']}")
            ]
            content = wheel.read(entry)
            content = content.partition(b"\n")[2] if _is_script(entry) else content
            if installed_paths and not any(
                read_or_empty(root / path).endswith(content) for path in installed_paths
            ):
                mismatched.update(installed_paths)
    return mismatched


def _installed_path(entry: zipfile.ZipInfo, wheel: zipfile.ZipFile, site: str) -> str | None:
    """Returns the path in the venv of a wheel's file, or None if it cannot be compared directly."""
    if "\\" in entry.filename or ".." in entry.filename.split("/"):
        return None
    data = _DATA_FOLDER.fullmatch(entry.filename)
    if data is None:
        return path_in_venv(site, entry.filename)
    if _is_script(entry):
        with wheel.open(entry) as script:
            # Installing replaces this line with the path of the venv's Python.
            if script.read(len("#!python")) == b"#!python":
                return None
    folder = {"purelib": site, "platlib": site, "scripts": SCRIPTS, "data": "."}.get(data["scheme"])
    path = path_in_venv(folder, data["path"]) if folder else None
    return path.removeprefix("./") if path else None


def _is_script(entry: zipfile.ZipInfo) -> bool:
    data = _DATA_FOLDER.fullmatch(entry.filename)
    return data is not None and data["scheme"] == "scripts"


def hash_in(wheel: zipfile.ZipFile, entry: zipfile.ZipInfo) -> str:
    """Returns the hash of a wheel's file, as a RECORD would give it."""
    digest = hashlib.sha256()
    with wheel.open(entry) as member:
        while chunk := member.read(1 << 18):
            digest.update(chunk)
    return as_in_record(digest.digest())

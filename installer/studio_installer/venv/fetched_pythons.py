"""The folder of fetched Pythons: a folder each, and beside them a manifest of each one's files."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from studio_installer.formats.manifest import write_manifest
from studio_installer.model.installed import Dist, FileDamage, FileRecord, Manifest
from studio_installer.model.layout import OURS, WINDOWS
from studio_installer.util.files import list_folder, walk, write_whole
from studio_installer.venv import integrity
from studio_installer.venv.distributions import is_bytecode
from studio_installer.venv.saved import load_manifest_at

_KEY = re.compile(r"cpython-(?P<version>3\.\d+\.\d+)(\+freethreaded)?-\w+-\w+-\w+")


def executable_in(home: Path) -> Path:
    """Returns the interpreter in a fetched Python's folder."""
    return home / ("python.exe" if WINDOWS else "bin/python")


def fetched_pythons(folder: Path) -> dict[str, str]:
    """Returns the executable and the version of each Python in the folder."""
    keys = filter(None, map(_KEY.fullmatch, list_folder(folder)))
    return {str(executable_in(folder / key[0])): key["version"] for key in keys}


def home_of(executable: str) -> Path | None:
    """Returns the folder of an interpreter, if that is named like a fetched Python's."""
    return next((up for up in Path(executable).parents[:2] if _KEY.fullmatch(up.name)), None)


def recorded_files(home: Path) -> dict[str, FileRecord] | None:
    """Returns a Python's files as they were unpacked, or None if it has no manifest."""
    manifest = load_manifest_at(_manifest_path(home))
    return manifest.dists[home.name].files if manifest and home.name in manifest.dists else None


def damaged_files(home: Path, *, deep: bool) -> dict[str, FileDamage]:
    """Compares a Python with its manifest. One that is gone altogether is not damaged."""
    files = recorded_files(home) if os.path.isdir(home) else None
    return integrity.compare(home, files, deep=deep).damaged if files else {}


def present_files(home: Path) -> dict[str, FileRecord]:
    """Returns a record of each file that is there now, apart from bytecode."""
    return integrity.hashed_records(home, (path for path in walk(home) if not is_bytecode(path)))


def record_files(home: Path, files: Mapping[str, FileRecord]) -> None:
    """Writes a Python's manifest."""
    manifest = Manifest({home.name: Dist(home.name, "", "", dict(files))}, {}, time.time_ns())
    write_whole(_manifest_path(home), write_manifest(manifest), durable=True)


def _manifest_path(home: Path) -> Path:
    return home.parent / OURS / f"{home.name}.jsonl"

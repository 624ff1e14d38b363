"""Records and audits the files of a subfolder of a managed folder, such as a fetched Python.

The manifest of `FOLDER/NAME` is the file `FOLDER/.studio/NAME.jsonl`.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.installed import FileDamage, FileRecord
from studio_installer.model.layout import ManagedFolder
from studio_installer.state.manifest import read_file_list, write_file_list
from studio_installer.util.fields import MalformedError
from studio_installer.util.files import walk, write_atomically
from studio_installer.venv import integrity
from studio_installer.venv.distributions import is_bytecode


def recorded_files(folder: Path) -> dict[str, FileRecord] | None:
    """Returns the files in the folder's manifest, or None if that is missing or damaged."""
    path = manifest_path(folder)
    with contextlib.suppress(OSError, MalformedError), open(path, "rb") as lines:
        return read_file_list(lines, path)
    return None


def damaged_files(folder: Path, *, deep: bool) -> dict[str, FileDamage]:
    """Returns the files that differ from the manifest. A missing folder has no damaged files."""
    files = recorded_files(folder) if os.path.isdir(folder) else None
    return integrity.compare(folder, files, deep=deep).damaged if files else {}


def present_files(folder: Path) -> dict[str, FileRecord]:
    """Hashes and returns the files that are in the folder, apart from bytecode."""
    paths = (path for path in walk(folder) if not is_bytecode(path))
    return integrity.hashed_records(folder, paths)


def record_files(folder: Path, files: Mapping[str, FileRecord]) -> None:
    """Writes the folder's manifest."""
    lines = write_file_list(folder.name, files, time.time_ns())
    write_atomically(manifest_path(folder), lines, durable=True)


def manifest_path(folder: Path) -> Path:
    """Returns the file that lists a folder's contents."""
    return ManagedFolder(folder.parent).records / f"{folder.name}.jsonl"

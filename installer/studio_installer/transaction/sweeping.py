"""The gate that every file passes before it is deleted from a venv or a bundle.

Nothing is deleted in place. It is renamed into a transaction's folder, and deleted there only if
that folder's ledger shows it to be ours and unchanged. Anything else is set aside.
"""

import contextlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from studio_installer.model.errors import DiskError, raise_if_shortage
from studio_installer.model.installed import (
    HASH,
    MTIME,
    SIZE,
    FileRecord,
    content_only,
    file_record,
)
from studio_installer.model.layout import RECORDS_FOLDER, SET_ASIDE, ManagedFolder
from studio_installer.model.state import DisplacedPackage
from studio_installer.state.loading import load_record
from studio_installer.state.state_file import read_generation
from studio_installer.transaction.journal_file import Move
from studio_installer.transaction.ledger import LedgerEntry, read_ledger
from studio_installer.transaction.renaming import is_taken, rename
from studio_installer.util.deleting import delete_ours, delete_record, is_folder_path
from studio_installer.util.files import (
    DRAFT_NAME,
    entries_of,
    is_link,
    list_folder,
    on_disk,
    unique_name,
    walk,
)
from studio_installer.util.hashes import record_hash
from studio_installer.venv import integrity
from studio_installer.venv.distributions import BY_INSTALLERS, is_bytecode, read_dist

WORK_PREFIX = "tx-"
LEDGER = "ledger"
GENERATION = "previous.json"
_CHUNK = 1 << 20


def work_folders(managed: ManagedFolder) -> list[str]:
    """Returns the names of all transactions' folders."""
    shape = rf"{WORK_PREFIX}[0-9a-f]{{6,8}}"
    entries = entries_of(str(managed.records))
    return sorted(name for name, is_folder in entries if is_folder and re.fullmatch(shape, name))


def sweep(managed: ManagedFolder, keep: str | None) -> list[Move]:
    """Clears all transactions' folders but one, and returns what was set aside.

    The journal must be gone.
    """
    for name in list_folder(managed.records):
        if re.fullmatch(DRAFT_NAME, name):
            delete_record(managed.records / name)
    return [move for name in work_folders(managed) if name != keep for move in clear(managed, name)]


def clear(
    managed: ManagedFolder, name: str, kept: Iterable[DisplacedPackage] | None = None
) -> list[Move]:
    """Empties a transaction's folder, but for a generation of `kept` packages.

    Returns what was set aside: each file's path in the managed, and where it is now.
    """
    folder = managed.records / name
    ledger, generation = _Ledger(folder, managed.root), _files_in_folder(kept or ())
    users_files = _files_in_folder(_last_copies(managed, folder) if kept is None else ())
    strangers = []

    def may_go(path: str) -> bool:
        if is_folder_path(path):
            return True
        if path == LEDGER or (path == GENERATION and kept is not None):
            return False
        if path in generation and _is_owned(on_disk(folder, path), generation[path]):
            return False
        if path in users_files or not ledger.is_ours(path):
            strangers.append(path)
            return False
        return True

    delete_ours(folder, may_go)
    moves = [_set_aside(managed, name, path) for path in sorted(strangers)]
    # While a file is in use, or a generation is kept, the ledger is still needed.
    if set(walk(folder)) <= {LEDGER}:
        delete_ours(folder, lambda path: is_folder_path(path) or path == LEDGER)
    return moves


def _files_in_folder(packages: Iterable[DisplacedPackage]) -> dict[str, FileRecord]:
    return {
        f"{package.folder.rpartition('/')[2]}/{path}": record
        for package in packages
        for path, record in package.dist.files.items()
    }


def _last_copies(managed: ManagedFolder, folder: Path) -> Iterator[DisplacedPackage]:
    """Yields the user's own packages in a generation, unless they are back in the venv."""
    generation = load_record(read_generation, folder / GENERATION)
    for package in generation.displaced.values() if generation else ():
        contents = {path: content_only(record) for path, record in package.dist.files.items()}
        if package.is_users and integrity.compare(managed.root, contents, deep=True).damaged:
            yield package


def as_they_are(root: Path, paths: Iterable[str]) -> dict[str, FileRecord]:
    """Returns a record of the files and links at and below some paths, as they are now."""
    records = {}
    for top in paths:
        is_folder = os.path.isdir(root / top) and not is_link(root / top)
        for path in walk(root, top) if is_folder else [top]:
            with contextlib.suppress(OSError):
                status = os.lstat(on_disk(root, path))
                records[path] = file_record(status.st_size, status.st_mtime_ns)
    return records


def aside_folder(name: str) -> str:
    """Returns where the files go that a transaction sets aside."""
    return f"{SET_ASIDE}/{name.removeprefix(WORK_PREFIX)}"


class _Ledger:
    """What one transaction has vouched for. Each of its numbered folders mirrors the venv."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder, self._root = folder, root
        self._filling: set[str] = set()
        self._records: dict[str, list[tuple[str, FileRecord]]] = defaultdict(list)
        # Most of what was vouched for has been published since.
        present = {path.partition("/")[2] for path in walk(folder)}
        for number, files, continues in _entries(folder):
            if files is None:
                self._filling.add(number)
                continue
            if not continues:
                self._filling.discard(number)
            for file in present.intersection(files):
                self._records[file].append((number, files[file]))

    def is_ours(self, path: str) -> bool:
        number, _, in_venv = path.partition("/")
        if not in_venv:
            return path == GENERATION or bool(re.fullmatch(DRAFT_NAME, path))
        if number in self._filling or is_bytecode(in_venv):
            return True
        file = on_disk(self._folder, path)
        records = self._records.get(in_venv, ())
        here = [record for folder, record in records if folder == number]
        return (
            any(_is_owned(file, record) for record in here)
            # A record from another folder shows only that we have a copy of the same content.
            or any(_is_copy(file, record) for folder, record in records if folder != number)
            or any(_is_cut_off(file, on_disk(self._root, in_venv), record) for record in here)
        )


def _is_owned(file: str, record: FileRecord) -> bool:
    """Whether a file that we wrote is unchanged, or has changed in a way that is no edit."""
    try:
        status = os.lstat(file)
    except OSError:
        return False
    if (record[SIZE], record[MTIME]) == (status.st_size, status.st_mtime_ns):
        return True
    if not stat.S_ISREG(status.st_mode):
        return False
    is_known_by_name_alone = record[MTIME] is None and record[HASH] is None
    if is_known_by_name_alone or BY_INSTALLERS.search(file):
        return True
    return _holds_only_zeros(file) or _is_copy(file, record)


def _holds_only_zeros(file: str) -> bool:
    """Whether a file is empty, or as a power cut leaves it."""
    with contextlib.suppress(OSError), open(file, "rb") as content:
        return not any(chunk.strip(b"\0") for chunk in iter(partial(content.read, _CHUNK), b""))
    return False


def _is_cut_off(file: str, restored: str, record: FileRecord) -> bool:
    """Whether a file is the start of the original, which is back in its place."""
    if is_link(file) or not os.path.isfile(file) or not _is_copy(restored, record):
        return False
    with contextlib.suppress(OSError), open(file, "rb") as start, open(restored, "rb") as whole:
        chunks = iter(partial(start.read, _CHUNK), b"")
        return all(chunk == whole.read(len(chunk)) for chunk in chunks)
    return False


def _is_copy(file: str, record: FileRecord) -> bool:
    try:
        status = os.lstat(file)
        is_alike = stat.S_ISREG(status.st_mode) and record[SIZE] in (None, status.st_size)
        return is_alike and record[HASH] is not None and record_hash(file) == record[HASH]
    except OSError:
        return False


def _entries(folder: Path) -> Iterator[LedgerEntry]:
    entry = None
    try:
        with open(folder / LEDGER, "rb") as lines:
            for entry in read_ledger(lines, lines.name):
                yield entry
    except OSError as error:
        raise_if_shortage(error)
    if entry is None:
        yield from _entries_by_record(folder)


def _entries_by_record(folder: Path) -> Iterator[LedgerEntry]:
    """Goes by the packages' own RECORDs where there is no ledger, as in the first release."""
    for path in walk(folder):
        number, _, in_venv = path.partition("/")
        if in_venv.endswith(".dist-info/RECORD"):
            info = in_venv.removesuffix("/RECORD")
            yield LedgerEntry(number, read_dist(folder / number, info).files)


def _set_aside(managed: ManagedFolder, name: str, path: str) -> Move:
    """Moves a file out of a transaction's folder. If it cannot, the file is safe where it is."""
    source = f"{RECORDS_FOLDER}/{name}/{path}"
    in_venv = path.partition("/")[2] or path
    target = f"{aside_folder(name)}/{in_venv}"
    if is_taken(managed.root, target):
        target = f"{aside_folder(name)}-{unique_name()}/{in_venv}"
    try:
        rename(managed.root, source, target)
    except DiskError:
        return in_venv, source
    return in_venv, target

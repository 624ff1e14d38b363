"""Cleans up after transactions. Every file deleted from a managed folder is checked here first.

Nothing is deleted in place. A file is renamed into a transaction's work folder, and deleted there
only if that folder's ledger shows that the installer wrote it and that it is unchanged. Anything
else is set aside.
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
    is_link_record,
)
from studio_installer.model.layout import RECORDS_FOLDER, SET_ASIDE, ManagedFolder
from studio_installer.model.state import DisplacedPackage
from studio_installer.state.loading import load_record
from studio_installer.state.state_file import read_generation
from studio_installer.transaction.journal_file import Move
from studio_installer.transaction.ledger import LedgerEntry, read_ledger
from studio_installer.transaction.renaming import is_taken, rename
from studio_installer.util.deleting import delete_matching, delete_record, is_folder_path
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
    """Returns the names of all transactions' work folders, such as `tx-1a2b3c`."""
    pattern = rf"{WORK_PREFIX}[0-9a-f]{{6,8}}"
    entries = entries_of(str(managed.records))
    return sorted(name for name, is_folder in entries if is_folder and re.fullmatch(pattern, name))


def sweep(managed: ManagedFolder, keep: str | None) -> list[Move]:
    """Clears all work folders except `keep`, and returns the files that were set aside.

    Call it only after the journal has been deleted.
    """
    for name in list_folder(managed.records):
        if re.fullmatch(DRAFT_NAME, name):
            delete_record(managed.records / name)
    moves = []
    for name in work_folders(managed):
        if name != keep:
            moves += clear(managed, name)
    return moves


def clear(
    managed: ManagedFolder, name: str, kept: Iterable[DisplacedPackage] | None = None
) -> list[Move]:
    """Empties a work folder. If `kept` is given, those packages stay in it for `rollback`.

    Returns the files that were set aside, each as its original path and its new one.
    """
    folder = managed.records / name
    ledger = _Ledger(folder, managed.root)
    kept_files = _files_in_folder(kept or ())
    users_files = _files_in_folder(_last_copies(managed, folder)) if kept is None else {}
    to_set_aside = []

    def should_delete(path: str) -> bool:
        if is_folder_path(path):
            return True
        if path == LEDGER or (path == GENERATION and kept is not None):
            return False
        if path in kept_files and is_unedited(on_disk(folder, path), kept_files[path]):
            return False
        if path in users_files or not ledger.may_delete(path):
            to_set_aside.append(path)
            return False
        return True

    delete_matching(folder, should_delete)
    moves = [_set_aside(managed, name, path) for path in sorted(to_set_aside)]
    # While a file is in use, or a generation is kept, the ledger is still needed.
    if set(walk(folder)) <= {LEDGER}:
        delete_matching(folder, lambda path: is_folder_path(path) or path == LEDGER)
    return moves


def _files_in_folder(packages: Iterable[DisplacedPackage]) -> dict[str, FileRecord]:
    """Returns the files of displaced packages, by their path in the work folder."""
    return {
        f"{package.folder.rpartition('/')[2]}/{path}": record
        for package in packages
        for path, record in package.dist.files.items()
    }


def _last_copies(managed: ManagedFolder, folder: Path) -> Iterator[DisplacedPackage]:
    """Yields the user's own packages in a generation, unless they are back in the venv.

    These may be the only copies, so they are set aside instead of being deleted.
    """
    generation = load_record(read_generation, folder / GENERATION)
    if generation is None:
        return
    for package in generation.displaced.values():
        contents = {path: content_only(record) for path, record in package.dist.files.items()}
        if package.is_users and integrity.compare(managed.root, contents, deep=True).damaged:
            yield package


def stat_records(root: Path, paths: Iterable[str]) -> dict[str, FileRecord]:
    """Returns the current size and mtime of every file and link at or below these paths."""
    records = {}
    for top in paths:
        is_folder = os.path.isdir(root / top) and not is_link(root / top)
        files = walk(root, top) if is_folder else [top]
        for path in files:
            with contextlib.suppress(OSError):
                status = os.lstat(on_disk(root, path))
                records[path] = file_record(status.st_size, status.st_mtime_ns)
    return records


def aside_folder(name: str) -> str:
    """Returns the folder for the files that the transaction `name` sets aside."""
    return f"{SET_ASIDE}/{name.removeprefix(WORK_PREFIX)}"


class _Ledger:
    """The files that one transaction has recorded as written by the installer.

    Each numbered subfolder of the work folder has the same layout as the managed folder.
    """

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder, self._root = folder, root
        self._filling: set[str] = set()
        self._records: dict[str, list[tuple[str, FileRecord]]] = defaultdict(list)
        # Most recorded files have been moved into place since, so their records are not needed.
        present = {path.partition("/")[2] for path in walk(folder)}
        for number, files, continues in _entries(folder):
            if files is None:
                self._filling.add(number)
                continue
            if not continues:
                self._filling.discard(number)
            for file in present.intersection(files):
                self._records[file].append((number, files[file]))

    def may_delete(self, path: str) -> bool:
        number, _, original_path = path.partition("/")
        if not original_path:
            return path == GENERATION or bool(re.fullmatch(DRAFT_NAME, path))
        if number in self._filling or is_bytecode(original_path):
            return True
        file = on_disk(self._folder, path)
        records = self._records.get(original_path, ())
        here = [record for folder, record in records if folder == number]
        return (
            any(is_unedited(file, record) for record in here)
            # A record from another subfolder applies only if the content is the same.
            or any(_is_copy(file, record) for folder, record in records if folder != number)
            or any(
                _is_truncated_copy(file, on_disk(self._root, original_path), record)
                for record in here
            )
        )


def is_unedited(file: str, record: FileRecord) -> bool:
    """Whether a file that the installer wrote is unchanged, or changed in a way that is no edit."""
    try:
        status = os.lstat(file)
    except OSError:
        return False
    if (record[SIZE], record[MTIME]) == (status.st_size, status.st_mtime_ns):
        return True
    if not stat.S_ISREG(status.st_mode):
        return _is_copy(file, record)
    is_known_by_name_alone = record[MTIME] is None and record[HASH] is None
    if is_known_by_name_alone or BY_INSTALLERS.search(file):
        return True
    return _contains_only_zeros(file) or _is_copy(file, record)


def _contains_only_zeros(file: str) -> bool:
    """Whether a file is empty or contains only NUL bytes, as after a power cut."""
    with contextlib.suppress(OSError), open(file, "rb") as content:
        return not any(chunk.strip(b"\0") for chunk in iter(partial(content.read, _CHUNK), b""))
    return False


def _is_truncated_copy(file: str, restored: str, record: FileRecord) -> bool:
    """Whether a file is a truncated copy of the original, which has been restored at `restored`."""
    if is_link(file) or not os.path.isfile(file) or not _is_copy(restored, record):
        return False
    with (
        contextlib.suppress(OSError),
        open(file, "rb") as truncated,
        open(restored, "rb") as original,
    ):
        chunks = iter(partial(truncated.read, _CHUNK), b"")
        return all(chunk == original.read(len(chunk)) for chunk in chunks)
    return False


def _is_copy(file: str, record: FileRecord) -> bool:
    if is_link_record(record):
        return bool(integrity.link_digest(file) == record[HASH])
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
    """Yields entries from the packages' RECORDs, for a work folder that has no ledger.

    The first release of the installer wrote none.
    """
    for path in walk(folder):
        number, _, original_path = path.partition("/")
        if original_path.endswith(".dist-info/RECORD"):
            info = original_path.removesuffix("/RECORD")
            yield LedgerEntry(number, read_dist(folder / number, info).files)


def _set_aside(managed: ManagedFolder, name: str, path: str) -> Move:
    """Moves a file from a work folder to the set-aside folder, or leaves it if that fails."""
    source = f"{RECORDS_FOLDER}/{name}/{path}"
    original_path = path.partition("/")[2] or path
    target = f"{aside_folder(name)}/{original_path}"
    if is_taken(managed.root, target):
        target = f"{aside_folder(name)}-{unique_name()}/{original_path}"
    try:
        rename(managed.root, source, target)
    except DiskError:
        return original_path, source
    return original_path, target

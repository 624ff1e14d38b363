"""Every change to a venv is a rename, written down before it is made.

Whether a rename happened can be read off the disk, so undoing needs no further record, and can
itself be killed and run again. Removing the journal is the commit.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from studio_installer.model.errors import BusyError, from_os_error
from studio_installer.model.installed import FileRecord
from studio_installer.model.layout import JOURNAL, RECORDS_FOLDER, SET_ASIDE, ManagedFolder, Venv
from studio_installer.model.state import DisplacedPackage
from studio_installer.transaction.journal_file import Move, read_moves, write_batch
from studio_installer.transaction.ledger import LedgerEntry, write_ledger_entry
from studio_installer.transaction.renaming import (
    LayeredFolderError,
    file_by_file,
    is_taken,
    link_leaving,
    rename,
    require_inside,
)
from studio_installer.transaction.sweeping import (
    LEDGER,
    WORK_PREFIX,
    as_they_are,
    aside_folder,
    clear,
    sweep,
)
from studio_installer.util.deleting import delete_empty_folders, delete_record
from studio_installer.util.files import (
    ancestors,
    is_link,
    on_disk,
    read_or_empty,
    unique_name,
    walk,
    write_whole,
)
from studio_installer.venv.integrity import hashed_records


def journal_path(managed: ManagedFolder) -> Path:
    """Returns the file whose presence means that a transaction has not ended."""
    return managed.root / JOURNAL


class Transaction:
    """Changes a managed folder by journaled renames. All paths are relative to that folder.

    It deletes only what it has vouched for; `sweeping` sets the rest aside.
    """

    def __init__(self, managed: ManagedFolder) -> None:
        self.managed = managed
        self.root = managed.root
        self.name = WORK_PREFIX + unique_name()[:6]
        self.work = f"{RECORDS_FOLDER}/{self.name}"
        self.set_aside_paths: list[Move] = []
        self.committed = False
        self._folders = 0
        self._has_journal = False

    def new_staging(self) -> str:
        """Makes a folder for us alone to fill. Vouch for its files before any is moved out."""
        folder = self._new_folder()
        self._add_to_ledger(folder, None)
        return folder

    def record_own_files(self, files: Mapping[str, FileRecord], folder: str = "") -> None:
        """Notes our files in one of the transaction's folders. Copies of them may go anywhere."""
        self._add_to_ledger(folder, files)

    def move(self, moves: Sequence[Move]) -> None:
        """Writes renames to the journal, and then makes them. What is in the way is set aside."""
        root = self.root
        require_inside(root, (path for move in moves for path in move))
        self.set_aside([target for _, target in moves])
        self._record(moves)
        for source, target in moves:
            try:
                rename(root, source, target)
            except LayeredFolderError:
                self.move(file_by_file(root, source, target))
                delete_empty_folders(root / source)

    def displace(self, paths: Iterable[str], *ours: Mapping[str, FileRecord]) -> str:
        """Moves paths out of the way, and returns the folder that holds them.

        Only the files that are as `ours` has them will be deleted.
        """
        folder = self._new_folder()
        for files in filter(None, ours):
            self.record_own_files(files, folder)
        self.move([(path, f"{folder}/{path}") for path in self._present(paths)])
        return folder

    def discard(self, paths: Iterable[str]) -> None:
        """Displaces paths that are ours whatever they hold, such as our own records."""
        present = self._present(paths)
        self.displace(present, as_they_are(self.root, present))

    def set_aside(self, paths: Iterable[str]) -> None:
        """Moves paths out of the way for good. They are never deleted."""
        present, folder = self._present(paths), aside_folder(self.name)
        if not present:
            return
        if any(is_taken(self.root, f"{folder}/{path}") for path in present):
            folder += f"-{unique_name()}"
        moves = [(path, f"{folder}/{path}") for path in present]
        self.move(moves)
        self.set_aside_paths += moves

    @contextlib.contextmanager
    def without(self, paths: Iterable[str]) -> Iterator[None]:
        """Takes paths out of the venv for as long as the block lasts."""
        present = self._present(paths)
        shelf = self.displace(present)
        try:
            yield
        finally:
            self.move([(f"{shelf}/{path}", path) for path in present])

    @contextlib.contextmanager
    def on_trial(self) -> Iterator[None]:
        """Undoes all that the block has changed when it ends, and nothing that came before it."""
        journal = journal_path(self.managed)
        size = journal.stat().st_size if journal.exists() else 0
        earlier, set_aside = len(_recorded_moves(self.managed)), len(self.set_aside_paths)
        try:
            yield
        finally:
            _reverse(self.root, _recorded_moves(self.managed)[earlier:])
            del self.set_aside_paths[set_aside:]
            # Until this is on the disk, a recovery passes over the renames that are undone already.
            with open(journal, "ab") as file:
                file.truncate(size)
                os.fsync(file.fileno())
            self._has_journal = size > 0

    def put(self, files: Mapping[str, bytes | Iterable[bytes] | None]) -> None:
        """Writes small files, and displaces those that were there, or that are given as None."""
        folder = self.new_staging()
        written = {path: data for path, data in files.items() if data is not None}
        for path, data in written.items():
            write_whole(self.root / folder / path, data, durable=True)
        self.record_own_files(hashed_records(self.root / folder, written), folder)
        self.displace(files)
        self.move([(f"{folder}/{path}", path) for path in written])

    def claim(self, paths: Collection[str]) -> None:
        """Records what a tool has just made in place, so that undoing takes it away."""
        folder = self._new_folder()
        self.record_own_files(as_they_are(self.root, paths), folder)
        self._record([(f"{folder}/{path}", path) for path in paths])

    def commit(self, previous: str | None = None, kept: Iterable[DisplacedPackage] = ()) -> None:
        """Makes all changes final, and clears every transaction's folder but the `previous`.

        If that is this one's, it holds on to the `kept` packages.
        """
        self._require_own_journal()
        _sync_folder(self.root)
        _sync_folder(self.managed.records)
        delete_record(journal_path(self.managed))
        self.committed = True
        _sync_folder(self.managed.records)
        if previous == self.name:
            self.set_aside_paths += clear(self.managed, self.name, kept)
        self.set_aside_paths += sweep(self.managed, keep=previous)

    def abort(self, previous: str | None = None) -> None:
        """Undoes all changes, and clears every transaction's folder but the `previous`."""
        if self._was_undone_by_another():
            return
        undo(self.managed)
        self.set_aside_paths = sweep(self.managed, keep=previous)

    def _new_folder(self) -> str:
        """Makes a work folder on the venv's file system, with a short path for Windows."""
        self._folders += 1
        folder = f"{self.work}/{self._folders}"
        (self.root / folder).mkdir(parents=True)
        return folder

    def _add_to_ledger(self, folder: str, files: Mapping[str, FileRecord] | None) -> None:
        work = self.root / self.work
        work.mkdir(exist_ok=True)
        _append(work / LEDGER, write_ledger_entry(LedgerEntry(folder.rpartition("/")[2], files)))

    def _record(self, moves: Sequence[Move]) -> None:
        if moves:
            self._require_own_journal()
            _append(journal_path(self.managed), [write_batch(moves)])
            self._has_journal = True
            _sync_folder(self.managed.records)

    def _was_undone_by_another(self) -> bool:
        """Where locks do not reach every machine, another run may take this one for killed."""
        mark = self.name.removeprefix(WORK_PREFIX).encode()
        return self._has_journal and mark not in read_or_empty(journal_path(self.managed))

    def _require_own_journal(self) -> None:
        if self._was_undone_by_another():
            raise BusyError(
                f"Another run has undone what this one did in {self.root}.",
                "Wait for it to end, then run this again.",
            )

    def _present(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths that exist in the venv itself, less those that go with a folder."""
        root = self.root
        chosen = {path for path in paths if os.path.lexists(on_disk(root, path))}
        tops = (path for path in chosen if not chosen.intersection(ancestors(path)))
        return sorted(path for path in tops if link_leaving(root, path) is None)


class VenvTransaction(Transaction):
    """A transaction whose managed folder is a venv."""

    def __init__(self, venv: Venv) -> None:
        super().__init__(venv)
        self.venv = venv


def undo(managed: ManagedFolder) -> None:
    """Reverses the journal's renames, and removes it."""
    _reverse(managed.root, _recorded_moves(managed))
    delete_record(journal_path(managed))
    delete_empty_folders(managed.root / SET_ASIDE)


def _reverse(root: Path, moves: Sequence[Move]) -> None:
    for source, target in reversed(moves):
        if _was_made(root, source, target):
            _move_back(root, source, target)


def _was_made(root: Path, source: str, target: str) -> bool:
    """Whether a rename happened, and has not been undone."""
    if not os.path.lexists(on_disk(root, target)) or link_leaving(root, target):
        return False
    is_source_there = os.path.lexists(on_disk(root, source))
    if target.startswith((f"{RECORDS_FOLDER}/{WORK_PREFIX}", SET_ASIDE)):
        # A folder that was moved file by file has been moved back in the same way.
        is_hollow = os.path.isdir(root / target) and not walk(root, target)
        return not (is_source_there and is_hollow and not is_link(root / target))
    # If the staging folder was deleted by hand, this may never have been placed.
    staging = "/".join(source.split("/")[:3])
    return not is_source_there and os.path.isdir(root / staging)


def _move_back(root: Path, source: str, target: str) -> None:
    if obstacle := _in_the_way(root, source):
        # No ledger knows this folder, so sweeping sets its content aside.
        _rename_whole(root, obstacle, f"{RECORDS_FOLDER}/{WORK_PREFIX}{unique_name()}/1/{obstacle}")
    _rename_whole(root, target, source)


def _in_the_way(root: Path, path: str) -> str | None:
    """Returns what somebody has made in the place of a displaced path, or of one of its folders."""
    if link := link_leaving(root, path):
        return link
    for folder in ancestors(path):
        if os.path.lexists(root / folder) and not os.path.isdir(root / folder):
            return folder
    return path if os.path.lexists(on_disk(root, path)) else None


def _rename_whole(root: Path, source: str, target: str) -> None:
    try:
        rename(root, source, target)
    except LayeredFolderError:
        for move in file_by_file(root, source, target):
            rename(root, *move)
        delete_empty_folders(root / source)


def _append(path: Path, lines: Iterable[bytes]) -> None:
    try:
        with open(path, "ab") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise from_os_error(error, path) from error


def _recorded_moves(managed: ManagedFolder) -> list[Move]:
    path = journal_path(managed)
    return read_moves(path.read_bytes(), path) if path.is_file() else []


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

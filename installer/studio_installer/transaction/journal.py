"""Changes a managed folder by renames, each of which is written to a journal before it is made.

The files on disk show whether a rename happened, so undoing needs no further record, and can itself
be killed and run again. Deleting the journal commits the transaction.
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
    aside_folder,
    clear,
    stat_records,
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
    write_atomically,
)
from studio_installer.venv.integrity import hashed_records


def journal_path(managed: ManagedFolder) -> Path:
    """Returns the file whose presence means that a transaction has not ended."""
    return managed.root / JOURNAL


class Transaction:
    """Changes a managed folder by journaled renames. All paths are relative to that folder.

    Files are not deleted in place, but moved into the transaction's work folder, `.studio/tx-*`.
    The journal lists the renames. A second file, the ledger, lists what `sweeping` may delete from
    the work folder when the transaction ends. There are four ways to take a file away:

    - `displace`: it is deleted if the ledger lists it unchanged, and is set aside otherwise.
    - `discard`: it is deleted, whatever it contains.
    - `set_aside`: it is kept for the user, in `.studio/set-aside`.
    - `temporarily_without`: it comes back at the end of a block.
    """

    def __init__(self, managed: ManagedFolder) -> None:
        self.managed = managed
        self.root = managed.root
        self.name = WORK_PREFIX + unique_name()[:6]
        self.work = f"{RECORDS_FOLDER}/{self.name}"
        self.set_aside_moves: list[Move] = []
        self.committed = False
        self._folder_count = 0
        self._has_journal = False

    def new_staging(self) -> str:
        """Creates a staging folder, which only the installer writes to, and returns its path.

        Call `record_own_files` for its files before moving any of them out.
        """
        folder = self._new_folder()
        # An entry without files allows cleanup to delete all that is in the folder.
        self._add_to_ledger(folder, None)
        return folder

    def record_own_files(self, files: Mapping[str, FileRecord], folder: str = "") -> None:
        """Records that the installer wrote these files, so that cleanup may delete them.

        `folder` is the subfolder of the work folder that has them now. Leave it out for files that
        are still in place: wherever they are displaced to later, cleanup knows them by their hash.
        """
        self._add_to_ledger(folder, files)

    def move(self, moves: Sequence[Move]) -> None:
        """Writes renames to the journal, then makes them. An existing target is set aside first."""
        root = self.root
        require_inside(root, (path for move in moves for path in move))
        self.set_aside([target for _, target in moves])
        self._write_to_journal(moves)
        for source, target in moves:
            try:
                rename(root, source, target)
            except LayeredFolderError:
                self.move(file_by_file(root, source, target))
                delete_empty_folders(root / source)

    def displace(self, paths: Iterable[str], *own_files: Mapping[str, FileRecord]) -> str:
        """Moves paths into a new subfolder of the work folder, and returns that subfolder.

        Cleanup deletes only the files that match a record in `own_files`, and sets the rest aside.
        """
        folder = self._new_folder()
        for files in filter(None, own_files):
            self.record_own_files(files, folder)
        self.move([(path, f"{folder}/{path}") for path in self._present(paths)])
        return folder

    def discard(self, paths: Iterable[str]) -> None:
        """Displaces paths that may be deleted whatever they contain, such as the state files."""
        present = self._present(paths)
        self.displace(present, stat_records(self.root, present))

    def set_aside(self, paths: Iterable[str]) -> None:
        """Moves paths into `.studio/set-aside`, where the installer never deletes them."""
        present = self._present(paths)
        folder = aside_folder(self.name)
        if not present:
            return
        if any(is_taken(self.root, f"{folder}/{path}") for path in present):
            folder += f"-{unique_name()}"
        moves = [(path, f"{folder}/{path}") for path in present]
        self.move(moves)
        self.set_aside_moves += moves

    @contextlib.contextmanager
    def temporarily_without(self, paths: Iterable[str]) -> Iterator[None]:
        """Moves paths out of the managed folder, and moves them back when the block ends."""
        present = self._present(paths)
        folder = self.displace(present)
        try:
            yield
        finally:
            self.move([(f"{folder}/{path}", path) for path in present])

    @contextlib.contextmanager
    def temporarily(self) -> Iterator[None]:
        """Undoes the block's changes when it ends, and keeps those that were made before it."""
        journal = journal_path(self.managed)
        size = journal.stat().st_size if journal.exists() else 0
        moves_before = len(_recorded_moves(self.managed))
        set_aside_before = len(self.set_aside_moves)
        try:
            yield
        finally:
            _reverse(self.root, _recorded_moves(self.managed)[moves_before:])
            del self.set_aside_moves[set_aside_before:]
            # If the run is killed before this is flushed, recovery skips the renames already
            # undone.
            with open(journal, "ab") as file:
                file.truncate(size)
                os.fsync(file.fileno())
            self._has_journal = size > 0

    def put(self, files: Mapping[str, bytes | Iterable[bytes] | None]) -> None:
        """Writes small files, displacing any existing ones. A value of None only displaces."""
        folder = self.new_staging()
        written = {path: data for path, data in files.items() if data is not None}
        for path, data in written.items():
            write_atomically(self.root / folder / path, data, durable=True)
        self.record_own_files(hashed_records(self.root / folder, written), folder)
        self.displace(files)
        self.move([(f"{folder}/{path}", path) for path in written])

    def record_created(self, paths: Collection[str]) -> None:
        """Journals paths that a tool has just created in place, so that an undo removes them.

        It journals a pretended move out of an empty subfolder. An undo moves the paths "back"
        there, and cleanup deletes them.
        """
        folder = self._new_folder()
        self.record_own_files(stat_records(self.root, paths), folder)
        self._write_to_journal([(f"{folder}/{path}", path) for path in paths])

    def commit(
        self, keep_for_rollback: str | None = None, kept: Iterable[DisplacedPackage] = ()
    ) -> None:
        """Makes all changes final, and clears all work folders except the one for `rollback`.

        A change of versions names its own work folder, which then keeps only the `kept` packages.
        A repair names the folder of the last such change.
        """
        self._require_own_journal()
        _sync_folder(self.root)
        _sync_folder(self.managed.records)
        delete_record(journal_path(self.managed))
        self.committed = True
        _sync_folder(self.managed.records)
        if keep_for_rollback == self.name:
            self.set_aside_moves += clear(self.managed, self.name, kept)
        self.set_aside_moves += sweep(self.managed, keep=keep_for_rollback)

    def abort(self, keep_for_rollback: str | None = None) -> None:
        """Undoes all changes, and clears all work folders except the one for `rollback`."""
        if self._was_undone_by_another():
            return
        undo(self.managed)
        # The undo has put back all that was set aside before.
        self.set_aside_moves = sweep(self.managed, keep=keep_for_rollback)

    def _new_folder(self) -> str:
        """Creates a numbered subfolder of the work folder. Its path is short, for Windows."""
        self._folder_count += 1
        folder = f"{self.work}/{self._folder_count}"
        (self.root / folder).mkdir(parents=True)
        return folder

    def _add_to_ledger(self, folder: str, files: Mapping[str, FileRecord] | None) -> None:
        work = self.root / self.work
        work.mkdir(exist_ok=True)
        _append(work / LEDGER, write_ledger_entry(LedgerEntry(folder.rpartition("/")[2], files)))

    def _write_to_journal(self, moves: Sequence[Move]) -> None:
        if moves:
            self._require_own_journal()
            _append(journal_path(self.managed), [write_batch(moves)])
            self._has_journal = True
            _sync_folder(self.managed.records)

    def _was_undone_by_another(self) -> bool:
        """Whether another run has undone this transaction, taking it for that of a killed run.

        That can happen on a shared file system whose locks do not reach every machine.
        """
        # Each of our renames names the work folder or the set-aside folder, which contain this id.
        mark = self.name.removeprefix(WORK_PREFIX).encode()
        return self._has_journal and mark not in read_or_empty(journal_path(self.managed))

    def _require_own_journal(self) -> None:
        if self._was_undone_by_another():
            raise BusyError(
                f"Another run has undone what this one did in {self.root}.",
                "Wait for it to end, then run this again.",
            )

    def _present(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths that exist, sorted.

        It leaves out a path inside another of the paths, or behind a link that leaves the folder.
        """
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
    """Reverses the journal's renames, and deletes the journal."""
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
    is_move_out = target.startswith((f"{RECORDS_FOLDER}/{WORK_PREFIX}", SET_ASIDE))
    if is_move_out:
        # A folder that was moved file by file is also moved back that way, which leaves it empty.
        is_empty_folder = os.path.isdir(root / target) and not walk(root, target)
        was_moved_back = is_source_there and is_empty_folder and not is_link(root / target)
        return not was_moved_back
    # If the user deleted the staging folder, a missing source does not prove that it was moved.
    return not is_source_there and os.path.isdir(root / _staging_folder_of(source))


def _staging_folder_of(path: str) -> str:
    """Returns `.studio/tx-1a2b3c/4` for a path below that folder."""
    return "/".join(path.split("/")[:3])


def _move_back(root: Path, source: str, target: str) -> None:
    if obstacle := _in_the_way(root, source):
        # This new work folder has no ledger. Cleanup sets its content aside, except for bytecode
        # and files that match a RECORD in it.
        _rename_tree(root, obstacle, f"{RECORDS_FOLDER}/{WORK_PREFIX}{unique_name()}/1/{obstacle}")
    _rename_tree(root, target, source)


def _in_the_way(root: Path, path: str) -> str | None:
    """Returns whatever blocks moving a displaced path back, at that path or at a parent folder."""
    if link := link_leaving(root, path):
        return link
    for folder in ancestors(path):
        if os.path.lexists(root / folder) and not os.path.isdir(root / folder):
            return folder
    return path if os.path.lexists(on_disk(root, path)) else None


def _rename_tree(root: Path, source: str, target: str) -> None:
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

"""Every change to a venv is a rename, written down before it is made.

Whether a rename happened can be read off the disk, so undoing needs no further record, and can
itself be killed and run again. Removing the journal is the commit.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from studio_installer.formats.journal import Move, read_moves, write_batch
from studio_installer.model.errors import DiskError, from_os_error
from studio_installer.model.layout import JOURNAL, OURS, SET_ASIDE, Venv
from studio_installer.util.files import (
    list_folder,
    remove_tree,
    retry_if_locked,
    unique_name,
    walk,
    write_whole,
)

_WORK = "tx-"


def journal_path(venv: Venv) -> Path:
    """Returns the file whose presence means that a transaction has not ended."""
    return venv.root / JOURNAL


class Transaction:
    """Changes a venv by journaled renames. All paths are relative to the venv."""

    def __init__(self, venv: Venv) -> None:
        self.venv = venv
        self.name = _WORK + unique_name()[:6]
        self.work = f"{OURS}/{self.name}"
        self.aside_folder = f"{SET_ASIDE}/{self.name.removeprefix(_WORK)}"
        self.set_aside_paths: list[Move] = []
        self.committed = False
        self._folders = 0

    def new_folder(self) -> str:
        """Makes a work folder on the venv's file system, with a short path for Windows."""
        self._folders += 1
        folder = f"{self.work}/{self._folders}"
        (self.venv.root / folder).mkdir(parents=True)
        return folder

    def move(self, moves: Sequence[Move]) -> None:
        """Writes renames to the journal, and then makes them."""
        self._record(moves)
        for source, target in moves:
            _rename(self.venv.root, source, target)

    def _record(self, moves: Sequence[Move]) -> None:
        if not moves:
            return
        path = journal_path(self.venv)
        try:
            with open(path, "ab") as journal:
                journal.write(write_batch(moves))
                journal.flush()
                os.fsync(journal.fileno())
        except OSError as error:
            raise from_os_error(error, path) from error
        _sync_folder(self.venv.ours)

    def displace(self, paths: Iterable[str]) -> str:
        """Moves paths out of the way until commit, and returns the folder that holds them."""
        folder = self.new_folder()
        self.move([(path, f"{folder}/{path}") for path in self._present(paths)])
        return folder

    def set_aside(self, paths: Sequence[str]) -> None:
        """Moves paths out of the way for good. They are never deleted."""
        folder = self.aside_folder
        if any(os.path.lexists(self.venv.root / folder / path) for path in paths):
            folder += f"-{unique_name()}"
        moves = [(path, f"{folder}/{path}") for path in self._present(paths)]
        self.move(moves)
        self.set_aside_paths += moves

    def put(self, files: Mapping[str, bytes | Iterable[bytes] | None]) -> None:
        """Writes small files, or removes those given as None."""
        folder = self.new_folder()
        written = {path: data for path, data in files.items() if data is not None}
        for path, data in written.items():
            write_whole(self.venv.root / folder / path, data, durable=True)
        self.displace(files)
        self.move([(f"{folder}/{path}", path) for path in written])

    def claim(self, paths: Iterable[str]) -> None:
        """Records files that a tool made in place, so that undoing takes them away."""
        folder = self.new_folder()
        self._record([(f"{folder}/{path}", path) for path in paths])

    def commit(self) -> None:
        """Makes all changes final."""
        _sync_folder(self.venv.root)
        _sync_folder(self.venv.ours)
        retry_if_locked(lambda: journal_path(self.venv).unlink(missing_ok=True))
        self.committed = True
        _sync_folder(self.venv.ours)

    def _present(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths that exist, less those that go along with a folder."""
        chosen = {path for path in paths if os.path.lexists(f"{self.venv.root}/{path}")}
        return sorted(path for path in chosen if not chosen.intersection(ancestors(path)))


def ancestors(path: str) -> Iterable[str]:
    """Yields the folders above a path, nearest first."""
    while (cut := path.rfind("/")) > 0:
        path = path[:cut]
        yield path


def undo(venv: Venv) -> None:
    """Reverses the journal's renames, and removes it."""
    root = venv.root
    for source, target in reversed(_recorded_moves(venv)):
        if not os.path.lexists(root / target):
            continue
        if os.path.lexists(root / source):
            if not target.startswith((f"{OURS}/{_WORK}", SET_ASIDE)):
                continue
            # Something was made in the place of what we displaced.
            _rename(root, source, f"{OURS}/{_WORK}{unique_name()}/replaced")
        elif (
            source.startswith(f"{OURS}/{_WORK}")
            and not (root / "/".join(source.split("/")[:3])).is_dir()
        ):
            # The staging folder was deleted by hand, so this may never have been placed.
            continue
        _rename(root, target, source)
    retry_if_locked(lambda: journal_path(venv).unlink(missing_ok=True))
    for folder, _, _ in os.walk(root / SET_ASIDE, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _recorded_moves(venv: Venv) -> list[Move]:
    path = journal_path(venv)
    return read_moves(path.read_bytes(), path) if path.is_file() else []


def work_folders(venv: Venv) -> list[str]:
    """Returns the names of all transactions' folders, and of half-written files."""
    return [
        name for name in list_folder(venv.ours) if name.startswith(_WORK) or name.endswith(".tmp")
    ]


def sweep(venv: Venv, keep: str | None) -> None:
    """Removes the work folders but one. The journal must be gone."""
    for name in work_folders(venv):
        if name != keep:
            remove_tree(venv.ours / name)


def _rename(root: Path, source: str, target: str) -> None:
    try:
        os.makedirs((root / target).parent, exist_ok=True)
        retry_if_locked(lambda: os.rename(root / source, root / target))
    except PermissionError as error:
        culprit = root / (
            _locked_file(root, source) or (target if source.startswith(OURS) else source)
        )
        raise DiskError(
            f"{culprit} is in use, or is protected ({error.strerror}).",
            "Close the studio and any Python that uses this venv, check that folder's "
            "permissions, and run this again.",
        ) from error
    except OSError as error:
        raise from_os_error(error, root / target) from error


def _locked_file(root: Path, folder: str) -> str | None:
    for path in walk(root, folder) if os.name == "nt" else ():
        try:
            with open(root / path, "r+b"):
                continue
        except OSError:
            return path
    return None


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

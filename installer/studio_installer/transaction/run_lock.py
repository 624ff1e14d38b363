"""Lets only one run at a time change a managed folder, using a lock that ends with the process."""

import contextlib
import os
import platform
import time
from collections.abc import Iterator

from studio_installer.model.errors import BusyError
from studio_installer.model.layout import RUN_CLAIM, RUN_LOCK, RUN_OWNER, WINDOWS, ManagedFolder
from studio_installer.util.claims import is_claimed, keeping, try_claim
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import list_folder, read_or_empty
from studio_installer.util.locks import has_locks, try_lock
from studio_installer.util.run import Run


@contextlib.contextmanager
def for_changing(managed: ManagedFolder, run: Run) -> Iterator[None]:
    """Takes the exclusive lock. Waits for readers, and raises BusyError if a writer has it.

    If nothing else is left in `.studio` afterwards, it removes the lock file and the folders that
    it created.
    """
    path = managed.root / RUN_LOCK
    new_folders = [
        folder
        for folder in (managed.records, managed.root, *managed.root.parents)
        if not folder.exists()
    ]
    managed.records.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        run.wait_until(lambda: _try_to_own(file.fileno(), managed))
        # The previous owner may have deleted the file after it was opened here, but before the
        # lock.
        if not path.exists() or not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            raise _busy(managed)
        try:
            with (
                contextlib.nullcontext() if has_locks(path) else _claimed(managed),
                _signed(managed),
            ):
                yield
        finally:
            if list_folder(managed.records) == [path.name]:
                if WINDOWS:
                    file.close()
                with contextlib.suppress(OSError):
                    delete_record(path)
                    for folder in new_folders:
                        folder.rmdir()


@contextlib.contextmanager
def for_reading(managed: ManagedFolder) -> Iterator[None]:
    """Takes a shared lock without writing anything, and raises BusyError if a writer has the lock.

    This keeps a reader from seeing a folder in the middle of a change.
    """
    with contextlib.ExitStack() as stack:
        # A folder that the installer has never changed has no lock file.
        with contextlib.suppress(OSError):
            file = stack.enter_context(open(managed.root / RUN_LOCK, "rb"))
            if not try_lock(file.fileno(), shared=True) or is_claimed(managed.root / RUN_CLAIM):
                raise _busy(managed)
        yield


@contextlib.contextmanager
def _signed(managed: ManagedFolder) -> Iterator[None]:
    """Tells other runs who has the lock. On Windows, they could not read the lock file itself."""
    path = managed.root / RUN_OWNER
    owner = f"process {os.getpid()} on {platform.node()}, since {time.strftime('%H:%M:%S')}"
    with contextlib.suppress(OSError):
        delete_record(path)
        with open(path, "x", encoding="utf-8") as file:
            file.write(owner)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            delete_record(path)


def _claimed(managed: ManagedFolder) -> contextlib.AbstractContextManager[None]:
    """Takes the claim file, which replaces the lock on a file system without locks."""
    if not try_claim(managed.root / RUN_CLAIM):
        raise _busy(managed)
    return keeping(managed.root / RUN_CLAIM)


def _try_to_own(descriptor: int, managed: ManagedFolder) -> bool:
    """Tries the exclusive lock. Returns False if readers have the lock; raises if a writer does."""
    if try_lock(descriptor):
        return True
    with for_reading(managed):
        return False


def _busy(managed: ManagedFolder) -> BusyError:
    owner = read_or_empty(managed.root / RUN_OWNER).decode(errors="replace")[:200]
    who = f" ({owner})" if owner and owner.isprintable() else ""
    message = f"Another run{who} is working on {managed.root}."
    return BusyError(message, "Run this again when it has ended, or add --wait 600.")

"""One run that changes a venv at a time, by a lock that dies with the process."""

import contextlib
import os
from collections.abc import Iterator

from studio_installer.model.errors import BusyError
from studio_installer.model.layout import RUN_CLAIM, RUN_LOCK, WINDOWS, Venv
from studio_installer.util.claims import is_claimed, keeping, try_claim
from studio_installer.util.deleting import delete_record
from studio_installer.util.files import list_folder
from studio_installer.util.locks import has_locks, try_lock
from studio_installer.util.run import Run


@contextlib.contextmanager
def for_changing(venv: Venv, run: Run) -> Iterator[None]:
    """Holds the venv alone. It waits for runs that only read, and refuses any other.

    It leaves no trace in a folder where nothing else of ours remains.
    """
    path = venv.root / RUN_LOCK
    made = [folder for folder in (venv.ours, venv.root, *venv.root.parents) if not folder.exists()]
    venv.ours.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        run.wait_until(lambda: _try_to_own(file.fileno(), venv))
        # The last holder may have removed the file between our opening and our locking it.
        if not path.exists() or not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            raise _busy(venv)
        try:
            with contextlib.nullcontext() if has_locks(path) else _claimed(venv):
                yield
        finally:
            if list_folder(venv.ours) == [path.name]:
                if WINDOWS:
                    file.close()
                with contextlib.suppress(OSError):
                    delete_record(path)
                    for folder in made:
                        folder.rmdir()


@contextlib.contextmanager
def for_reading(venv: Venv) -> Iterator[None]:
    """Keeps changes away, without writing anything: what is seen in the middle of one is wrong."""
    with contextlib.ExitStack() as stack:
        # A venv that we never changed has no lock file.
        with contextlib.suppress(OSError):
            file = stack.enter_context(open(venv.root / RUN_LOCK, "rb"))
            if not try_lock(file.fileno(), shared=True) or is_claimed(venv.root / RUN_CLAIM):
                raise _busy(venv)
        yield


def _claimed(venv: Venv) -> contextlib.AbstractContextManager[None]:
    if not try_claim(venv.root / RUN_CLAIM):
        raise _busy(venv)
    return keeping(venv.root / RUN_CLAIM)


def _try_to_own(descriptor: int, venv: Venv) -> bool:
    """Returns False while readers hold the lock, and raises if a run that changes does."""
    if try_lock(descriptor):
        return True
    with for_reading(venv):
        return False


def _busy(venv: Venv) -> BusyError:
    message = f"Another run is working on {venv.root}."
    return BusyError(message, "Wait for it to end, then run this again.")

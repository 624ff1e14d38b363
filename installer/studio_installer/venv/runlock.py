"""One run for each venv, by a lock that dies with the process."""

import contextlib
import os
from collections.abc import Iterator

from studio_installer.model.errors import BusyError
from studio_installer.util.locks import try_lock
from studio_installer.venv.target import Venv


def _busy(venv: Venv) -> BusyError:
    return BusyError(
        f"Another run is working on {venv.root}.", "Wait for it to end, then run this again."
    )


@contextlib.contextmanager
def held(venv: Venv) -> Iterator[None]:
    """Leaves no trace in a folder where nothing else of ours remains."""
    path = venv.ours / "run.lock"
    made = [folder for folder in (venv.ours, venv.root, *venv.root.parents) if not folder.exists()]
    venv.ours.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        # The last holder may have removed the file between our opening and our locking it.
        if (
            not try_lock(file.fileno())
            or not path.exists()
            or not os.path.samestat(os.fstat(file.fileno()), path.stat())
        ):
            raise _busy(venv)
        try:
            yield
        finally:
            if os.listdir(venv.ours) == [path.name]:
                if os.name == "nt":
                    file.close()
                with contextlib.suppress(OSError):
                    path.unlink()
                    for folder in made:
                        folder.rmdir()


def require_idle(venv: Venv) -> None:
    """For commands that only read: what they saw in the middle of a run would be wrong."""
    with contextlib.suppress(OSError), open(venv.ours / "run.lock", "r+b") as file:
        if not try_lock(file.fileno()):
            raise _busy(venv)

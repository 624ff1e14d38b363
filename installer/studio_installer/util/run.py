"""What the stages of one run share: its events, its cancel flag and the cache."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from studio_installer.model.errors import BusyError, InterruptedRunError
from studio_installer.model.installed import Problem
from studio_installer.model.results import Notice, StageName
from studio_installer.model.torch import TorchBuild
from studio_installer.util.cache import (
    CACHE_LOCK,
    discard_cached,
    discard_leftovers,
    has_leftovers,
    new_scratch,
)
from studio_installer.util.claims import keeping, try_claim
from studio_installer.util.files import unique_name
from studio_installer.util.locations import home_if_none
from studio_installer.util.locks import has_locks, try_lock
from studio_installer.util.process import clean_environment
from studio_installer.util.tasks import Cancel, Once


class Events(Protocol):
    """Where stages say what they do. They never print."""

    def stage(self, name: StageName) -> None:
        """Says that a stage begins."""

    def advance(self, fraction: float) -> None:
        """Notes how far the current stage is."""

    def progress(self, name: str, done: int, total: int | None, unit: str = "bytes") -> None:
        """Says how far a download or a build is."""

    def decision(self, topic: str, message: str, **fields: object) -> None:
        """Says what was decided."""

    def warning(self, message: str, **fields: object) -> None:
        """Warns."""

    def notify(self, notices: Iterable[Notice]) -> None:
        """Says what a pure function had to say."""

    def log(self, text: str) -> None:
        """Adds to the log."""

    def note_build(self, build: TorchBuild | None) -> None:
        """Notes the chosen build, for the result of a failure."""

    def note_problems(self, problems: Iterable[Problem]) -> None:
        """Notes what was found wrong, for the result of a failure."""


class Run:
    """One run's connection to the outside. It holds no options, and no results of stages.

    Leaving its `with` block stops whatever is still running on other threads.
    """

    def __init__(
        self,
        events: Events,
        environ: Mapping[str, str],
        cache: Path,
        cancel: threading.Event | None = None,
    ) -> None:
        self.events = events
        self.environ = environ
        self.child_environment = clean_environment(environ) | home_if_none(cache)
        self.cache = cache
        self.cancel = Cancel(cancel)
        self._cleanup = contextlib.ExitStack()
        self._scratch = Once(self._make_scratch)
        self._fillers: dict[str, Callable[[Path], None]] = {}
        self._shared = Once(self._fill)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel.stop_work()
        self._cleanup.close()

    def check_cancelled(self) -> None:
        """Raises if the run should stop."""
        if self.cancel.is_set():
            raise InterruptedRunError

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Waits, unless the run is cancelled."""
        while not condition():
            self.check_cancelled()
            time.sleep(0.05)

    @contextlib.contextmanager
    def exclusively(self, path: Path) -> Iterator[None]:
        """Holds a lock file, after waiting for any other run that does."""
        with open(path, "ab") as lock:
            if has_locks(path):
                self.wait_until(lambda: try_lock(lock.fileno()))
                yield
            else:
                self.wait_until(partial(try_claim, claim := path.with_suffix(".claim")))
                with keeping(claim):
                    yield

    def new_folder(self) -> Path:
        """Makes an empty, private folder that is removed when the run ends."""
        folder = self._scratch(None) / unique_name()
        folder.mkdir()
        return folder

    def shared_folder(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Returns a scratch folder that is filled only the first time that its key is asked for."""
        self._fillers.setdefault(key, fill)
        return self._shared(key)

    def share_cache(self) -> None:
        """Keeps `clean` away from the cache until the run ends, after waiting for one at work."""
        if has_leftovers(self.cache):
            self._discard_leftovers_if_alone()
        if lock := self._open_cache_lock():
            self.wait_until(lambda: try_lock(lock.fileno(), shared=True))

    def own_cache(self) -> None:
        """Keeps every other run away from the cache until this one ends."""
        lock = self._open_cache_lock()
        if lock and not try_lock(lock.fileno()):
            message = f"Another run is using the cache in {self.cache}."
            raise BusyError(message, "Wait for it to end, then run this again.")

    def _open_cache_lock(self) -> BinaryIO | None:
        """Returns None for a cache that cannot be written, which `clean` cannot change either."""
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
            return self._cleanup.enter_context(open(self.cache / CACHE_LOCK, "a+b"))
        except OSError:
            return None

    def _discard_leftovers_if_alone(self) -> None:
        with contextlib.suppress(OSError), open(self.cache / CACHE_LOCK, "a+b") as lock:
            if try_lock(lock.fileno(), if_unsupported=False):
                discard_leftovers(self.cache)

    def _make_scratch(self, _: None) -> Path:
        scratch = new_scratch(self.cache)
        self._cleanup.callback(discard_cached, self.cache, scratch)
        return scratch

    def _fill(self, key: str) -> Path:
        folder = self.new_folder()
        self._fillers[key](folder)
        return folder

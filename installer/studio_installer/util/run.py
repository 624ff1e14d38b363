"""What the stages of one run share: its events, its cancel flag and the cache."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

from studio_installer.model.errors import BusyError, InterruptedRunError
from studio_installer.model.installed import Problem
from studio_installer.model.results import Notice, StageName, WarningId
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

T = TypeVar("T")


class Events(Protocol):
    """The interface through which stages report what they do. They never print."""

    def stage(self, name: StageName) -> None:
        """Reports that a stage begins."""

    def step(self, name: str) -> None:
        """Reports that one of a studio's steps begins."""

    def working_on(self, detail: str) -> None:
        """Reports what the current stage is doing."""

    def expect(self, stage: StageName, seconds: float) -> None:
        """Records how many seconds a stage still needs, not counting its downloads."""

    def expect_downloads(self, size: int) -> None:
        """Records that this many bytes are about to be downloaded."""

    def progress(self, name: str, done: int, total: int | None, unit: str = "bytes") -> None:
        """Reports the progress of a download or a build."""

    def decision(self, topic: str, message: str, **fields: object) -> None:
        """Reports a decision."""

    def warning(self, warning_id: WarningId, message: str) -> None:
        """Reports a warning."""

    def notify(self, notices: Iterable[Notice]) -> None:
        """Reports the notices that a pure function returned."""

    def log(self, text: str) -> None:
        """Adds to the log."""

    def relay(self, event: dict[str, Any]) -> None:
        """Passes on an event of another installer, which this run has started."""

    def note_venv(self, root: Path) -> None:
        """Records the target venv, for the log and for the actions of an error."""

    def note_build(self, build: TorchBuild | None) -> None:
        """Records the chosen build, so that the result event has it even after a failure."""

    def note_problems(self, problems: Iterable[Problem]) -> None:
        """Records the problems found, so that the result event has them even after a failure."""


class Run:
    """One run's access to the outside: events, environment variables, the cache and cancelling.

    It contains no options, and no results of stages. Leaving its `with` block stops whatever is
    still running on other threads.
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
        """Waits until the condition is true. Raises if the run is cancelled first."""
        while not condition():
            self.check_cancelled()
            time.sleep(0.05)

    def patiently(self, act: Callable[[], T], seconds: float) -> T:
        """Calls `act` until it no longer raises BusyError, or until this many seconds are over."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return act()
            except BusyError as error:
                if time.monotonic() >= deadline:
                    raise
                reason = error.message.removesuffix(" Nothing was changed.")
                self.events.decision("wait", f"Waiting for up to {seconds:.0f} s. {reason}")
            self.check_cancelled()
            time.sleep(0.25)

    @contextlib.contextmanager
    def exclusively(self, path: Path) -> Iterator[None]:
        """Locks a file while the block runs, after waiting for any other run that has locked it."""
        with open(path, "ab") as lock:
            if has_locks(path):
                self.wait_until(lambda: try_lock(lock.fileno()))
                yield
            else:
                claim = path.with_suffix(".claim")
                self.wait_until(partial(try_claim, claim))
                with keeping(claim):
                    yield

    def new_folder(self) -> Path:
        """Makes an empty, private folder that is removed when the run ends."""
        folder = self._scratch(None) / unique_name()
        folder.mkdir()
        return folder

    def shared_folder(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Returns the scratch folder for a key. `fill` is called only on the key's first use."""
        self._fillers.setdefault(key, fill)
        return self._shared(key)

    def share_cache(self) -> None:
        """Takes a shared lock on the cache until the run ends, which keeps `clean` out.

        If `clean` is running, this waits for it.
        """
        if has_leftovers(self.cache):
            self._discard_leftovers_if_alone()
        if lock := self._open_cache_lock():
            self.wait_until(lambda: try_lock(lock.fileno(), shared=True))

    def own_cache(self) -> None:
        """Takes an exclusive lock on the cache until the run ends. Raises if it is in use."""
        lock = self._open_cache_lock()
        if lock and not try_lock(lock.fileno()):
            message = f"Another run is using the cache in {self.cache}."
            raise BusyError(message, "Wait for it to end, then run this again.")

    def _open_cache_lock(self) -> BinaryIO | None:
        """Opens the cache's lock file.

        Returns None if the cache cannot be written, in which case `clean` cannot change it either.
        """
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

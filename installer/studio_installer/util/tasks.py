"""Runs work on daemon threads, so that cancelling never waits for a stalled socket."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from studio_installer.model.errors import InterruptedRunError

T = TypeVar("T")
R = TypeVar("R")


class Cancel:
    """A flag that stops work, because the user cancelled or because the run failed or ended."""

    def __init__(self, by_user: threading.Event | None = None) -> None:
        self._by_user = by_user or threading.Event()
        self._stopped = False

    def stop_work(self) -> None:
        """Stops the run's own threads and children. The user's flag stays as it is."""
        self._stopped = True

    def resume_work(self) -> None:
        """Lets new work start, after all that was stopped has been undone."""
        self._stopped = False

    def is_set(self) -> bool:
        """Whether work should stop."""
        return self._stopped or self._by_user.is_set()


class Task(Generic[R]):
    """Work that starts at once, on a thread of its own."""

    def __init__(self, work: Callable[[], R]) -> None:
        self._value: R
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error

    def done(self) -> bool:
        """Whether the work has ended."""
        return not self._thread.is_alive()

    def wait(self, seconds: float, cancel: Cancel | None = None) -> bool:
        """Waits for at most `seconds`, and returns whether the work has ended."""
        deadline = time.monotonic() + seconds
        while not self.done() and time.monotonic() < deadline:
            self._thread.join(0.1)
            if cancel is not None and cancel.is_set():
                raise InterruptedRunError
        return self.done()

    def result(self, cancel: Cancel | None = None) -> R:
        """Waits for the work, and returns its value or raises its error."""
        self.wait(float("inf"), cancel)
        if self._error is not None:
            raise self._error
        return self._value


def in_parallel(
    work: Callable[[T], R], items: Iterable[T], cancel: Cancel | None, workers: int = 8
) -> list[R]:
    """Does the work for each item, and returns the results in order.

    The first failure is raised at once, and no further item starts.
    """
    pending = list(enumerate(items))[::-1]
    results: dict[int, R] = {}
    errors: list[BaseException] = []
    total = len(pending)
    finished = threading.Event()

    def worker() -> None:
        while not errors:
            try:
                index, item = pending.pop()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                errors.append(error)
            if errors or len(results) == total:
                finished.set()

    for _ in range(min(workers, total)):
        threading.Thread(target=worker, daemon=True).start()
    while total and not finished.wait(0.1):
        if cancel is not None and cancel.is_set():
            errors.append(InterruptedRunError())
            break
    if errors:
        raise errors[0]
    return [results[index] for index in range(total)]


class Once(Generic[T, R]):
    """Does the work once for each key, and remembers its result or its failure."""

    def __init__(self, work: Callable[[T], R]) -> None:
        self._work = work
        self._locks: dict[T, threading.Lock] = {}
        self._results: dict[T, R] = {}
        self._errors: dict[T, Exception] = {}

    def known(self, key: T) -> R | None:
        """Returns the result for a key, if its work has been done."""
        return self._results.get(key)

    def __call__(self, key: T) -> R:
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._errors:
                raise self._errors[key]
            if key not in self._results:
                try:
                    self._results[key] = self._work(key)
                except Exception as error:
                    self._errors[key] = error
                    raise
            return self._results[key]


def usable_cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""The `Reporter`, which stages use instead of printing.

It redacts secrets from each event, writes the log, and passes the event to one `Sink`.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from studio_installer.model.credentials import in_all_text, redact, redact_addresses
from studio_installer.model.errors import DiskError, InstallError
from studio_installer.model.installed import Problem
from studio_installer.model.results import (
    Caution,
    CommandResult,
    Notice,
    StageName,
    Summary,
    WarningId,
)
from studio_installer.model.torch import TorchBuild
from studio_installer.report import logs
from studio_installer.report.results import failure_fields, result_fields

Event = dict[str, Any]


class _Stage(NamedTuple):
    """A stage's title, and the part of a first install's progress that it covers."""

    title: str
    start: float
    end: float


_STAGES = {
    "bootstrap": _Stage("Fetching the installer's tools", 0.0, 0.04),
    "recover": _Stage("Undoing an interrupted run", 0.04, 0.05),
    "detect": _Stage("Looking at this machine", 0.05, 0.06),
    "inspect": _Stage("Checking the environment", 0.06, 0.08),
    "select": _Stage("Choosing torch", 0.08, 0.10),
    "resolve": _Stage("Resolving packages", 0.10, 0.15),
    "stage": _Stage("Fetching and unpacking", 0.15, 0.80),
    "publish": _Stage("Moving packages into place", 0.80, 0.82),
    "probe": _Stage("Probing torch", 0.82, 0.86),
    "verify": _Stage("Verifying that it trains", 0.86, 0.98),
    "commit": _Stage("Saving", 0.98, 0.99),
}
_HEARTBEAT_SECONDS = 1.0
# Programs act on these fields, so only their URLs are redacted. Otherwise a weak password that
# equals a package or folder name would corrupt them.
_FOR_PROGRAMS = ("venv", "activate", "log", "packages", "changed", "changes", "name", "id")


class Sink:
    """The base class of the output formats: terminal, JSON lines and wizard."""

    def event(self, event: Event) -> None:
        """Shows one event."""
        raise NotImplementedError

    def result(self, event: Event, outcome: CommandResult | InstallError) -> None:
        """Shows the final event. `outcome` is the object behind it, and is not redacted."""
        self.event(event)

    def detail(self, line: str) -> None:
        """Shows a line of the log in verbose mode."""


class Reporter:
    """Turns the stages' reports into events. It is thread-safe."""

    def __init__(self, sink: Sink, cache: Path, command: str) -> None:
        self._sink = sink
        self._command = command
        self._cache = cache
        self._log_path = logs.new_log_path(cache)
        self._log: TextIO | None = None
        self._unlogged: list[str] = []
        self._lock = threading.RLock()
        self._stage = ""
        self._overall = 0.0
        self._last_event = self._started = time.monotonic()
        self._reported: set[str] = set()
        self._finished = threading.Event()
        self._known = Summary()
        # If no thread can be started, the run itself will fail and report that.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._heartbeat, daemon=True).start()

    def stage(self, name: StageName) -> None:
        """Reports the start of a stage, unless it is already the current one."""
        title, start, _ = _STAGES[name]
        if name != self._stage:
            self._stage = name
            self.log(f"== {title}")
            self._emit("stage", start, name=name, message=title)

    def progress(self, name: str, done: int, total: int | None, unit: str = "bytes") -> None:
        """Reports the progress of a download, or of other work that is measured in `unit`."""
        self._emit("progress", name=name, done=done, total=total, unit=unit)

    def advance(self, fraction: float) -> None:
        """Records what fraction of the current stage is done. The next event includes it."""
        _, start, end = _STAGES[self._stage]
        with self._lock:
            self._overall = max(self._overall, start + (end - start) * min(fraction, 1.0))

    def decision(self, topic: str, message: str, **fields: object) -> None:
        """Reports a decision, unless the same one has been reported already."""
        if self._first_time(f"{topic}: {message}"):
            self._emit("decision", topic=topic, message=message, **fields)

    def warning(self, warning_id: WarningId, message: str) -> None:
        """Reports a warning, unless the same one has been reported already."""
        if self._first_time(f"warning: {message}"):
            self._emit("warning", id=warning_id, message=message)

    def notify(self, notices: Iterable[Notice]) -> None:
        """Sends each notice as a warning or a decision."""
        for notice in notices:
            if isinstance(notice, Caution):
                self.warning(notice.id, notice.message)
            elif notice.rule is None:
                self.decision(notice.topic, notice.message)
            else:
                self.decision(notice.topic, notice.message, rule=notice.rule)

    def note_build(self, build: TorchBuild | None) -> None:
        """Records the chosen torch build, so that the result of a failed run includes it too."""
        self._known = self._known._replace(build=build)

    def note_problems(self, problems: Iterable[Problem]) -> None:
        """Records the problems found, so that the result of a failed run includes them too."""
        self._known = self._known._replace(problems=tuple(problems))

    def log(self, text: str) -> None:
        """Adds a line to the log, and shows it under -v."""
        line = f"{time.monotonic() - self._started:7.2f} {redact(text.rstrip())}\n"
        with self._lock:
            self._sink.detail(line)
            self._write_to_log(line)

    def _write_to_log(self, line: str) -> None:
        if self._log is None:
            self._unlogged.append(line)
            return
        with contextlib.suppress(OSError, ValueError):
            self._log.write(line)
            self._log.flush()

    def open_log(self) -> None:
        """Opens the log file and prunes old logs. The run goes on if the log cannot be written."""
        with self._lock, contextlib.suppress(OSError, DiskError):
            if self._log is None:
                self._log = logs.open_log(self._log_path)
                self._log.writelines(self._unlogged)
                logs.prune_logs(self._cache)

    def finish(self, outcome: CommandResult | InstallError) -> Event:
        """Sends the result event, which is always the last event, and returns it."""
        if isinstance(outcome, InstallError):
            self.log(f"error (exit {outcome.exit}): {outcome.message}\n{outcome.fix}")
            fields, reached = failure_fields(outcome, self._known), 0.0
        else:
            fields, reached = result_fields(outcome), 1.0
        log = str(self._log_path) if self._log else None
        fields = {"ok": fields["exit"] == 0, "command": self._command, **fields, "log": log}
        with self._lock:
            event = self._event("result", reached, fields)
            self._deliver(partial(self._sink.result, event, outcome))
            self._finished.set()
            if self._log is not None:
                with contextlib.suppress(OSError):
                    self._log.close()
        return event

    def _first_time(self, text: str) -> bool:
        with self._lock:
            if text in self._reported:
                return False
            self._reported.add(text)
        self.log(text)
        return True

    def _emit(self, kind: str, reached: float = 0.0, /, **fields: Any) -> None:
        with self._lock:
            if not self._finished.is_set():
                self._deliver(partial(self._sink.event, self._event(kind, reached, fields)))

    def _event(self, kind: str, reached: float, fields: dict[str, Any]) -> Event:
        self._overall = max(self._overall, reached)
        self._last_event = time.monotonic()
        overall = round(self._overall, 4)
        shown = {
            name: in_all_text(redact_addresses if name in _FOR_PROGRAMS else redact, value)
            for name, value in fields.items()
        }
        return {"v": 1, "event": kind, **shown, "overall": overall}

    def _deliver(self, show: Callable[[], None]) -> None:
        try:
            show()
        except Exception as error:
            # A failing sink must not abort the run and leave the venv half changed.
            self.open_log()
            self._write_to_log(redact(f"an event was not delivered: {error!r}\n"))

    def _heartbeat(self) -> None:
        while not self._finished.wait(0.25):
            if time.monotonic() - self._last_event >= _HEARTBEAT_SECONDS:
                self.progress(self._stage or "start", int(self._overall * 100), 100, "percent")

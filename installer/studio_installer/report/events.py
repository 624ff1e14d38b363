"""The `Reporter`, which stages use instead of printing.

It redacts secrets from each event, writes the log, and passes the event to one `Sink`.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from studio_installer.model.actions import actions_for
from studio_installer.model.credentials import in_all_text, redact, redact_addresses
from studio_installer.model.errors import DiskError, InstallError
from studio_installer.model.installed import Problem
from studio_installer.model.request import RunOptions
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
from studio_installer.report.time_left import TimeLeft

Event = dict[str, Any]


_TITLES = {
    "bootstrap": "Fetching the installer's tools",
    "recover": "Undoing an interrupted run",
    "detect": "Looking at this machine",
    "inspect": "Checking the environment",
    "select": "Choosing torch",
    "resolve": "Resolving packages",
    "stage": "Fetching and unpacking",
    "publish": "Moving packages into place",
    "tools": "Installing native tools",
    "probe": "Probing torch",
    "verify": "Verifying that it trains",
    "commit": "Saving",
}
_VERIFYING_WITHOUT_TORCH = "Verifying the packages"
_HEARTBEAT_SECONDS = 1.0
_SECONDS_FOR_A_STEP = 20.0
# Programs act on these fields, so only their URLs are redacted. Otherwise a weak password that
# equals a package or folder name would corrupt them.
_FOR_PROGRAMS = (
    "venv",
    "activate",
    "log",
    "packages",
    "changed",
    "changes",
    "items",
    "name",
    "id",
    "url",
)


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

    def __init__(self, sink: Sink, cache: Path, options: RunOptions) -> None:
        self._sink = sink
        self._options = options
        self._venv: str | None = None
        self._cache = cache
        self._log_path = logs.new_log_path(cache)
        self._log: TextIO | None = None
        self._unlogged: list[str] = []
        self._lock = threading.RLock()
        self._stage = ""
        self._detail = ""
        self._last_event = self._started = time.monotonic()
        self._time_left = TimeLeft(self._started)
        self._reported: set[str] = set()
        self._finished = threading.Event()
        self._known = Summary()
        # If no thread can be started, the run itself will fail and report that.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._heartbeat, daemon=True).start()

    def stage(self, name: StageName) -> None:
        """Reports the start of a stage, unless it is already the current one."""
        is_without_torch = name == "verify" and self._known.build is None
        title = _VERIFYING_WITHOUT_TORCH if is_without_torch else _TITLES[name]
        with self._lock:
            if name != self._stage:
                self._begin(name, title)

    def step(self, name: str) -> None:
        """Reports the start of one of a studio's steps."""
        with self._lock:
            self._begin("step", name)
            self.expect("step", _SECONDS_FOR_A_STEP)

    def _begin(self, name: StageName, title: str) -> None:
        self._stage, self._detail = name, ""
        self._time_left.begin(name, time.monotonic())
        self.log(f"== {title}")
        self._emit("stage", name=name, message=title)

    def progress(self, name: str, done: int, total: int | None, unit: str = "bytes") -> None:
        """Reports the progress of a download, or of other work that is measured in `unit`."""
        with self._lock:
            fields: Event = {"detail": self._detail} if self._detail else {}
            transfers = self._time_left.transfers
            if unit == "bytes" and transfers.total:
                transfers.note(name, done)
                speed = int(transfers.speed(time.monotonic()))
                fields["downloads"] = {
                    "done": transfers.done,
                    "total": transfers.total,
                    "per_second": speed,
                }
            self._emit("progress", name=name, done=done, total=total, unit=unit, **fields)

    def working_on(self, detail: str) -> None:
        """Reports what the current stage is doing, such as `importing peft`."""
        with self._lock:
            self._detail = detail
            self._sign_of_life()

    def expect(self, stage: StageName, seconds: float) -> None:
        """Records how many seconds a stage still needs, not counting its downloads."""
        with self._lock:
            self._time_left.expect(stage, seconds, time.monotonic())

    def expect_downloads(self, size: int) -> None:
        """Records that this many bytes are about to be downloaded."""
        with self._lock:
            self._time_left.transfers.expect(size, time.monotonic())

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

    def relay(self, event: Event) -> None:
        """Passes on an event of another installer, which this run has started."""
        fields = {name: event[name] for name in event.keys() - {"v", "event", "overall"}}
        with self._lock:
            self._time_left.reach(event["overall"])
            self._emit(event["event"], **fields)

    def started(self, pid: int) -> None:
        """Reports that `run` has started its program."""
        self._stage, self._detail = "running", ""
        self._emit("started", pid=pid)

    def ready(self, url: str) -> None:
        """Reports that the program of `run` answers at its address."""
        self._emit("ready", url=url)

    def note_venv(self, root: Path) -> None:
        """Records the target venv, for the log and for the actions of an error."""
        self._venv = str(root)
        self.log(logs.venv_line(root))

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
            actions = actions_for(outcome, self._options, self._venv)
            fields = failure_fields(outcome, actions, self._known)
        else:
            fields = result_fields(outcome)
        log = str(self._log_path) if self._log else None
        fields = {"ok": fields["exit"] == 0, "command": self._options.command, **fields, "log": log}
        with self._lock:
            event = self._event("result", fields)
            if not isinstance(outcome, InstallError):
                event["overall"] = 1.0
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

    def _emit(self, kind: str, /, **fields: Any) -> None:
        with self._lock:
            if not self._finished.is_set():
                self._deliver(partial(self._sink.event, self._event(kind, fields)))

    def _event(self, kind: str, fields: dict[str, Any]) -> Event:
        self._last_event = time.monotonic()
        overall = round(self._time_left.fraction(self._last_event), 4)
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
                self._sign_of_life()

    def _sign_of_life(self) -> None:
        with self._lock:
            percent = int(100 * self._time_left.fraction(time.monotonic()))
            self.progress(self._stage or "start", percent, 100, "percent")

"""Stages report here, and never print. Everything is redacted, logged and passed to one sink."""

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import Any, TextIO

from studio_installer.model.credentials import in_all_text, redact
from studio_installer.model.errors import InstallError
from studio_installer.util.files import list_folder, unique_name

Event = dict[str, Any]

# Each stage's title, and its share of a first install, as the range that it covers.
STAGES = {
    "bootstrap": ("Fetching the installer's tools", 0.0, 0.04),
    "recover": ("Undoing an interrupted run", 0.04, 0.05),
    "detect": ("Looking at this machine", 0.05, 0.06),
    "inspect": ("Checking the environment", 0.06, 0.08),
    "select": ("Choosing torch", 0.08, 0.10),
    "resolve": ("Resolving packages", 0.10, 0.15),
    "stage": ("Fetching and unpacking", 0.15, 0.80),
    "publish": ("Moving packages into place", 0.80, 0.82),
    "probe": ("Probing torch", 0.82, 0.86),
    "verify": ("Verifying that it trains", 0.86, 0.98),
    "commit": ("Saving", 0.98, 0.99),
}
_HEARTBEAT_SECONDS = 1.0
_LOGS_KEPT = 40


class Sink:
    def event(self, event: Event) -> None:
        raise NotImplementedError

    def detail(self, line: str) -> None:
        """A line of the log, for -v."""


class Reporter:
    def __init__(self, sink: Sink, log_folder: Path, command: str) -> None:
        self._sink = sink
        self._command = command
        self._log_path = log_folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{unique_name()}.log"
        self._log: TextIO | None = None
        self._unlogged: list[str] = []
        self._lock = threading.RLock()
        self._stage = ""
        self._overall = 0.0
        self._last_event = self._started = time.monotonic()
        self._said: set[str] = set()
        self._finished = threading.Event()
        self.known: dict[str, Any] = {}
        """Fields of the result so far, so that a failure reports them too."""
        threading.Thread(target=self._heartbeat, daemon=True).start()

    def stage(self, name: str) -> None:
        title, start, _ = STAGES[name]
        if name != self._stage:
            self._stage = name
            self.log(f"== {title}")
            self._emit("stage", start, name=name, message=title)

    def progress(self, name: str, done: int, total: int | None, unit: str = "bytes") -> None:
        self._emit("progress", name=name, done=done, total=total, unit=unit)

    def advance(self, fraction: float) -> None:
        """How far the current stage is. The next event carries it."""
        _, start, end = STAGES[self._stage]
        with self._lock:
            self._overall = max(self._overall, start + (end - start) * min(fraction, 1.0))

    def decision(self, topic: str, message: str, **fields: Any) -> None:
        if self._first_time(f"{topic}: {message}"):
            self._emit("decision", topic=topic, message=message, **fields)

    def warning(self, message: str) -> None:
        if self._first_time(f"warning: {message}"):
            self._emit("warning", message=message)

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
        """A log that cannot be written never stops a run."""
        with self._lock, contextlib.suppress(OSError):
            if self._log is None:
                folder = self._log_path.parent
                folder.mkdir(parents=True, exist_ok=True)
                self._log = self._log_path.open("w", encoding="utf-8", errors="replace")
                self._log.writelines(self._unlogged)
                for name in list_folder(folder)[:-_LOGS_KEPT]:
                    os.unlink(folder / name)

    def finish(self, outcome: dict[str, Any] | InstallError) -> Event:
        error, fields = (outcome, {}) if isinstance(outcome, InstallError) else (None, outcome)
        result: Event = {"ok": True, "exit": 0, "command": self._command, "error": None}
        result.update(backend=None, variant=None, torch=None, serves=[], packages={})
        result.update(skipped=[], changed=[], problems=[], runtime={})
        result.update({**self.known, **fields})
        if error is not None:
            self.open_log()
            self.log(f"error (exit {error.exit}): {error.message}\n{error.fix}")
            failure = {"code": error.code, "message": error.message, "fix": error.fix}
            result.update(exit=error.exit, error=failure)
        result.update(ok=result["exit"] == 0, log=str(self._log_path) if self._log else None)
        with self._lock:
            event = self._emit("result", 1.0 if error is None else 0.0, **result)
            self._finished.set()
            if self._log is not None:
                with contextlib.suppress(OSError):
                    self._log.close()
        return event

    def _first_time(self, text: str) -> bool:
        with self._lock:
            if text in self._said:
                return False
            self._said.add(text)
        self.log(text)
        return True

    def _emit(self, kind: str, reached: float = 0.0, /, **fields: Any) -> Event:
        with self._lock:
            self._overall = max(self._overall, reached)
            event = {"v": 1, "event": kind, **in_all_text(redact, fields)}
            event["overall"] = round(self._overall, 4)
            self._last_event = time.monotonic()
            if not self._finished.is_set():
                try:
                    self._sink.event(event)
                except Exception as error:
                    # A listener that has gone away must not leave the venv half done.
                    self._write_to_log(redact(f"an event was not delivered: {error!r}\n"))
            return event

    def _heartbeat(self) -> None:
        while not self._finished.wait(0.25):
            if time.monotonic() - self._last_event >= _HEARTBEAT_SECONDS:
                self.progress(self._stage or "start", int(self._overall * 100), 100, "percent")

"""Prints events for people: progress and warnings on stderr, and the outcome on stdout."""

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from studio_installer.model.credentials import redact
from studio_installer.model.errors import InstallError
from studio_installer.model.request import RunOptions
from studio_installer.model.results import CommandResult, Launch, Listed, Printed
from studio_installer.model.wording import human_size
from studio_installer.report.events import Event, Sink
from studio_installer.report.streams import write
from studio_installer.report.summary import closing_text

if TYPE_CHECKING:
    from studio_installer.report.live import LiveProgress

_COLOURS = {"error": "1;31", "warning": "1;33", "fix": "1;32"}
_SLOW_STAGES = ("bootstrap", "recover", "resolve", "stage", "tools", "step", "probe", "verify")
_PLAIN_PROGRESS_SECONDS = 5.0
_PLAIN_BUILD_SECONDS = 25.0


class Terminal(Sink):
    """Shows a run to a person, with progress bars where the terminal can draw them."""

    def __init__(self, options: RunOptions, environ: Mapping[str, str]) -> None:
        self._options = options
        self._last_stage = ""
        capable = sys.stderr is not None and sys.stderr.isatty() and environ.get("TERM") != "dumb"
        self._animated = capable and options.progress == "auto" and not options.verbose
        # Older Windows consoles print escape codes as text.
        escapes = capable and (sys.platform != "win32" or "WT_SESSION" in environ)
        self._colour = not environ.get("NO_COLOR") and (escapes or bool(environ.get("FORCE_COLOR")))
        self._live: LiveProgress | None = None
        self._decisions: list[Event] = []
        self._last_line = time.monotonic()

    def detail(self, line: str) -> None:
        """Prints a line of the log under -v."""
        if self._options.verbose:
            write(sys.stderr, line)

    def event(self, event: Event) -> None:
        """Shows progress and warnings at once, and keeps decisions for the end."""
        kind = event["event"]
        if kind == "warning":
            if not self._options.verbose:
                self._note(self._labelled("warning", event["message"]))
        elif kind == "decision":
            self._decisions.append(event)
            if (
                event["topic"] in ("download", "build", "hold", "update", "wait")
                and not self._options.quiet
            ):
                self._note(event["message"])
        elif not self._options.quiet and not self._options.verbose:
            self._progress(event)

    def _progress(self, event: Event) -> None:
        slow = event["event"] == "stage" and event["name"] in _SLOW_STAGES
        if slow and self._animated and self._live is None and event["name"] != "bootstrap":
            from studio_installer.report.live import LiveProgress

            self._live = LiveProgress()
        if self._live is not None:
            self._live.show(event)
        elif slow:
            # `lock` resolves once for each kind of machine.
            if event["message"] != self._last_stage:
                self._note(f"{event['message']}...")
            self._last_stage = event["message"]
        elif event["name"].startswith("building "):
            if time.monotonic() - self._last_line > _PLAIN_BUILD_SECONDS:
                percent = f": {event['done']}%" if event["done"] else ""
                self._note(f"  still {event['name']}{percent}")
        elif time.monotonic() - self._last_line > _PLAIN_PROGRESS_SECONDS:
            self._note_progress(event)

    def _note_progress(self, event: Event) -> None:
        if downloads := event.get("downloads"):
            done, total, speed = (human_size(size) for size in downloads.values())
            self._note(f"  {done} of {total} at {speed}/s")
        elif event.get("unit") == "bytes":
            total = f" of {human_size(event['total'])}" if event["total"] else ""
            self._note(f"  {event['name']}: {human_size(event['done'])}{total}")
        elif detail := event.get("detail"):
            self._note(f"  {detail}")

    def result(self, event: Event, outcome: CommandResult | InstallError) -> None:
        """Prints the outcome, or the error with its fix."""
        if self._live is not None:
            self._live.stop()
            self._live = None
        if isinstance(outcome, InstallError):
            self._note(self._labelled("error", redact(outcome.message)))
            self._note(self._labelled("fix", redact(outcome.fix)))
            if event["log"]:
                self._note(f"log: {event['log']}")
        elif isinstance(outcome, Launch):
            # The standard output belongs to the program.
            if outcome.summary.has_news and not self._options.quiet:
                self._note(redact(closing_text(outcome, self._decisions)))
            if outcome.url and not self._options.quiet:
                self._note(f"Starting. The page will be at {outcome.url}")
        elif isinstance(outcome, Printed | Listed) or not (self._options.quiet and event["ok"]):
            write(sys.stdout, redact(closing_text(outcome, self._decisions)) + "\n")

    def _labelled(self, label: str, text: str) -> str:
        head = f"\x1b[{_COLOURS[label]}m{label}:\x1b[0m" if self._colour else f"{label}:"
        return f"{head} {text.replace(chr(27), '?')}"

    def _note(self, text: str) -> None:
        self._last_line = time.monotonic()
        if self._live is not None:
            self._live.print(text)
        else:
            write(sys.stderr, text + "\n")

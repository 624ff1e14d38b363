"""Prints events as the `[TAURI:TAG] text` lines of a desktop wizard, for `--progress tauri`."""

import sys
import time

from studio_installer.model.wording import human_size
from studio_installer.report.events import Event, Sink
from studio_installer.report.streams import write

_LARGE_DOWNLOAD = 50 * 1024 * 1024
_MAX_ERROR_BYTES = 1000


class Tauri(Sink):
    """Prints the lines that the wizard parses.

    Each STEP advances the wizard's counter, so only one is sent, or none under a setup script that
    sends its own. NEED_SUDO is never sent: together with exit code 2, it would make the wizard ask
    for elevation.
    """

    def __init__(self, *, steps: bool) -> None:
        self._step_pending = steps
        self._title = "Starting"
        self._downloads: set[str] = set()
        self._last_line = 0.0

    def event(self, event: Event) -> None:
        """Prints the lines, if any, that correspond to an event."""
        if self._step_pending:
            self._step_pending = False
            self._send("STEP", "Installing the training environment")
        kind, percent = event["event"], f"{event['overall']:.0%}"
        if kind == "stage":
            self._title = event["message"]
            self._send("PROGRESS", f"{self._title} ({percent})")
        elif kind == "progress":
            self._progress(event, percent)
        elif kind == "result":
            self._result(event)
        elif event.get("topic") != "rejected":
            self._line(f"{kind}: {event['message']}")

    def _progress(self, event: Event, percent: str) -> None:
        name, done, total = event["name"], event["done"], event["total"]
        text = f"{self._title} ({percent})"
        if event["unit"] == "bytes":
            text = f"Downloading {name}: {human_size(done)} ({percent})"
            if (total or 0) >= _LARGE_DOWNLOAD and done < total and name not in self._downloads:
                self._downloads.add(name)
                self._send("DL", f"{name} {total / 2**20:.0f}MiB")
            if done == total and name in self._downloads:
                self._downloads.remove(name)
                self._send("DL_DONE", name)
        if time.monotonic() - self._last_line > 0.5:
            self._send("PROGRESS", text)

    def _result(self, event: Event) -> None:
        if event["ok"]:
            self._send("PROGRESS", "Done (100%)")
            return
        error = event["error"] or {"message": "The environment has problems.", "fix": ""}
        if event["log"]:
            self._line(f"log: {event['log']}")
        # The wizard truncates long messages, and the fix is the part that must survive.
        fix = _clipped(error["fix"], _MAX_ERROR_BYTES // 2)
        message = _clipped(error["message"], _MAX_ERROR_BYTES - 20 - len(fix.encode()))
        self._send("ERROR", f"{message} {fix}")

    def _send(self, tag: str, text: str) -> None:
        self._line(f"[TAURI:{tag}] {text}")

    def _line(self, text: str) -> None:
        """Prints exactly one line, so that a user's text can never start a tag."""
        self._last_line = time.monotonic()
        write(sys.stdout, " ".join(text.split()) + "\n", "utf-8")


def _clipped(text: str, size: int) -> str:
    return text.encode("utf-8", "replace")[:size].decode("utf-8", "ignore")

"""Prints events for programs, for `--json`."""

import json
import sys

from studio_installer.report.events import Event, Sink
from studio_installer.report.streams import write


class JsonLines(Sink):
    """Prints each event as a line of JSON, and the log on stderr under -v."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose

    def event(self, event: Event) -> None:
        """Prints one line."""
        write(sys.stdout, json.dumps(event) + "\n", "ascii")

    def detail(self, line: str) -> None:
        """Prints a line of the log under -v."""
        if self._verbose:
            write(sys.stderr, line)

"""Reads values that people type, as an option or in a project's file."""

import os
import re
import shlex

from studio_installer.model.errors import InputError


def read_command_line(text: str, where: str = "--verify") -> str:
    """Returns a command line as a POSIX shell would quote it."""
    try:
        # On Windows a backslash is part of a path.
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f"{where} {text!r}: {error}.", "Check its quotes.") from error
    if not words:
        raise InputError(f"{where} is empty.", "Try --verify 'python -c \"import studio\"'.")
    return shlex.join(words)


def read_moment(text: str, where: str = "--exclude-newer") -> str:
    """Reads a date, a timestamp or a span. A span ends at midnight, so that it holds all day."""
    from datetime import date, datetime, time, timedelta, timezone

    span = re.fullmatch(r"(?i)P?(\d{1,4}) ?(d|days?|w|weeks?)", text)
    try:
        if span:
            days = int(span[1]) * (7 if span[2].lower().startswith("w") else 1)
            moment = datetime.combine(date.today() - timedelta(days), time())
        elif len(text) == len("2026-01-31"):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(1), time())
        else:
            moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError) as error:
        fix = "Write it like 2026-01-31, 2026-01-31T12:00:00Z or '7 days'."
        raise InputError(f"{where} '{text}' is no date.", fix) from error

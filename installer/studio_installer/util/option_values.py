"""Reads values that people type, as an option or in a project's file."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from studio_installer.model.errors import InputError
from studio_installer.model.secrets import (
    PLACEHOLDER,
    could_be_secret,
    note_typed,
    sounds_secret,
    value_of,
)


def read_command_line(text: str, where: str = "--verify") -> str:
    """Returns a command line as a POSIX shell would quote it, with a name for each secret."""
    try:
        # On Windows a backslash is part of a path.
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f"{where} {text!r}: {error}.", "Check its quotes.") from error
    if not words:
        raise InputError(f"{where} is empty.", "Try --verify 'python -c \"import studio\"'.")
    return shlex.join(_with_secrets_changed(words, _placeholder_for))


def with_secrets_filled_in(line: str, environ: Mapping[str, str]) -> str:
    """Returns a command line from `read_command_line` as it is to be run."""

    def filled_in(option: str, value: str) -> str:
        placeholder = PLACEHOLDER.fullmatch(value)
        if placeholder is None:
            return value
        if secret := value_of(placeholder[1], environ):
            return secret
        raise InputError(
            f"The check `{line}` needs a secret for {option}, and secrets are never saved.",
            f"Set the variable {placeholder[1]}, or give --verify again.",
        )

    return shlex.join(_with_secrets_changed(shlex.split(line), filled_in))


def _with_secrets_changed(words: list[str], change: Callable[[str, str], str]) -> Iterator[str]:
    """Yields the words of a command, with the arguments of secret-sounding options changed."""
    for before, word in pairwise(["", *words]):
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"--[\w-]+|[A-Z0-9_]+", name) and sounds_secret(name):
            yield f"{name}={change(name, value)}"
        elif re.fullmatch(r"--[\w-]+", before) and sounds_secret(before) and word[:1] != "-":
            yield change(before, word)
        else:
            yield word


def _placeholder_for(option: str, value: str) -> str:
    """Names a typed secret after the variable that holds it, or else after its option."""
    if PLACEHOLDER.fullmatch(value) or not could_be_secret(value) or os.path.exists(value):
        return value
    holders = (name for name in os.environ if os.environ[name] == value and name.isupper())
    name = next(holders, "VERIFY_" + option.lstrip("-").replace("-", "_").upper())
    note_typed(name, value)
    return f"${{{name}}}"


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

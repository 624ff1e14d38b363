"""Reads values that people type, as an option or in a project's file."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta, timezone
from itertools import pairwise

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.secrets import (
    PLACEHOLDER,
    could_be_secret,
    is_secret_argument,
    note_typed,
    sounds_secret,
    value_of,
)
from studio_installer.model.sources import STRATEGIES

_SECONDS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


def split_command(text: str, where: str) -> list[str]:
    """Splits a command line into words as a shell would, but expands nothing."""
    try:
        # On Windows a backslash is part of a path.
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f"{where} {text!r}: {error}.", "Check its quotes.") from error
    if not words:
        raise InputError(f"{where} is empty.", "Write a command, such as: python main.py")
    if "\0" in text:
        raise InputError(f"{where} has a NUL character.", "Take that out.")
    return words


def read_command_line(text: str, where: str = "--verify") -> str:
    """Returns a command line with POSIX shell quoting, and each secret replaced by `${NAME}`."""
    words = split_command(text, where)
    return shlex.join(map(_without_known_secrets, _with_secrets_changed(words, _placeholder_for)))


def with_secrets_filled_in(line: str, environ: Mapping[str, str]) -> str:
    """Puts the secrets back into a command line from `read_command_line`, so that it can run."""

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

    def filled_in_anywhere(match: re.Match[str]) -> str:
        return filled_in("an argument", match[0]) if sounds_secret(match[1]) else match[0]

    words = _with_secrets_changed(shlex.split(line), filled_in)
    return shlex.join(PLACEHOLDER.sub(filled_in_anywhere, word) for word in words)


def _without_known_secrets(word: str) -> str:
    """Replaces the value of each secret-sounding variable with `${NAME}`.

    This catches a secret that the shell has expanded already, as in `-t $TOKEN`.
    """
    for name, value in os.environ.items():
        if value in word and could_be_secret(value) and sounds_secret(name) and name.isupper():
            word = word.replace(value, f"${{{name}}}")
    return word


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
    """Remembers a typed secret and returns its placeholder. Other values are returned unchanged.

    The placeholder is named after the variable that has this value, or else after the option.
    """
    if (
        PLACEHOLDER.fullmatch(value)
        or not is_secret_argument(option, value)
        or os.path.exists(value)
    ):
        return value
    variables = [name for name in os.environ if os.environ[name] == value and name.isupper()]
    name = variables[0] if variables else "VERIFY_" + option.lstrip("-").replace("-", "_").upper()
    note_typed(name, value)
    return f"${{{name}}}"


def read_strategy(text: str, where: str = "--index-strategy") -> str:
    """Returns the name of an index strategy, or raises."""
    if text not in STRATEGIES:
        raise InputError(f"{where} '{text}' is not known.", did_you_mean(text, STRATEGIES))
    return text


def read_span(text: str) -> int | None:
    """Returns the seconds in a duration like `24 hours`, `1w 2d` or `PT24H`, or else None."""
    text = text.strip().lower()
    if iso := re.fullmatch(r"p((?:\d+[wd])*)(?:t((?:\d+[hms])+))?", text):
        text = iso[1] + (iso[2] or "")
    term = r"(\d{1,6}) ?(w|wks?|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)"
    if not re.fullmatch(rf"({term},? ?){{1,5}}", text):
        return 0 if text == "0" else None
    return sum(int(number) * _SECONDS[unit[0]] for number, unit in re.findall(term, text))


def read_cutoff(text: str, where: str) -> str:
    """Validates an upload cutoff, and returns it in a form that does not change over time.

    A duration stays as it was written. A date becomes a timestamp.
    """
    moment = read_moment(text, where)
    return moment if read_span(text) is None else text


def read_moment(text: str, where: str = "--exclude-newer") -> str:
    """Converts a date, a timestamp or a duration before now to a timestamp in UTC.

    A date includes all of that day. A duration in days or weeks is rounded back to local midnight,
    so that the result stays the same all day.
    """
    seconds = read_span(text)
    try:
        if seconds is not None and not re.search(r"(?i)\d ?[hms]|^0$", text):
            moment = datetime.combine(date.today() - timedelta(seconds=seconds), time())
        elif seconds is not None:
            moment = datetime.now() - timedelta(seconds=seconds)
        elif len(text) == len("2026-01-31"):
            moment = datetime.combine(date.fromisoformat(text) + timedelta(1), time())
        else:
            moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError) as error:
        fix = "Write it like 2026-01-31, 2026-01-31T12:00:00Z or '7 days'."
        raise InputError(f"{where} '{text}' is not a date.", fix) from error

"""Checks and converts an option's value, from the command line or from a studio's table."""

import os
from collections.abc import Callable
from pathlib import Path

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.flags import ValueKind
from studio_installer.util.files import absolute
from studio_installer.util.option_values import (
    read_command_line,
    read_moment,
    read_span,
    read_strategy,
)

PROGRESS_MODES = ("auto", "plain", "tauri")


def convert(kind: ValueKind, text: str, folder: str | Path = "") -> object:
    """Returns a value as its field stores it. A relative path starts from `folder`."""
    if kind not in ("path", "path-or-name", "path-or-none"):
        return _CONVERTERS[kind](text)
    is_name = kind == "path-or-name" and not os.path.dirname(text)
    is_off = kind == "path-or-none" and text == "none"
    return text if is_name or is_off else absolute(text, folder)


def _requirement(text: str) -> str:
    """Makes a path in a requirement absolute, so that a rerun from another folder finds it."""
    line = text.strip()
    prefix = "-e " if line.startswith("-e ") else ""
    path = line.removeprefix(prefix).strip()
    if path.endswith((".txt", ".in")) and os.path.isfile(path):
        fix = f"Use `add -r {path}` to add its lines, or -r {path} to install only those."
        raise InputError(f"{path} is a file of requirements, and not a requirement.", fix)
    is_bare_folder = prefix and not set(path) & set(":@/\\'\"")
    exists_as_path = is_bare_folder or (("." in path or "/" in path) and os.path.exists(path))
    if path.startswith((".", "~")) or exists_as_path:
        return prefix + absolute(path)
    return line


def _editable(text: str) -> str:
    return _requirement(f"-e {text.strip()}")


def _moment_or_none(text: str) -> str | None:
    return None if text == "none" else read_moment(text)


def _cooldown(text: str) -> str:
    if read_span(text) is None:
        raise InputError(
            f"--cooldown '{text}' is no duration.", "Write it like '24 hours', '3 days' or 0."
        )
    return text.strip()


def _seconds(text: str) -> float:
    if not text.isdecimal() or float(text) < 1:
        raise InputError("--probe-timeout is not a number of seconds.", "Try 300.")
    return float(text)


def _wait(text: str) -> float:
    if not (text.isdecimal() and len(text) < 10):
        raise InputError("--wait is not a number of seconds.", "Try 600.")
    return float(text)


def _progress_mode(text: str) -> str:
    if text not in PROGRESS_MODES:
        raise InputError(f"Unknown --progress mode '{text}'.", did_you_mean(text, PROGRESS_MODES))
    return text


_CONVERTERS: dict[ValueKind, Callable[[str], object]] = {
    "text": str,
    "name": str.strip,
    "lower-case": str.lower,
    "requirement": _requirement,
    "editable": _editable,
    "command-line": read_command_line,
    "date-or-none": _moment_or_none,
    "duration": _cooldown,
    "seconds": _seconds,
    "wait": _wait,
    "index-strategy": read_strategy,
    "progress-mode": _progress_mode,
}

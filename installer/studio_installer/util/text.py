"""Reads the files that users write, however their editor or shell saved them."""

import json
import os
import re
from pathlib import Path

from studio_installer.model.errors import InputError, MissingFileError
from studio_installer.util.files import read_or_empty

MAX_BYTES = 8 * 1024 * 1024


def peek_at(path: Path) -> bytes:
    """Returns the bytes of a user's file, or none if `read_text` would refuse its size."""
    is_in_limit = os.path.isfile(path) and path.stat().st_size <= MAX_BYTES
    return read_or_empty(path) if is_in_limit else b""


def read_text(path: str | Path) -> str:
    """Returns a file's text. Bytes of a legacy code page become U+FFFD, harmless in a comment."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        kind = MissingFileError if isinstance(error, FileNotFoundError) else InputError
        raise kind(f"Cannot read {path}: {cause}.", "Check the path.") from error
    if len(data) > MAX_BYTES:
        message = f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB."
        raise InputError(message, "Check that this is the right file.")
    text = data.decode(json.detect_encoding(data), "replace")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}, line {line}: this is not text, or it mixes two encodings.",
            "Save it again as UTF-8. (PowerShell's >> appends UTF-16 to any file.)",
        )
    # Windows doubles the carriage return when a program writes "\r\n" in text mode.
    return re.sub(r"\r\r\n|\r\n?", "\n", text)

"""Reads the TOML files that people write."""

from pathlib import Path
from typing import Any

import tomli

from studio_installer.model.errors import InputError
from studio_installer.util.pasted import is_plain, pasting_mistake, plain
from studio_installer.util.text import read_text

# Their values are a path or the user's own text, in which an unusual space may be intended.
_VERBATIM_KEYS = ("script", "env", "path", "venv")
MAX_NESTING = 32


def read_toml(path: Path) -> dict[str, Any]:
    """Parses a TOML file. Raises InputError with the line and the likely mistake."""
    text = read_text(path)
    try:
        if is_plain(text):
            return tomli.loads(text)
        return dict(_plain_values(_parse_pasted(text)))
    except ValueError as error:
        if isinstance(error, tomli.TOMLDecodeError):
            mistake = pasting_mistake(error.doc, error.pos)
            if mistake:
                cause, fix = mistake
                raise InputError(f"{path}, line {error.lineno}: {cause}.", fix) from error
        raise InputError(f"{path}: {error}.", "Correct the TOML there.") from error
    except RecursionError as error:
        message = f"{path}: nested deeper than the limit of {MAX_NESTING}."
        raise InputError(message, "Flatten it.") from error


def _parse_pasted(text: str) -> dict[str, Any]:
    """Parses text that has unusual spaces. They stay in its strings if it is already valid TOML."""
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError:
        return tomli.loads(plain(text))


def _plain_values(value: Any) -> Any:
    """Cleans pasted names, versions and requirements in parsed TOML."""
    if isinstance(value, dict):
        return {
            plain(key): item if key in _VERBATIM_KEYS else _plain_values(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_plain_values(item) for item in value]
    return plain(value) if isinstance(value, str) else value

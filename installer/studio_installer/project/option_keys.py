"""Reads the keys of `[tool.studio-installer]` that stand for remembered options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError
from studio_installer.model.flags import flags_of
from studio_installer.model.request import Request
from studio_installer.util import schema
from studio_installer.util.option_kinds import convert
from studio_installer.util.option_values import read_span

FLAGS = flags_of(Request)
_WITH_OWN_KEYS = ("requirements", "extras", "dependency_groups", "rules", "lock", "verify", "tools")
_ONLY_FOR_USERS = ("project", "add", "profile")
OPTION_KEYS = {
    flag.long.removeprefix("--"): name
    for name, flag in FLAGS.items()
    if name not in _WITH_OWN_KEYS + _ONLY_FOR_USERS
}
"""Maps each key, which is an option's long flag, to its field in `Request`."""
# The table's own lists have plural names, so people write `constraints` too.
OPTION_KEYS |= {
    f"{key}s": name for key, name in OPTION_KEYS.items() if name == f"{key}s".replace("-", "_")
}


def read_option_keys(table: Mapping[str, Any], folder: Path, where: str) -> dict[str, Any]:
    """Returns the values of the table's options, by their fields in `Request`."""
    options = {}
    for key in sorted(table.keys() & OPTION_KEYS.keys()):
        name = OPTION_KEYS[key]
        if name in options:
            raise InputError(f"{where}: {key} is given under two names.", "Keep one of them.")
        options[name] = _value(name, table[key], folder, f"{where}: {key}")
    return options


def _value(name: str, written: object, folder: Path, where: str) -> object:
    default = Request._field_defaults[name]
    if isinstance(default, bool):
        return schema.load(bool, written, where)
    if isinstance(default, tuple):
        texts = schema.load(tuple[str, ...], as_list(written), where)
        return tuple(_converted(name, text, folder, where) for text in texts)
    is_off = name == "cooldown" and written == 0
    return _converted(name, "0" if is_off else schema.load(str, written, where), folder, where)


def _converted(name: str, text: str, folder: Path, where: str) -> object:
    if not text.strip():
        raise InputError(f"{where} is empty.", "Give it a value, or leave it out.")
    if name == "exclude_newer" and read_span(text) is not None:
        message = f"{where} is a duration, which would move every package as the days pass."
        raise InputError(message, "Write a date, or use `cooldown`.")
    kind = FLAGS[name].kind
    try:
        return convert(kind, text.replace("\\", "/") if kind.startswith("path") else text, folder)
    except InputError as error:
        raise InputError(f"{where}: {error.message}", error.fix) from error

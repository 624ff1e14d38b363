"""Keeps credentials out of everything that is shown or saved."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")

# The second form is a password with a slash or a space in it, told from a port by what follows.
_USERINFO = re.compile(
    r"(?<=://)(?!git@)(?:[^/\s]*@|[^/\s:@\[]+:(?!\d+(?:\W|$)|[\s/])[^@\n]{1,200}@(?:[^/\s@]*@)*)"
)
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w.-]*(?:token|key|sig|secret|pass|auth|credential)[\w.-]*)=[^&#\s'\"]*"
)


def redact(text: str) -> str:
    """For people: shows that there were credentials."""
    if "://" not in text:
        return text
    return _SECRET_PARAMETER.sub(r"\1=****", _USERINFO.sub("****@", text))


def escape_userinfo(text: str) -> str:
    """People paste tokens into URLs as they are."""
    return _USERINFO.sub(
        lambda match: re.sub(r"[/ ?#\[\]]", lambda c: f"%{ord(c[0]):02X}", match[0]), text
    )


def without_userinfo(text: str) -> str:
    return _USERINFO.sub("", text)


def without_credentials(text: str) -> str:
    """For files: URLs stay usable once credentials are supplied again."""
    if "://" not in text:
        return text
    return _SECRET_PARAMETER.sub(r"\1=", without_userinfo(text))


def in_all_text(change: Callable[[str], str], value: T) -> T:
    """Applies a change to every string in nested dictionaries, lists and tuples."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, dict):
        changed = {change(key): in_all_text(change, item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        items = [in_all_text(change, item) for item in value]
        is_record = hasattr(value, "_fields")
        changed = type(value)(*items) if is_record else type(value)(items)
    return cast(T, changed)

"""Keeps credentials out of everything that is shown or saved."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")

_USERINFO = re.compile(
    r"""(?<=://)
    (?! git@ | (?<=ssh://) [^/\s:@]+ @ )  # the account of an ssh login is no secret
    (?: [^/\s]* @
      # A password with a slash or a space in it, told from a port by what follows the colon.
      | [^/\s:@\[]+ : (?! \d+ (?:\W|$) | [\s/] ) [^@\n]{1,200} @ (?: [^/\s@]* @ )*
    )""",
    re.VERBOSE,
)
_PARAMETER = re.compile(r"([?&][\w.-]+)=[^&#\s'\"]*")
_SECRET_NAME = re.compile("(?i)token|key|sig|secret|pass|auth|credential")


def redact(text: str) -> str:
    """Replaces credentials by stars, for people to read."""
    if "://" not in text:
        return text
    return _with_secret_parameters_as("****", _USERINFO.sub("****@", text))


def escape_userinfo(text: str) -> str:
    """Percent-encodes the credentials in URLs, which people paste as they are."""
    return _USERINFO.sub(
        lambda match: re.sub(r"[/ ?#\[\]]", lambda c: f"%{ord(c[0]):02X}", match[0]), text
    )


def without_userinfo(text: str) -> str:
    """Removes `user:password@` from URLs."""
    return _USERINFO.sub("", text)


def without_credentials(text: str) -> str:
    """Removes credentials for saving, so that a URL works once they are given again."""
    if "://" not in text:
        return text
    return _with_secret_parameters_as("", without_userinfo(text))


def _with_secret_parameters_as(value: str, text: str) -> str:
    def replaced(parameter: re.Match[str]) -> str:
        name = parameter[1]
        if _SECRET_NAME.search(name):
            return f"{name}={value}"
        # Its value may be another address, with parameters of its own.
        _, mark, inner = parameter[0][1:].partition("?")
        return f"{name}={value}" if mark and _SECRET_NAME.search(inner) else parameter[0]

    return _PARAMETER.sub(replaced, text)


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

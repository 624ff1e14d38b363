"""Keeps credentials out of everything that is shown or saved."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from studio_installer.model.secrets import (
    HIDDEN,
    PLACEHOLDER,
    could_be_secret,
    masked,
    sounds_secret,
    with_placeholders,
)

T = TypeVar("T")

_USERINFO = re.compile(
    r"""(?<=://)
    (?! git@ | (?<=ssh://) [^/\s:@]+ @ )  # the account of an ssh login is no secret
    (?: [^/\s]* @
      # A password with a slash or a space in it, which must not be mistaken for a port.
      | [^/\s:@\[]+ : (?! \d+ (?:\W|$) | [\s/] ) [^@\n]{1,200} @ (?: [^/\s@]* @ )*
    )""",
    re.VERBOSE,
)
_PARAMETER = re.compile(r"([?&][\w.-]+)=[^&#\s'\"]*")
_SECRET_NAME = re.compile("(?i)token|key|sig|secret|pass|auth|credential")
_WITH_USERINFO = re.compile(r"(https?://)\*{4}@([^\s'\"<>]+)")
# The tokens of Hugging Face, GitHub, GitLab, the package index, OpenAI and AWS, and HTTP's header.
_TOKEN_SHAPES = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|pypi-[\w-]{50,}|sk-[\w-]{32,}|AKIA[A-Z0-9]{16}\b|(?<=Bearer )[\w.~+/=-]{16,})"
)
# An option with its argument, or a variable with its value.
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?P<name>--[\w-]{1,60}(?=[ =])|[A-Z][A-Z0-9_]{1,60}(?==))[ =]["']?"""
    r"""(?P<value>[^\s"'$*-][^\s"']*)"""
)


def redact(text: str) -> str:
    """Hides every secret in text that will be shown or logged."""
    text = _TOKEN_SHAPES.sub(HIDDEN, masked(redact_addresses(text)))
    return _NAMED_VALUE.sub(_hidden_if_secret, text)


def redact_addresses(text: str) -> str:
    """Hides the secrets in URLs, and leaves all other text alone."""
    if "://" not in text:
        return text
    # The password is hidden first, because a variable's URL is remembered without it.
    text = _WITH_USERINFO.sub(_with_hidden_userinfo, _USERINFO.sub(f"{HIDDEN}@", text))
    return _with_secret_parameters_as(HIDDEN, with_placeholders(text))


def _with_hidden_userinfo(url: re.Match[str]) -> str:
    replaced = with_placeholders(url[1] + url[2])
    return replaced if replaced.startswith("${") else url[0]


def _hidden_if_secret(match: re.Match[str]) -> str:
    is_secret = sounds_secret(match["name"]) and could_be_secret(match["value"])
    return match[0].removesuffix(match["value"]) + HIDDEN if is_secret else match[0]


def escape_userinfo(text: str) -> str:
    """Percent-encodes the credentials in URLs, because people paste them unescaped."""

    def escaped(userinfo: re.Match[str]) -> str:
        return re.sub(r"[/ ?#\[\]]", lambda character: f"%{ord(character[0]):02X}", userinfo[0])

    return _USERINFO.sub(escaped, text)


def without_userinfo(text: str) -> str:
    """Removes `user:password@` from URLs."""
    return _USERINFO.sub("", text)


def without_credentials(text: str) -> str:
    """Removes credentials from URLs before they are saved.

    A saved URL works again once the user supplies its credentials.
    """
    if "://" not in text:
        return text
    return _with_secret_parameters_as("", with_placeholders(without_userinfo(text)))


def _with_secret_parameters_as(value: str, text: str) -> str:
    def replaced(parameter: re.Match[str]) -> str:
        name = parameter[1]
        if PLACEHOLDER.fullmatch(parameter[0].partition("=")[2]):
            return parameter[0]
        if _SECRET_NAME.search(name):
            return f"{name}={value}"
        # Its value may be another URL, with parameters of its own.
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

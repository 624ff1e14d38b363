"""What word processors, web pages and joined files leave in text: odd spaces and stray marks."""

import re

ODD_SPACES = "\xa0\u202f\u3000"
_STRAY_MARKS = "\ufeff\u200b\x1a"
_PLAIN = str.maketrans(ODD_SPACES, " " * len(ODD_SPACES), _STRAY_MARKS)
_TOML_STRING_OR_COMMENT = re.compile(
    r"""(
        "{3} (?: \\. | [^\\] )*? (?: "{3,5} | \\?\Z )
      | '{3} .*? (?: '{3,5} | \Z )
      | " (?: \\. | [^"\n] )* "?
      | ' [^'\n]* '?
      | \# [^\n]*
    )""",
    re.DOTALL | re.VERBOSE,
)


def is_plain(text: str) -> bool:
    """Whether the text has no odd space and no stray mark."""
    return not any(character in text for character in ODD_SPACES + _STRAY_MARKS)


def plain(text: str) -> str:
    """Makes odd spaces ordinary, and drops stray marks."""
    return text if is_plain(text) else text.translate(_PLAIN)


def plain_between_strings(toml: str) -> str:
    """Does as `plain` to a TOML document, but leaves the contents of its strings as they are."""
    parts = _TOML_STRING_OR_COMMENT.split(toml)
    return "".join(part if part.startswith(("'", '"')) else plain(part) for part in parts)

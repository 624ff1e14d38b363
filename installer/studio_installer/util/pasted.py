"""Cleans text that was pasted from a word processor or a web page, or joined from several files.

Such text can have unusual spaces, such as the no-break space, and invisible marks, such as a BOM.
"""

import re

ODD_SPACES = "\xa0\u202f\u3000"
_STRAY_MARKS = "\ufeff\u200b\x1a"
_PLAIN = str.maketrans(ODD_SPACES, " " * len(ODD_SPACES), _STRAY_MARKS)


def is_plain(text: str) -> bool:
    """Whether the text has no unusual space and no invisible mark."""
    return not any(character in text for character in ODD_SPACES + _STRAY_MARKS)


def plain(text: str) -> str:
    """Replaces unusual spaces with ordinary ones, and removes invisible marks."""
    return text if is_plain(text) else text.translate(_PLAIN)


def pasting_mistake(text: str, position: int) -> tuple[str, str] | None:
    """Returns the cause and the fix of a JSON or TOML syntax error, if it is a common mistake."""
    before, rest = text[:position].rstrip(), text[position:].lstrip()
    if not text.strip():
        return "the file is empty", "Save its content again."
    if re.search(r"(?m)^[ \t]*(```|~~~)", text):
        return "it has a Markdown fence (```)", "Remove the lines that start with one."
    if rest.startswith(("//", "/*", "#")):
        return "this kind of comment is not allowed here", "Remove the comment."
    ends_after_comma = before.endswith(",") and rest[:1] in ("}", "]", "")
    if ends_after_comma or re.match(r",\s*([}\]]|$|#)|,[ \t]*\n", rest):
        return "it has a trailing comma", "Remove that comma."
    if rest.startswith(("\u201c", "\u201d", "\u2018", "\u2019")):
        return "it has curly quotes", 'Replace them by straight ones (").'
    return None

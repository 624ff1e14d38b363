"""Turns values into the words that people read, and people's words into values."""

import re
from collections.abc import Mapping


def human_size(size: float) -> str:
    """Returns a number of bytes in kB, MB or GB, unless it is too small for those."""
    if 0 < size < 1e3:
        return f"{size:.0f} bytes"
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def is_true(text: str) -> bool:
    """Whether a variable or a setting says yes."""
    return text.strip().lower() in ("1", "true", "yes", "on")


def filled_in(template: str, values: Mapping[str, str | None]) -> str:
    """Replaces each `{name}` that has a value, and leaves any other braces as they are."""
    return re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], name[0]) or "", template)

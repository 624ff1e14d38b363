"""Formats sizes, fills in templates, and parses yes-or-no settings."""

import re
from collections.abc import Mapping


def human_size(size: float) -> str:
    """Formats a number of bytes for people, such as `512 bytes`, `38 MB` or `2.5 GB`."""
    if 0 < size < 1e3:
        return f"{size:.0f} bytes"
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def is_true(text: str) -> bool:
    """Whether the value of a variable or a setting means yes."""
    return text.strip().lower() in ("1", "true", "yes", "on")


def filled_in(template: str, values: Mapping[str, str | None]) -> str:
    """Replaces each `{name}` that has a value, and leaves any other braces as they are."""
    return re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], name[0]) or "", template)

"""Package names. This is loaded before the bootstrap, and so cannot use `packaging`."""

import re


def normalize(name: str) -> str:
    """Normalizes a package name as PEP 503 does: `Foo_Bar` becomes `foo-bar`."""
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement_name(line: str) -> str:
    """Returns the normalized name at the start of a valid requirement."""
    match = re.match(r"[A-Za-z0-9][A-Za-z0-9._-]*", line)
    return normalize(match[0]) if match else ""


def is_usable_variable(name: str, value: str) -> bool:
    """Whether every system can set an environment variable of this name to this value."""
    return name.isascii() and name.isidentifier() and "\0" not in value

"""Package names and versions, where importing `packaging` would cost more than the work."""

import re

Numbers = tuple[int, ...]


def normalize(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def numbers(version: str) -> Numbers:
    """The release alone, without trailing zeros: `2.8.0a0+git1` is (2, 8)."""
    match = re.match(r"\d{1,18}(?:\.\d{1,18})*", version)
    parts = [int(part) for part in match[0].split(".")] if match else []
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)


def label(version: str) -> str:
    return version.partition("+")[2]


def public(version: str) -> str:
    return version.partition("+")[0]


def requirement_name(line: str) -> str:
    match = re.match(r"[A-Za-z0-9][A-Za-z0-9._-]*", line)
    return normalize(match[0]) if match else ""

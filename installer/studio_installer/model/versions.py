"""Version ranges over releases alone, so that `2.8.0a0+git1` counts as 2.8."""

import operator
import re
from functools import lru_cache

ReleaseNumbers = tuple[int, ...]

_CLAUSE = re.compile(
    r"\s*(===?|!=|~=|<=?|>=?)\s*v?(\d{1,18}(?:\.\d{1,18})*)(?!\d)(\.\*|[\w.+-]*)\s*"
)
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def is_range(text: str) -> bool:
    return not text or all(_CLAUSE.fullmatch(clause) for clause in text.split(","))


def release_in(version: str, allowed: str) -> bool:
    return not allowed or _release_in(version, allowed)


@lru_cache(maxsize=4096)
def _release_in(version: str, allowed: str) -> bool:
    release = release_numbers(version)
    return all(_holds(release, clause) for clause in allowed.split(",") if clause.strip())


def _holds(release: ReleaseNumbers, clause: str) -> bool:
    match = _CLAUSE.fullmatch(clause)
    if match is None:
        return False
    sign, bound, suffix = match.groups()
    if sign in _COMPARE:
        return bool(_COMPARE[sign](release, release_numbers(bound)))
    parts = tuple(map(int, bound.split(".")))
    padded = release + (0,) * len(parts)
    if sign == "~=":
        return release >= release_numbers(bound) and padded[: len(parts) - 1] == parts[:-1]
    equal = padded[: len(parts)] == parts if suffix == ".*" else release == release_numbers(bound)
    return equal != (sign == "!=")


def mentioned(allowed: str) -> list[str]:
    """The versions that a range names and admits."""
    return [match[2] for match in _CLAUSE.finditer(allowed) if release_in(match[2], allowed)]


def release_numbers(version: str) -> ReleaseNumbers:
    """The release alone, without trailing zeros: `2.8.0a0+git1` is (2, 8)."""
    match = re.match(r"\d{1,18}(?:\.\d{1,18})*", version)
    parts = [int(part) for part in match[0].split(".")] if match else []
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)


def local_label(version: str) -> str:
    return version.partition("+")[2]


def public_version(version: str) -> str:
    return version.partition("+")[0]


def same_version(first: str, second: str) -> bool:
    if first == second:
        return True
    from packaging.utils import canonicalize_version

    return canonicalize_version(first) == canonicalize_version(second)

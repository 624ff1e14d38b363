"""Parses and compares versions, in two ways.

`satisfies` follows PEP 440, and is for the specifiers of users and packages. `release_in` is for
the ranges in rules and tables, and looks only at release numbers, so `2.8.0a0+git1` counts as 2.8.
`packaging` is imported inside the functions, because this module is loaded before the bootstrap has
fetched it.
"""

import operator
import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.version import Version

ReleaseNumbers = tuple[int, ...]

_CLAUSE = re.compile(
    r"\s*(?P<sign>===?|!=|~=|<=?|>=?)\s*v?"
    r"(?P<bound>\d{1,18}(?:\.\d{1,18})*)(?!\d)(?P<suffix>\.\*|[\w.+-]*)\s*"
)
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def local_label(version: str) -> str:
    """Returns what follows the plus sign: `cu130` of `2.11.0+cu130`."""
    return version.partition("+")[2]


def public_version(version: str) -> str:
    """Returns a version without its local label."""
    return version.partition("+")[0]


def release_numbers(version: str) -> ReleaseNumbers:
    """Returns the leading numbers, without trailing zeros: `2.8.0a0+git1` is (2, 8)."""
    match = re.match(r"\d{1,18}(?:\.\d{1,18})*", version)
    parts = [int(part) for part in match[0].split(".")] if match else []
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)


def major_minor(version: str) -> tuple[int, int]:
    """Returns the first two numbers of a version, with 0 for one that is missing."""
    major, minor, *_ = (*release_numbers(version), 0, 0)
    return major, minor


@lru_cache(maxsize=4096)
def parse_version(text: str) -> "Version | None":
    """Parses a PEP 440 version. Returns None if the text is not a valid one."""
    from packaging.version import Version

    try:
        return Version(text)
    except ValueError:
        return None


def version_order(version: str) -> tuple[object, ...]:
    """Returns a key that sorts by PEP 440, ignoring the local label."""
    release = release_numbers(version)
    parsed = parse_version(public_version(version))
    if parsed is None or not (parsed.is_prerelease or parsed.is_postrelease):
        return release, 0
    follows_its_release = parsed.is_postrelease and parsed.pre is None
    return release, 1 if follows_its_release else -1, parsed


def is_prerelease(version: str) -> bool:
    """Whether a version is a nightly, an alpha, a beta or a release candidate."""
    parsed = parse_version(version)
    return parsed is not None and parsed.is_prerelease


def same_version(first: str, second: str) -> bool:
    """Whether two strings are the same version, as `1.0` and `1.0.0` are."""
    if first == second:
        return True
    parsed = parse_version(first)
    return parsed is not None and parsed == parse_version(second)


@lru_cache(maxsize=4096)
def satisfies(version: str, specifier: str) -> bool:
    """Whether a version meets a PEP 440 specifier. Pre-releases are allowed."""
    if not specifier:
        return True
    from packaging.specifiers import SpecifierSet

    parsed = parse_version(version)
    return parsed is not None and SpecifierSet(specifier).contains(parsed, prereleases=True)


def is_specifier(text: str) -> bool:
    """Whether the text is a PEP 440 specifier."""
    from packaging.specifiers import SpecifierSet

    try:
        SpecifierSet(text)
    except ValueError:
        return False
    return True


def is_satisfiable(specifier: str) -> bool:
    """Whether any version at all could meet a specifier."""
    from packaging.specifiers import SpecifierSet

    ranges = [SpecifierSet(clause).to_range() for clause in specifier.split(",")]
    # Intersects in pairs, as adding one clause at a time takes quadratic time.
    while len(ranges) > 1:
        pairs = zip(ranges[::2], ranges[1::2], strict=False)
        odd_one = ranges[-1:] if len(ranges) % 2 else []
        ranges = [first.intersection(second) for first, second in pairs] + odd_one
    return not ranges[0].is_empty


def versions_named(specifier: str) -> list[str]:
    """Returns the versions that appear in a specifier and also satisfy it."""
    mentioned = (
        clause["bound"] + clause["suffix"].removesuffix(".*")
        for clause in _CLAUSE.finditer(specifier)
    )
    return [version for version in mentioned if satisfies(version, specifier)]


def is_range(text: str) -> bool:
    """Whether the text is a range that `release_in` understands. An empty one allows all."""
    return not text or all(_CLAUSE.fullmatch(clause) for clause in text.split(","))


@lru_cache(maxsize=4096)
def release_in(version: str, allowed: str) -> bool:
    """Whether a version's release numbers are in a range. Anything after them is ignored."""
    release = release_numbers(version)
    return all(_meets_clause(release, clause) for clause in allowed.split(",") if clause.strip())


def _meets_clause(release: ReleaseNumbers, text: str) -> bool:
    clause = _CLAUSE.fullmatch(text)
    if clause is None:
        return False
    sign = clause["sign"]
    bound = release_numbers(clause["bound"])
    if sign in _COMPARE:
        return bool(_COMPARE[sign](release, bound))
    written = tuple(map(int, clause["bound"].split(".")))
    padded = release + (0,) * len(written)
    if sign == "~=":
        return release >= bound and padded[: len(written) - 1] == written[:-1]
    is_prefix = clause["suffix"] == ".*"
    equal = padded[: len(written)] == written if is_prefix else release == bound
    return not equal if sign == "!=" else equal


def at_most(version: str) -> str:
    """Returns `<=version`, without the local label, which such a specifier does not allow."""
    return f"<={public_version(version)}"


def at_least(version: str) -> str:
    """Returns `>=version`, without the local label, which such a specifier does not allow."""
    return f">={public_version(version)}"

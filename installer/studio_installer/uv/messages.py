"""Parses the output of the pinned uv. tests/samples/uv contains a recording of each form."""

import json
import re
from typing import NamedTuple

from studio_installer.model.errors import MEMORY, OPEN_FILES, PROCESSES, ShortageError
from studio_installer.model.names import normalize, requirement_name

_NO_SPACE = (
    "No space left on device",
    "not enough space on the disk",
    "Disk quota exceeded",
    "File too large",
)
_NETWORK = (
    "Git operation failed",
    "error sending request",
    "Network connectivity is disabled",
    "Git executable not found",
)
_LINES_SHOWN = 16

_PANIC = 101
_SHORTAGES = {
    MEMORY: r"memory allocation of \d+ bytes failed|Cannot allocate memory|\bMemoryError"
    r"|failed to map segment|Killed signal terminated program|SIGKILL",
    OPEN_FILES: "Too many open files|Error 24$",
    PROCESSES: "Resource temporarily unavailable|can't start new thread",
}
_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_EXTRAS_AND_MARKER = r"(?:\[[^\]]*\])?(?:\{[^}]*\})?"
# In uv's explanation of a conflict, a name comes before a specifier, or in one of a few phrases.
_BEFORE_VERSIONS = re.compile(rf"(?<!\S)({_NAME}){_EXTRAS_AND_MARKER}(?:[<>]|[=!~]=)")
_AS_SUBJECT = re.compile(
    rf"(?<!\S)({_NAME}){_EXTRAS_AND_MARKER} (?:depends on|was not found|cannot be used)"
)
_AS_OBJECT = re.compile(rf"\b(?:requires?|depends? on|versions? of) (?!one of:|Python\b)({_NAME})")
_AS_SECOND_OBJECT = re.compile(
    rf"\b(?:requires?|depends? on) \S+ and ({_NAME})(?=[\[{{]|[,.](?:\s|$))"
)
_FAILED = re.compile(
    r"(?m)^ {0,2}(?:error|cause): Failed to "
    rf"(?:[a-z ]+`({_NAME})(?:==| @ )|install: \S+ \(({_NAME})[= ])"
)
_INCLUDED_BY = re.compile(r"(?m)^(?:hint|help): .* was included because .*$")

_LACKING = re.compile(
    rf"\bno versions? of ({_NAME})"
    rf"|\bonly (?:the following versions of )?({_NAME})\S* (?:is|are) available"
)


class ResolvedLine(NamedTuple):
    """One line of `uv pip compile --annotation-style=line`."""

    name: str
    """Empty for an editable."""
    version: str = ""
    url: str = ""
    needed_by: tuple[str, ...] = ()


class UrlDependency(NamedTuple):
    """A release (`dependent` at `version`) that depends on the package `name` by URL."""

    dependent: str
    version: str
    name: str


def complaint(output: str) -> str:
    """Returns uv's error without progress output and hints, indented for use in a message."""
    lines = [line.strip()[:1500] for line in output.splitlines() if line.strip()]
    marks = ("error", "\N{MULTIPLICATION SIGN}")
    start = next((number for number, line in enumerate(lines) if line.startswith(marks)), 0)
    lines = [line for line in lines[start:] if not line.startswith("hint:")]
    if len(lines) > _LINES_SHOWN:
        lines = [*lines[:4], "...", *lines[-(_LINES_SHOWN - 5) :]]
    return "\n".join(f"  {line.removeprefix('error: ').removeprefix('cause: ')}" for line in lines)


def is_unsolvable(output: str) -> bool:
    """Whether the resolver found that the requirements cannot all be met."""
    return "No solution found" in output


def with_two_urls(output: str) -> str | None:
    """Returns the package for which the requirements specify different URLs, if there is one."""
    match = re.search(rf"conflicting URLs for package `({_NAME})`", output)
    return normalize(match[1]) if match else None


def refused_url_dependency(output: str) -> UrlDependency | None:
    """Returns the URL dependency that uv rejected because a release on an index declares it."""
    match = re.search(
        rf"dependencies for package `({_NAME}){_EXTRAS_AND_MARKER}==([^`]+)`\s+"
        rf"Package `({_NAME})` was included as a URL dependency",
        output,
    )
    return UrlDependency(normalize(match[1]), match[2], normalize(match[3])) if match else None


def is_out_of_space(output: str) -> bool:
    """Whether a disk, a quota or a limit on file size was reached."""
    return any(sign in output for sign in _NO_SPACE)


def shortage_in(output: str) -> ShortageError | None:
    """Returns an error for the resource that ran out, if uv's or a build's output shows one."""
    for resource, signs in _SHORTAGES.items():
        if sign := re.search(signs, output):
            return ShortageError(resource, sign[0])
    return None


def did_not_start(status: int | None) -> bool:
    """Whether the system refused to run uv, or it crashed. Its own failures exit with 1 or 2."""
    return status not in (0, 1, 2, _PANIC)


def is_network_failure(output: str) -> bool:
    """Whether uv could not reach a git repository or a URL that it fetches itself."""
    return any(sign in output for sign in _NETWORK)


def is_refused_access(output: str) -> bool:
    """Whether uv itself, and not a build that it ran, lacked a permission."""
    return "Permission denied" in output and "Failed to build" not in output


def is_system_error(output: str) -> bool:
    """Whether a call to the operating system failed."""
    return "os error" in output


def is_noisy_python(output: str) -> bool:
    """Whether uv could not read a Python's answer, because a start-up hook printed before it."""
    return "returned an invalid response" in output


def packages_named(output: str) -> frozenset[str]:
    """Returns the packages that a failure is about.

    They are recognised by their position in uv's sentences, so that an ordinary word, especially in
    a build's output, is never mistaken for a package name.
    """
    if is_unsolvable(output):
        derivation = re.split(r"(?m)^\s*hint:", output, maxsplit=1)[0]
        patterns = (_BEFORE_VERSIONS, _AS_SUBJECT, _AS_OBJECT, _AS_SECOND_OBJECT)
        names = [name for pattern in patterns for name in pattern.findall(derivation)]
    else:
        names = [built or installed for built, installed in _FAILED.findall(output)]
        for chain_of_dependents in _INCLUDED_BY.findall(output):
            names += re.findall(rf"`({_NAME})", chain_of_dependents)
    return frozenset(map(normalize, names))


def lacking_versions(output: str) -> frozenset[str]:
    """Returns the packages in a conflict for which none of the required versions exists."""
    return frozenset(normalize(none or few) for none, few in _LACKING.findall(output))


def exact_versions(output: str) -> dict[str, str]:
    """Returns the `==` specifier of each package that is pinned in a conflict."""
    pins = re.findall(rf"\b(?:no version of|depends? on|requires?) ({_NAME})(==[\w.+!]*\w)", output)
    return {normalize(name): specifier for name, specifier in pins}


def resolved_lines(text: str) -> list[ResolvedLine]:
    """Parses the output file of `uv pip compile`."""
    lines = (line.strip() for line in text.splitlines())
    return [_resolved_line(line) for line in lines if line and not line.startswith("#")]


def python_versions(output: str) -> dict[str, str]:
    """Reads `uv python list` as JSON, and returns each executable's version."""
    try:
        entries = json.loads(output[output.index("[") :])
        return {entry["path"]: entry["version"] for entry in entries}
    except (ValueError, KeyError):
        return {}


def is_bad_archive(output: str) -> bool:
    """Whether uv found that a Python's archive has the wrong hash or cannot be extracted."""
    is_unreadable = "Failed to extract archive" in output and "os error" not in output
    return is_unreadable or "Hash mismatch" in output


def _resolved_line(line: str) -> ResolvedLine:
    text, _, via = (part.strip() for part in line.partition(" # via "))
    # Input files are listed there too, as "-r requirements.in".
    needed_by = tuple(normalize(word) for word in via.split(", ") if re.fullmatch(_NAME, word))
    if text.startswith("-e "):
        return ResolvedLine("", url=text.removeprefix("-e "), needed_by=needed_by)
    if " @ " in text:
        url = text.partition(" @ ")[2]
        return ResolvedLine(requirement_name(text), url=url, needed_by=needed_by)
    return ResolvedLine(requirement_name(text), text.partition("==")[2], needed_by=needed_by)

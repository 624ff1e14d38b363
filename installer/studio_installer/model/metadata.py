"""Reads a package's METADATA."""

import contextlib
import re
from collections.abc import Iterable

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement as ParsedRequirement

from studio_installer.model.host import Host
from studio_installer.model.markers import marker_environment
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.requirements import Requirement
from studio_installer.model.versions import is_specifier


def requires_dist(metadata: bytes) -> list[str]:
    """Returns the Requires-Dist lines."""
    return _header(metadata).get("requires_dist", [])


def provided_extras(metadata: bytes) -> set[str]:
    """Returns the normalized names of the Provides-Extra lines."""
    return set(map(normalize, _header(metadata).get("provides_extra", [])))


def required_python(metadata: bytes) -> str:
    """Returns the Requires-Python, or an empty string if that is absent or invalid."""
    specifier = _header(metadata).get("requires_python", "")
    return specifier if is_specifier(specifier) else ""


def name_and_version_in(metadata: bytes) -> tuple[str, str]:
    """Returns a package's normalized name and its version."""
    header = _header(metadata)
    return normalize(header.get("name", "")), header.get("version", "")


def has_name(metadata: bytes) -> bool:
    """Whether this is METADATA at all, and not a web page or a damaged file."""
    return "name" in _header(metadata)


def write_metadata(
    name: str, version: str, requires: Iterable[str], extras: Iterable[str], python: str | None
) -> bytes:
    """Returns a minimal METADATA, with only the fields that a resolver reads."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    if python:
        lines.append(f"Requires-Python: {python}")
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {line}" for line in requires]
    return "".join(" ".join(line.split()) + "\n" for line in lines).encode()


def for_resolver(metadata: bytes, name: str, version: str) -> bytes:
    """Returns a minimal METADATA with the same dependencies, under this name and version."""
    header = _header(metadata)
    extras = header.get("provides_extra", [])
    python = header.get("requires_python")
    return write_metadata(name, version, header.get("requires_dist", []), extras, python)


def needs_of(metadata: bytes) -> tuple[frozenset[str], str]:
    """Returns a package's Requires-Dist and Requires-Python, normalized for comparison."""

    def normal(line: str) -> str:
        with contextlib.suppress(ValueError):
            return str(ParsedRequirement(line))
        return line

    header = _header(metadata)
    python = normal(f"python{header.get('requires_python', '')}")
    return frozenset(map(normal, header.get("requires_dist", []))), python


def dependencies_of(
    name: str, metadata: bytes, host: Host, extras: Iterable[str] = ()
) -> tuple[Requirement, ...]:
    """Returns a package's valid requirements on a host, with those of the given extras."""
    environments = [marker_environment(host) | {"extra": extra} for extra in ("", *extras)]
    found = []
    for line in requires_dist(metadata):
        with contextlib.suppress(ValueError, KeyError):
            parsed = ParsedRequirement(line)
            if parsed.marker is None or any(map(parsed.marker.evaluate, environments)):
                specifier, own_extras = str(parsed.specifier), tuple(sorted(parsed.extras))
                found.append(Requirement(normalize(parsed.name), name, specifier, own_extras))
    return tuple(found)


def url_dependencies(origin: str, metadata: bytes, host: Host) -> list[Requirement]:
    """Returns a package's direct URL requirements on a host, including those of its extras."""
    extras = ["", *sorted(provided_extras(metadata))]
    environments = [marker_environment(host) | {"extra": extra} for extra in extras]
    found = []
    for line in requires_dist(metadata):
        with contextlib.suppress(ValueError, KeyError):
            parsed = ParsedRequirement(line)
            applies = parsed.marker is None or any(map(parsed.marker.evaluate, environments))
            if parsed.url and "://" in parsed.url and applies:
                name = normalize(parsed.name)
                own_extras = tuple(sorted(parsed.extras))
                found.append(Requirement(name, origin, extras=own_extras, url=parsed.url))
    return found


def optional_dependencies(metadata: bytes) -> frozenset[str]:
    """Returns the names of the packages that a package's extras require."""
    lines = (line.partition(";") for line in requires_dist(metadata))
    return frozenset(requirement_name(wanted) for wanted, _, marker in lines if "extra" in marker)


def asks_for_prerelease(lines: Iterable[str], name: str) -> bool:
    """Whether a line requires the package with a specifier like `>=2.0rc1` or `==2.0rc1`.

    A pre-release in an upper bound does not count.
    """
    for line in lines:
        with contextlib.suppress(ValueError):
            parsed = ParsedRequirement(line)
            floors = (clause for clause in parsed.specifier if "<" not in clause.operator)
            if normalize(parsed.name) == name and any(clause.prereleases for clause in floors):
                return True
    return False


def dependency_names(metadata: bytes, host: Host) -> tuple[str, ...]:
    """Returns the sorted names of a package's dependencies on a host."""
    return tuple(sorted({item.name for item in dependencies_of("", metadata, host)}))


def _header(metadata: bytes) -> RawMetadata:
    # Only the header is parsed, as the description that follows can be far longer.
    head, *_ = re.split(rb"\r?\n\r?\n", metadata, maxsplit=1)
    fields, _ = parse_email(head.decode("utf-8", "replace"))
    return fields

"""Reads a package's METADATA."""

import contextlib
import re
from typing import TYPE_CHECKING

from studio_installer.model.host import Host
from studio_installer.model.markers import marker_environment
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement

if TYPE_CHECKING:
    from packaging.metadata import RawMetadata


def requires_dist(metadata: bytes) -> list[str]:
    """Returns the Requires-Dist lines."""
    return _header(metadata).get("requires_dist", [])


def has_name(metadata: bytes) -> bool:
    """Whether this is METADATA at all, and not a web page or a damaged file."""
    return "name" in _header(metadata)


def dependencies_of(name: str, metadata: bytes, host: Host) -> tuple[Requirement, ...]:
    """Returns what a package requires on a host, without extras and unreadable lines."""
    from packaging.requirements import Requirement as ParsedRequirement

    environment = marker_environment(host)
    found = []
    for line in requires_dist(metadata):
        with contextlib.suppress(ValueError, KeyError):
            parsed = ParsedRequirement(line)
            if parsed.marker is None or parsed.marker.evaluate(environment):
                found.append(Requirement(normalize(parsed.name), name, str(parsed.specifier)))
    return tuple(found)


def dependency_names(metadata: bytes, host: Host) -> tuple[str, ...]:
    """Returns the sorted names of what a package requires on a host."""
    return tuple(sorted({item.name for item in dependencies_of("", metadata, host)}))


def _header(metadata: bytes) -> "RawMetadata":
    from packaging.metadata import parse_email

    # The description that follows can be far longer.
    head, *_ = re.split(rb"\r?\n\r?\n", metadata, maxsplit=1)
    fields, _ = parse_email(head.decode("utf-8", "replace"))
    return fields

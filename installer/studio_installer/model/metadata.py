"""Reads a package's METADATA."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from studio_installer.model.host import Host
from studio_installer.model.markers import marker_environment
from studio_installer.model.names import requirement_name

if TYPE_CHECKING:
    from packaging.requirements import Requirement as ParsedRequirement


def header_values(metadata: bytes, field: str) -> list[str]:
    head = re.split(rb"\r?\n\r?\n", metadata, maxsplit=1)[0].decode("utf-8", "replace")
    return [value.strip() for value in re.findall(rf"(?mi)^{field}:(.*)$", head)]


def requirement_names(metadata: bytes) -> tuple[str, ...]:
    return tuple(
        sorted(
            {
                requirement_name(line)
                for line in header_values(metadata, "Requires-Dist")
                if "extra" not in line.partition(";")[2]
            }
        )
    )


def active_requirements(metadata: bytes, host: Host) -> "Iterator[ParsedRequirement]":
    from packaging.requirements import Requirement as ParsedRequirement

    environment = marker_environment(host)
    for line in header_values(metadata, "Requires-Dist"):
        try:
            parsed = ParsedRequirement(line)
            if parsed.marker is None or parsed.marker.evaluate(environment):
                yield parsed
        except (ValueError, KeyError):
            continue

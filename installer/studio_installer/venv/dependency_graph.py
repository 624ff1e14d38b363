"""Reads which installed package needs which, from the packages' own metadata."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.dependencies import (
    Dependencies,
)
from studio_installer.model.host import Host
from studio_installer.model.installed import Dist
from studio_installer.model.metadata import dependencies_of
from studio_installer.venv.distributions import read_metadata


def installed_dependencies(root: Path, dists: Mapping[str, Dist], host: Host) -> Dependencies:
    """Returns each package's requirements, with those of the extras that other packages ask for."""
    extras: dict[str, set[str]] = defaultdict(set)
    dependencies = {}
    pending = list(dists)
    while pending:
        name = pending.pop()
        metadata = read_metadata(root, dists[name])
        dependencies[name] = dependencies_of(name, metadata, host, sorted(extras[name]))
        for item in dependencies[name]:
            if item.name in dists and not extras[item.name].issuperset(item.extras):
                extras[item.name].update(item.extras)
                pending.append(item.name)
    return dependencies

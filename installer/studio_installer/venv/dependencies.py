"""What the user's own packages need."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement as ParsedRequirement

from studio_installer.model.host import Host
from studio_installer.model.installed import Dist
from studio_installer.model.metadata import active_requirements
from studio_installer.model.names import normalize
from studio_installer.venv.distributions import read_metadata


def unmet(
    root: Path, dists: Mapping[str, Dist], names: Iterable[str], host: Host
) -> Iterator[tuple[str, ParsedRequirement]]:
    for name in sorted(names):
        for parsed in active_requirements(read_metadata(root, dists[name]), host):
            found = dists.get(normalize(parsed.name))
            if found is None or not parsed.specifier.contains(found.version, prereleases=True):
                yield name, parsed


def needed_by(root: Path, dists: Mapping[str, Dist], names: Iterable[str], host: Host) -> set[str]:
    needed: set[str] = set()
    pending = list(names)
    while pending:
        for parsed in active_requirements(read_metadata(root, dists[pending.pop()]), host):
            name = normalize(parsed.name)
            if name in dists and name not in needed:
                needed.add(name)
                pending.append(name)
    return needed

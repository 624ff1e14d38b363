"""What the user's own packages need."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from studio_installer.model.host import Host
from studio_installer.model.installed import Dist
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement
from studio_installer.model.versions import satisfies
from studio_installer.venv.distributions import read_metadata


def unmet(
    root: Path, dists: Mapping[str, Dist], names: Iterable[str], host: Host
) -> Iterator[tuple[str, Requirement]]:
    for name in sorted(names):
        for parsed in dependencies_of(name, read_metadata(root, dists[name]), host):
            found = dists.get(normalize(parsed.name))
            if found is None or not satisfies(found.version, parsed.specifier):
                yield name, parsed


def needed_by(root: Path, dists: Mapping[str, Dist], names: Iterable[str], host: Host) -> set[str]:
    needed: set[str] = set()
    pending = list(names)
    while pending:
        for parsed in dependencies_of("", read_metadata(root, dists[pending.pop()]), host):
            name = normalize(parsed.name)
            if name in dists and name not in needed:
                needed.add(name)
                pending.append(name)
    return needed

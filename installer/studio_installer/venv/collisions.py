"""Finds distributions that ship different code under the same path."""

from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, UNKNOWN_FILE, Dist, shared_paths
from studio_installer.policy.modules import modules_of
from studio_installer.util.files import read_or_empty
from studio_installer.venv.distributions import parse_record

_CODE = (".py", ".so", ".pyd", ".dll")


class Collision(NamedTuple):
    """A file of one package that holds another's content."""

    path: str
    hidden: str
    in_place: str


def collisions(root: Path, dists: Mapping[str, Dist], names: Set[str]) -> Iterator[Collision]:
    """Yields one file of each of these packages that another has overwritten."""
    contested = shared_paths(dists.values()) if names else set()
    for name in sorted(names & dists.keys()):
        dist = dists[name]
        shared = [path for path in contested & dist.files.keys() if path.endswith(_CODE)]
        if not shared:
            continue
        shipped = parse_record(read_or_empty(root / dist.info / "RECORD"), dist.site)
        modules = tuple(f"{dist.site}/{module.replace('.', '/')}" for module in modules_of(dist))
        for path in sorted(shared):
            digest = shipped.get(path, UNKNOWN_FILE)[HASH]
            if path.startswith(modules) and digest not in (None, dist.files[path][HASH]):
                other = next(key for key in dists if key != name and path in dists[key].files)
                yield Collision(path.removeprefix(f"{dist.site}/"), name, other)
                break

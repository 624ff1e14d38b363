"""Finds distributions that ship different code under the same path."""

from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.installed import HASH, SIZE, UNKNOWN_FILE, Dist, shared_paths
from studio_installer.util.files import read_or_empty
from studio_installer.venv.distributions import parse_record
from studio_installer.venv.modules import modules_of

_CODE = (".py", ".so", ".pyd", ".dll")


class Collision(NamedTuple):
    """A path at which several packages ship different content.

    The first of the `owners` is the winner, whose content the file should have. `is_settled` is
    true if it already does.
    """

    path: str
    owners: tuple[str, ...]
    is_settled: bool

    def is_module_of(self, dist: Dist) -> bool:
        """Whether the file is code in one of the modules that the distribution is imported as."""
        modules = tuple(f"{dist.site}/{module.replace('.', '/')}" for module in modules_of(dist))
        return self.path.endswith(_CODE) and self.path.startswith(modules)


def collisions(root: Path, dists: Mapping[str, Dist], named: Set[str]) -> Iterator[Collision]:
    """Yields each path for which the RECORDs of several distributions list different hashes.

    A package in `named`, which the user asked for, wins. Otherwise the larger package wins, because
    it is usually the edition that has everything in the other one, and more.
    """
    contested = shared_paths(dists.values())
    shipped = {
        name: parse_record(read_or_empty(root / dist.info / "RECORD"), dist.site)
        for name, dist in dists.items()
        if contested and not contested.isdisjoint(dist.files)
    }

    def precedence(name: str) -> tuple[bool, int, str]:
        own = (record for path, record in shipped[name].items() if ".dist-info/" not in path)
        return name not in named, -sum(record[SIZE] or 0 for record in own), name

    ranked = sorted(shipped, key=precedence)
    for path in sorted(contested):
        digests = {name: shipped[name].get(path, UNKNOWN_FILE)[HASH] for name in ranked}
        owners = tuple(name for name in ranked if digests[name] and path in dists[name].files)
        if len({digests[name] for name in owners}) > 1:
            yield Collision(path, owners, dists[owners[0]].files[path][HASH] == digests[owners[0]])

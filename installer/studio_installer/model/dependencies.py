"""Answers questions about which installed package needs which."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from studio_installer.model.installed import Dist
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import Requirement
from studio_installer.model.versions import satisfies

Dependencies = Mapping[str, tuple[Requirement, ...]]
"""The requirements of each package. The `origin` of each is the package that has it."""


def needed_by_any(names: Iterable[str], dependencies: Dependencies) -> set[str]:
    """Returns these packages, and all that they depend on, directly or not."""
    needed = set(names)
    pending = list(needed)
    while pending:
        more = {item.name for item in dependencies.get(pending.pop(), ())} - needed
        needed |= more
        pending += more
    return needed


def conflicts(dists: Mapping[str, Dist], dependencies: Dependencies) -> Iterator[Requirement]:
    """Yields each requirement of an installed package that is not met, as `pip check` does."""
    for name in sorted(dependencies):
        for item in dict.fromkeys(dependencies[name]):
            if item.name not in dists or not satisfies(dists[item.name].version, item.specifier):
                yield item


def with_dependents(
    dists: Mapping[str, Dist], dependencies: Dependencies
) -> tuple[LockedPackage, ...]:
    """Returns the packages as entries of a lock without sources, each with what needs it."""
    dependents: dict[str, set[str]] = defaultdict(set)
    for name, requirements in dependencies.items():
        for item in requirements:
            dependents[item.name].add(name)
    return tuple(
        LockedPackage(
            name, dist.version, "adopted", needed_by=tuple(sorted(dependents[name] - {name}))
        )
        for name, dist in sorted(dists.items())
    )

"""Withholds last-resort releases from the resolver until nothing else fits.

These are releases within their cooldown, releases that their index has removed and, under
unsafe-first-match, releases from a later index.
"""

from collections.abc import Callable, Iterable, Sequence

from studio_installer.model.packages import PackageFile


class Reserve:
    """Tracks how many of each package's withheld releases have been admitted to the catalog."""

    def __init__(self, candidates_of: Callable[[str], Sequence[PackageFile]]) -> None:
        """`candidates_of` returns the releases of a package to withhold, least risky first."""
        self._candidates_of = candidates_of
        self._admitted: dict[str, int] = {}

    def withheld(self, name: str) -> Sequence[PackageFile]:
        """Returns the releases of a package that are still withheld."""
        return self._candidates_of(name)[self._admitted.get(name, 0) :]

    def admit_more(self, names: Iterable[str]) -> list[str]:
        """Doubles each package's admitted releases, from one. Returns the names that had any."""
        waiting = [name for name in sorted(names) if self.withheld(name)]
        for name in waiting:
            self._admitted[name] = max(1, 2 * self._admitted.get(name, 0))
        return waiting

    def admitted(self, name: str) -> int:
        """Returns how many of a package's releases have been admitted."""
        return self._admitted.get(name, 0)

    def admit_exactly(self, name: str, count: int) -> None:
        """Admits this many of a package's releases, and withholds the others again."""
        self._admitted[name] = count

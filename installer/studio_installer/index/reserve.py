"""The releases that a resolution gets to see only if nothing else fits.

They are those within their cooldown, those that their index has removed and, under
unsafe-first-match, those of a later index.
"""

from collections.abc import Callable, Iterable, Sequence

from studio_installer.model.packages import PackageFile


class Reserve:
    """Keeps count of how many of each package's withheld releases have been let in."""

    def __init__(self, candidates_of: Callable[[str], Sequence[PackageFile]]) -> None:
        """`candidates_of` returns what may be withheld of a package, the least risky first."""
        self._candidates_of = candidates_of
        self._admitted: dict[str, int] = {}

    def withheld(self, name: str) -> Sequence[PackageFile]:
        """Returns the releases of a package that are not on offer now."""
        return self._candidates_of(name)[self._admitted.get(name, 0) :]

    def admit_more(self, names: Iterable[str]) -> list[str]:
        """Lets in one release of each package, or twice as many as before. Returns who had any."""
        waiting = [name for name in sorted(names) if self.withheld(name)]
        for name in waiting:
            self._admitted[name] = max(1, 2 * self._admitted.get(name, 0))
        return waiting

    def admitted(self, name: str) -> int:
        """Returns how many of a package's releases have been let in."""
        return self._admitted.get(name, 0)

    def admit_exactly(self, name: str, count: int) -> None:
        """Lets in this many of a package's releases, and withholds the others again."""
        self._admitted[name] = count

"""Which packages a run may move to newer versions."""

from typing import NamedTuple


class Upgrade(NamedTuple):
    """The packages whose installed or locked version is ignored. By default there are none.

    For such a package, a git branch is fetched again and a local project is built again.
    """

    everything: bool = False
    names: frozenset[str] = frozenset()

    @property
    def is_requested(self) -> bool:
        """Whether any package may move."""
        return self.everything or bool(self.names)

    def allows(self, name: str) -> bool:
        """Whether this package may move."""
        return self.everything or name in self.names

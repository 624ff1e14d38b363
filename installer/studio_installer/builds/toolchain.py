"""What this machine has for building packages from source."""

from typing import NamedTuple


class Toolkit(NamedTuple):
    """An installed CUDA toolkit."""

    home: str
    version: str


class Toolchain(NamedTuple):
    """The compilers, and the cores and memory available to them."""

    has_compiler: bool
    toolkits: tuple[Toolkit, ...]
    """The toolkit that torch would choose by default comes first."""
    cores: int
    free_memory: int | None

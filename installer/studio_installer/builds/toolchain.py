"""What this machine has for building packages from source."""

from typing import NamedTuple


class Toolkit(NamedTuple):
    """An installed CUDA toolkit."""

    home: str
    version: str


class Toolchain(NamedTuple):
    """The compilers, and the room to run them."""

    has_compiler: bool
    toolkits: tuple[Toolkit, ...]
    """The one that torch would take by itself comes first."""
    cores: int
    free_memory: int | None

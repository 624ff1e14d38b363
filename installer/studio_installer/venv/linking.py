"""Finds the packages that were compiled against torch, whether they declare it or not."""

import contextlib
import mmap
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.installed import Dist

# A binary that was built against torch lists torch's core library as a dependency.
_TORCH_LIBRARIES = (b"libc10.", b"c10.dll")


def linked_to_torch(root: Path, dists: Iterable[Dist]) -> list[str]:
    """Returns the names of the distributions with a binary that links to torch's libraries."""
    return [
        dist.name
        for dist in dists
        if any(_needs_torch(root / path) for path in dist.files if path.endswith((".so", ".pyd")))
    ]


def _needs_torch(path: Path) -> bool:
    with (
        contextlib.suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(name) >= 0 for name in _TORCH_LIBRARIES)
    return False

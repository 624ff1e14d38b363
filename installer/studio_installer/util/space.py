"""Checks free space before the downloads, so that a full disk fails in seconds, not in an hour."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from studio_installer.model.errors import FREE_SPACE, DiskError
from studio_installer.model.wording import human_size
from studio_installer.util.locations import nearest_existing


def same_volume(first: Path, second: Path) -> bool:
    """Whether two paths, which need not exist yet, are on one file system."""
    return os.stat(nearest_existing(first)).st_dev == os.stat(nearest_existing(second)).st_dev


def free_space(path: Path) -> int:
    """Returns the free bytes on the disk of a path, which need not exist yet."""
    return shutil.disk_usage(nearest_existing(path)).free


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """Raises DiskError unless each volume has room for the bytes that its paths need in total."""
    volumes: dict[int, tuple[Path, int]] = {}
    for path, size in needs:
        device = os.stat(nearest_existing(path)).st_dev
        first, total = volumes.get(device, (path, 0))
        volumes[device] = first, total + size
    for path, size in volumes.values():
        free = free_space(path)
        if size > free:
            message = (
                f"Not enough space for {path}: about {human_size(size)} is needed, and "
                f"{human_size(free)} is free."
            )
            raise DiskError(message, FREE_SPACE)

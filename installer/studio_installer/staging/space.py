"""Estimates the disk space that packages need, in the cache and in the venv."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio_installer.model.errors import DiskError
from studio_installer.model.packages import LockedPackage
from studio_installer.model.urls import local_path
from studio_installer.util.run import Run
from studio_installer.util.space import require_space, same_volume
from studio_installer.uv.cache import is_unpacked

# The ratio of unpacked size to wheel size, measured on the default stack.
_EXPANSION = 2.5
# The share of the unpacked size that is text, and a cap: larger stacks add mostly binaries.
_TEXT_SHARE = 0.25
_MOST_TEXT = 400 * 10**6


def require_space_for(
    packages: Sequence[LockedPackage], downloads: Mapping[str, int], folder: Path, run: Run
) -> None:
    """Raises if the cache, or the venv in `folder`, lacks disk space.

    It first uses an estimate. Only if that does not fit does it read the wheels' real sizes.
    """
    try:
        require_space(space_needed(packages, downloads, folder, run, exact=False))
    except DiskError:
        require_space(space_needed(packages, downloads, folder, run, exact=True))


def space_needed(
    packages: Sequence[LockedPackage],
    downloads: Mapping[str, int],
    folder: Path,
    run: Run,
    *,
    exact: bool,
) -> list[tuple[Path, int]]:
    """Returns the bytes that the cache and the venv in `folder` will grow by."""
    in_cache = sum(downloads.values())
    in_venv = 0
    for package in packages:
        size = unpacked_size(package, downloads.get(package.name, 0), exact=exact)
        in_venv += size
        if not is_unpacked(package, run):
            in_cache += size
    # On the same volume only text files are copied. The rest are links into the cache.
    copied = min(in_venv * _TEXT_SHARE, _MOST_TEXT)
    return [
        (run.cache, in_cache),
        (folder, int(copied) if same_volume(run.cache, folder) else in_venv),
    ]


def unpacked_size(package: LockedPackage, download: int, *, exact: bool) -> int:
    """Returns a package's size on disk. It is exact only if asked for, and for a local wheel."""
    path = local_path(package.url)
    if path is None or not path.is_file():
        return int((package.size or download) * _EXPANSION)
    if exact and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return int(path.stat().st_size * _EXPANSION)

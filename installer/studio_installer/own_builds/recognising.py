"""Finds out whether an installed package is a release that could be fetched again."""

import zipfile
import zlib
from pathlib import Path
from typing import Literal

from studio_installer.index import Index
from studio_installer.model.errors import NetworkError
from studio_installer.model.installed import HASH, Dist
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.versions import same_version
from studio_installer.torch.keeping import is_unreleased
from studio_installer.util.files import read_or_empty
from studio_installer.venv.distributions import parse_record
from studio_installer.venv.exports import is_editable, origin_of
from studio_installer.venv.wheels import additions, members_of

OriginKind = Literal["release", "own", "unknown"]
"""`own` means a fork, the user's own build, or a release that no source has any more."""


def origin_kind(dist: Dist, root: Path, tables: Tables, index: Index | None) -> OriginKind:
    """Classifies an installed package by comparing it with the published wheels of its version.

    If `index` is None, no source is queried.
    """
    if is_editable(root, dist):
        return "own"
    has_direct_url = origin_of(root, dist) is not None
    # Vendor builds are not compared: they are gigabytes, on an index that this run may not use.
    if (
        dist.name == "torch"
        or dist.name in tables.companions
        or tables.is_runtime_package(dist.name)
    ):
        is_runtime = tables.is_runtime_package(dist.name) and not has_direct_url
        return "own" if is_unreleased(dist.version, tables) and not is_runtime else "release"
    matches = set()
    if index is not None:
        listed = (file for source in index.sources for file in index.files(source, dist.name))
        wheels = [f for f in listed if f.is_wheel and same_version(f.version, dist.version)]
        for wheel in wheels:
            if match := _is_made_from(dist, root, wheel, index):
                return "release"
            matches.add(match)
    if has_direct_url or _was_compiled_here(dist, root):
        return "own"
    if None in matches:
        return "release"
    has_all_answers = (
        index is not None
        and not index.outages
        and not (index.offline and any(source.remote for source in index.sources))
    )
    return "own" if has_all_answers or is_unreleased(dist.version, tables) else "unknown"


def _is_made_from(dist: Dist, root: Path, wheel: PackageFile, index: Index) -> bool | None:
    """Whether a package was installed from a wheel. None if the wheel cannot be read cheaply.

    It compares the two RECORDs and not the files, so that damage is not mistaken for a fork.
    """
    installed = parse_record(read_or_empty(root / dist.info / "RECORD"), dist.site)
    try:
        if (content := index.peek(wheel)) is None:
            return None
        with zipfile.ZipFile(content) as archive:
            members = members_of(archive, dist.site)
    except (zipfile.BadZipFile, zlib.error, NetworkError):
        return None
    if additions(dist, members):
        return False
    pairs = ((installed[path][HASH], members[path].digest) for path in installed.keys() & members)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _was_compiled_here(dist: Dist, root: Path) -> bool:
    """Whether a package has a plain `linux` tag, as local builds do. Indexes take `manylinux`."""
    return b"-linux_" in read_or_empty(root / dist.info / "WHEEL")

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
"""`own` is a fork, a build of the user's, or a release that is no longer on offer."""


def origin_kind(dist: Dist, root: Path, tables: Tables, index: Index | None) -> OriginKind:
    """Compares a package with the wheels of its version. Without an `index`, nothing is asked."""
    if is_editable(root, dist):
        return "own"
    was_named_by_place = origin_of(root, dist) is not None
    # A vendor's build is gigabytes, on an index that this run may not even know.
    if (
        dist.name == "torch"
        or dist.name in tables.companions
        or tables.is_runtime_package(dist.name)
    ):
        is_runtime = tables.is_runtime_package(dist.name) and not was_named_by_place
        return "own" if is_unreleased(dist.version, tables) and not is_runtime else "release"
    listed = (
        (file for source in index.sources for file in index.files(source, dist.name))
        if index
        else ()
    )
    wheels = [file for file in listed if file.is_wheel and same_version(file.version, dist.version)]
    matches = set()
    for wheel in wheels:
        assert index is not None
        if match := _is_made_from(dist, root, wheel, index):
            return "release"
        matches.add(match)
    if was_named_by_place or _was_compiled_here(dist, root):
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
    """Compares the two RECORDs, as damage makes no fork. None if that takes a large download."""
    installed = parse_record(read_or_empty(root / dist.info / "RECORD"), dist.site)
    try:
        if (content := index.peek(wheel)) is None:
            return None
        with zipfile.ZipFile(content) as archive:
            members = members_of(archive, dist.site)
    except (zipfile.BadZipFile, zlib.error, NetworkError):
        return None
    pairs = ((installed[path][HASH], members[path].digest) for path in installed.keys() & members)
    return not additions(dist, members) and all(
        None in pair or pair[0] == pair[1] for pair in pairs
    )


def _was_compiled_here(dist: Dist, root: Path) -> bool:
    """Indexes take only `manylinux` wheels, and a build on this machine gives a `linux` one."""
    return b"-linux_" in read_or_empty(root / dist.info / "WHEEL")

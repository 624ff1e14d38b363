"""Whether a locked file may stay in a new resolution, by what the sources list now."""

from collections.abc import Callable
from typing import Literal

from studio_installer.index.client import Index
from studio_installer.model.credentials import without_credentials
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.urls import local_path

Standing = Literal["stays", "removed", "misplaced"]
"""A `removed` file is gone from its index. A `misplaced` one's name now belongs to another."""


def standing_of(
    locked: PackageFile,
    index: Index,
    tables: Tables,
    is_given_up: Callable[[str], bool],
    *,
    have_sources_changed: bool,
) -> Standing:
    """Judges a locked file. `is_given_up` is asked about an index that this run does not have."""
    name, ownership = locked.name, index.ownership
    if not locked.source or ownership.is_vendors(locked.source):
        return "stays"
    if index.offline and not have_sources_changed:
        return "stays"
    home = {without_credentials(source.url): source for source in index.sources}.get(locked.source)
    if home is not None:
        if not ownership.may_serve(home, name):
            # While its own index is down, a mirror looks like the owner of its name.
            return "stays" if home in index.outages and not have_sources_changed else "misplaced"
        return "removed" if not index.offline and index.has_removed(home, locked) else "stays"
    if name in index.settings.source_of:
        return "misplaced"
    if local_path(locked.source) or tables.moves_with_torch(name):
        return "stays"
    is_claimed = index.settings.strategy == "first-index" and ownership.owner_of(name)
    is_offered = any(index.files(each, name) for each in index.sources if each.kind == "index")
    return "misplaced" if is_offered and (is_claimed or is_given_up(locked.source)) else "stays"

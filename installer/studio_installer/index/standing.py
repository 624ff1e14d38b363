"""Decides whether a new resolution may keep a locked file, given what the sources list today."""

from collections.abc import Callable
from typing import Literal

from studio_installer.index.client import Index
from studio_installer.model.credentials import without_credentials
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.urls import local_path

LockedFileStatus = Literal["stays", "removed", "misplaced"]
"""`removed`: the file is gone from its index. `misplaced`: another source owns its name."""


def status_of_locked(
    locked: PackageFile,
    index: Index,
    tables: Tables,
    is_given_up: Callable[[str], bool],
    *,
    have_sources_changed: bool,
) -> LockedFileStatus:
    """Returns whether a locked file may stay, has been removed, or is from the wrong source.

    `is_given_up` is called with the URL of an index that is not among this run's sources, and
    returns whether the user dropped it on purpose.
    """
    name, ownership = locked.name, index.ownership
    if not locked.source or ownership.is_vendors(locked.source):
        return "stays"
    if index.offline and not have_sources_changed:
        return "stays"
    source_at = {without_credentials(source.url): source for source in index.sources}
    source = source_at.get(locked.source)
    if source is not None:
        if not ownership.may_serve(source, name):
            # While the file's index is down, a mirror can appear to own its name.
            return "stays" if source in index.outages and not have_sources_changed else "misplaced"
        return "removed" if not index.offline and index.has_removed(source, locked) else "stays"
    if name in index.settings.source_of:
        return "misplaced"
    if local_path(locked.source) or tables.moves_with_torch(name):
        return "stays"
    is_claimed = index.settings.strategy == "first-index" and ownership.owner_of(name)
    is_offered = any(index.files(each, name) for each in index.sources if each.kind == "index")
    return "misplaced" if is_offered and (is_claimed or is_given_up(locked.source)) else "stays"

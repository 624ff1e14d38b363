"""A folder that `uninstall` empties of the installer's files."""

import os
from pathlib import Path
from typing import NamedTuple

from studio_installer.util.deleting import PathFilter, delete_matching
from studio_installer.util.files import on_disk, walk


class Item(NamedTuple):
    """A folder, and which of the paths in it may be deleted."""

    folder: Path
    is_ours: PathFilter

    def size(self) -> int:
        """Returns the bytes of the files that would be deleted."""
        paths = filter(self.is_ours, walk(self.folder))
        return sum(os.lstat(on_disk(self.folder, path)).st_size for path in paths)

    def delete(self) -> None:
        """Deletes those files, and the folders that are then empty."""
        delete_matching(self.folder, self.is_ours)

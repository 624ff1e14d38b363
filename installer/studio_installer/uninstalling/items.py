"""A folder that `uninstall` empties of the installer's files."""

from pathlib import Path
from typing import NamedTuple

from studio_installer.util.deleting import PathFilter, delete_matching
from studio_installer.util.files import walk


class Item(NamedTuple):
    """A folder, and which of the paths in it may be deleted."""

    folder: Path
    is_ours: PathFilter

    def files(self) -> list[Path]:
        """Returns the files that would be deleted."""
        return [self.folder / path for path in walk(self.folder) if self.is_ours(path)]

    def delete(self) -> None:
        """Deletes those files, and the folders that are then empty."""
        delete_matching(self.folder, self.is_ours)

"""The files that sources offer, and the packages of a lock."""

from typing import Literal, NamedTuple


class PackageFile(NamedTuple):
    name: str
    version: str
    filename: str
    url: str
    source: str = ""
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


class LockedPackage(NamedTuple):
    name: str
    version: str
    kind: Literal["wheel", "sdist", "archive", "vcs", "directory", "adopted"]
    """`adopted` was in the venv already, and no source offers it."""
    url: str = ""
    filename: str = ""
    sha256: str | None = None
    size: int | None = None
    source: str = ""
    commit: str | None = None
    subdirectory: str | None = None
    editable: bool = False
    stamp: str = ""
    needed_by: tuple[str, ...] = ()
    asked_as: str | None = None
    """The key of the need that named it by URL."""

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def tree(self) -> tuple[object, ...]:
        """What identifies a source tree."""
        return self.url, self.commit, self.subdirectory, self.editable, self.stamp

    def as_file(self) -> PackageFile:
        return PackageFile(
            self.name, self.version, self.filename, self.url, self.source, self.sha256, self.size
        )

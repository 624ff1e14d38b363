"""Package sources, the files that they offer, and the packages of a lock file."""

import datetime
from collections.abc import Iterable
from typing import Literal, NamedTuple

from studio_installer.model.credentials import without_credentials
from studio_installer.model.requirements import Requirement
from studio_installer.model.urls import local_path
from studio_installer.model.versions import public_version, same_version, satisfies

INSTALLED = "installed"
"""The `source` of a metadata-only wheel that represents a package in the venv."""


class Source(NamedTuple):
    """A place to find packages: an index, a folder or page of links, or a list of URLs."""

    url: str
    """The URL, without credentials."""
    kind: Literal["index", "links", "list"] = "index"
    """A `list` is a local file that belongs to the tables, with the URLs of remote files."""
    optional: bool = False
    """If true, the run can do without this source, and does not wait long for it."""

    @property
    def remote(self) -> bool:
        """Whether using this source needs a network."""
        return self.kind == "list" or not self.url.startswith("file:")

    def __str__(self) -> str:
        return str(local_path(self.url) or self.url)


class PackageFile(NamedTuple):
    """A wheel or an sdist, as a source lists it."""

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
    """Whether the index serves its METADATA as a separate file (PEP 658)."""
    metadata_sha256: str | None = None
    upload_time: str | None = None
    other_hash: str | None = None
    """Such as `sha512:...`, if the listing has no SHA-256."""

    @property
    def is_wheel(self) -> bool:
        """Whether it installs without a build."""
        return self.filename.endswith(".whl")

    @property
    def upload_day(self) -> datetime.date | None:
        """The day on which it was uploaded, if its index reports that."""
        try:
            return datetime.date.fromisoformat((self.upload_time or "")[:10])
        except ValueError:
            return None


class LockedPackage(NamedTuple):
    """A package at the version, and from the place, that a resolution chose."""

    name: str
    version: str
    """Empty for a source tree that has not been built yet."""
    kind: Literal["wheel", "sdist", "archive", "vcs", "directory", "adopted"]
    """An `archive` was required by URL.

    An `adopted` package was in the venv already, and no source offers it.
    """
    url: str = ""
    # For a file:
    filename: str = ""
    sha256: str | None = None
    size: int | None = None
    source: str = ""
    # For a source tree:
    commit: str | None = None
    subdirectory: str | None = None
    editable: bool = False
    stamp: str = ""
    built_for: str = ""
    """The torch build and the GPUs, if it was built from source against them."""
    # Why it is here:
    needed_by: tuple[str, ...] = ()
    asked_as: str | None = None
    """The key of the requirement that specified it by URL."""

    @property
    def is_wheel(self) -> bool:
        """Whether it installs without a build."""
        return self.filename.endswith(".whl")

    @property
    def is_listed(self) -> bool:
        """Whether it was found by name, in an index or a folder of links."""
        return self.kind in ("wheel", "sdist")

    @property
    def is_source_tree(self) -> bool:
        """Whether it is built from a repository or a folder."""
        return self.kind in ("vcs", "directory")

    @property
    def listed_version(self) -> str:
        """The version in its wheel's name, where some projects add a label or a placeholder."""
        if not self.is_wheel or self.filename.count("-") < 4:
            return self.version
        _, version, *_ = self.filename.split("-")
        return version.lower().replace("_", ".")

    @property
    def is_misnamed(self) -> bool:
        """Whether the versions in its wheel's name and its metadata differ, ignoring labels."""
        return not same_version(public_version(self.listed_version), public_version(self.version))

    @property
    def tree(self) -> tuple[object, ...]:
        """The fields that identify its source tree."""
        return self.url, self.commit, self.subdirectory, self.editable, self.stamp

    def as_file(self) -> PackageFile:
        """Returns its file, as a source would list it."""
        return PackageFile(
            self.name,
            self.listed_version,
            self.filename,
            self.url,
            self.source,
            self.sha256,
            self.size,
        )

    def hashed_by(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """Returns the requirements that specify which hashes its file may have."""
        matching = []
        for item in requirements:
            if not (item.hashes or item.url):
                continue
            is_for_this_package = item.name == self.name or item.key == self.asked_as
            has_moved = item.may_move and not satisfies(self.listed_version, item.specifier)
            if is_for_this_package and item.allowed_hashes and not has_moved:
                matching.append(item)
        return matching


def locked_file(file: PackageFile) -> LockedPackage:
    """Converts a listed file to an entry of a lock file, without credentials."""
    if file.source == INSTALLED:
        return LockedPackage(file.name, file.version, "adopted")
    return LockedPackage(
        name=file.name,
        version=file.version,
        kind="wheel" if file.is_wheel else "sdist",
        url=without_credentials(file.url),
        filename=file.filename,
        sha256=file.sha256,
        size=file.size,
        source=without_credentials(file.source),
    )


def place_of(package: LockedPackage) -> str:
    """Returns a wheel's path in a bundle's folder of wheels.

    A wheel whose name another variant's wheel has taken lies in a subfolder, which its `url` names.
    """
    subfolder = f"{package.sha256!s:.12}/{package.filename}"
    return subfolder if package.url == subfolder else package.filename

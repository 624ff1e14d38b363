"""Fetches locked packages, and checks them against the hashes in the lock and the requirements."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from studio_installer.index.catalog import Catalog
from studio_installer.index.client import Index
from studio_installer.model.errors import InputError, InstallError, NetworkError
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.requirements import Requirement
from studio_installer.model.urls import local_path
from studio_installer.model.wording import human_size
from studio_installer.util.hashes import digest_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel


class Fetched(NamedTuple):
    """A locked package that is ready to be unpacked or built."""

    package: LockedPackage
    """The locked package, with its file's hash and size filled in."""
    path: Path | None
    """None for a source tree, which uv reads itself."""


def fetch_locked(
    package: LockedPackage,
    catalog: Catalog,
    requirements: Iterable[Requirement] = (),
) -> Fetched:
    """Fetches a package. If the locked URL fails, it tries the same file at another source."""
    if package.is_source_tree:
        return Fetched(package, None)
    try:
        path, file = _fetch_checked(package, package.as_file(), catalog.index)
    except (NetworkError, InputError) as error:
        other = _same_file_elsewhere(package, catalog)
        if other is None:
            raise error from None
        path, file = _fetch_checked(package, other, catalog.index)
    for requirement in package.hashed_by(requirements):
        _check_users_hashes(requirement, path, file)
    return Fetched(package._replace(sha256=file.sha256, size=file.size), path)


def download_sizes(packages: Iterable[LockedPackage], index: Index, run: Run) -> dict[str, int]:
    """Returns the size of each package that must be downloaded, and reports the total.

    A size that the server does not report counts as 0.
    """
    files = [package.as_file() for package in packages if package.filename]
    remote = [file for file in files if not index.is_local_file(file)]

    def size_of(file: PackageFile) -> tuple[str, int]:
        try:
            return file.name, index.size(file) or 0
        except InstallError:
            return file.name, 0

    sizes = dict(in_parallel(size_of, remote, run.cancel))
    if sizes and not index.offline:
        total = sum(sizes.values())
        count = "1 file" if len(sizes) == 1 else f"{len(sizes)} files"
        run.events.decision("download", f"To download: {count}, {human_size(total)}.", bytes=total)
    return sizes


def _same_file_elsewhere(package: LockedPackage, catalog: Catalog) -> PackageFile | None:
    if not package.is_listed:
        return None
    listed = [
        catalog.find(package.name, package.listed_version),
        *catalog.copies_of(package.as_file()),
    ]
    for other in filter(None, listed):
        if other.filename == package.filename and other.url != package.url:
            return other._replace(sha256=package.sha256 or other.sha256)
    return None


def _fetch_checked(
    package: LockedPackage, file: PackageFile, index: Index
) -> tuple[Path, PackageFile]:
    local = local_path(file.url)
    if local is not None and not local.is_file():
        raise InputError(
            f"{local} is gone, and {package.name} must be installed from it.",
            "Put it back, or pass its new folder to --find-links.",
        )
    path, fetched = index.fetch(file)
    if package.sha256 not in (None, fetched.sha256):
        raise InputError(
            f"{path} is damaged or was replaced: its hash is {fetched.sha256}, and the lock has "
            f"{package.sha256}.",
            "Copy it again. If it was replaced on purpose, use --upgrade.",
        )
    return path, fetched


def _check_users_hashes(requirement: Requirement, path: Path, file: PackageFile) -> None:
    algorithms = {text.partition(":")[0] for text in requirement.allowed_hashes}
    actual = {f"{name}:{digest_of(path, name).hex()}" for name in algorithms - {"sha256"}}
    if "sha256" in algorithms:
        actual.add(f"sha256:{file.sha256}")
    if actual.isdisjoint(requirement.allowed_hashes):
        raise InputError(
            f"{requirement.origin}: the hash of {file.filename} is {min(actual)}, which is not "
            "listed.",
            "If you trust this file, add its hash there.",
        )

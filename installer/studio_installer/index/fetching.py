"""Brings locked packages onto this machine, checked against the lock and the user's own hashes."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from studio_installer.index.catalog import Catalog
from studio_installer.index.sources import Sources
from studio_installer.model.errors import InputError, InstallError, NetworkError
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.requirements import Requirement
from studio_installer.model.urls import local_path
from studio_installer.model.wording import human_size
from studio_installer.util.hashes import digest_of
from studio_installer.util.tasks import in_parallel

# Measured on the default stack: its wheels unpack to about three times their size.
_EXPANSION = 2.5


def fetch(
    package: LockedPackage, catalog: Catalog, requirements: Sequence[Requirement] = ()
) -> tuple[LockedPackage, Path | None]:
    """If the lock's address fails, the same file from the current sources will do."""
    if package.kind in ("vcs", "directory"):
        return package, None
    try:
        path, file = _checked(package, package.as_file(), catalog.sources)
    except (NetworkError, InputError) as error:
        other = catalog.find(package.name, package.version) if package.kind != "archive" else None
        if other is None or other.filename != package.filename or other.url == package.url:
            raise error from None
        path, file = _checked(
            package, other._replace(sha256=package.sha256 or other.sha256), catalog.sources
        )
    for requirement in requirements:
        if requirement.hashes and package.name == requirement.name:
            algorithms = {text.partition(":")[0] for text in requirement.hashes}
            found = {
                f"{name}:{file.sha256 if name == 'sha256' else digest_of(path, name).hex()}"
                for name in algorithms
            }
            if found.isdisjoint(requirement.hashes):
                message = (
                    f"{requirement.origin}: the hash of {file.filename} is {min(found)}, which "
                    "is not listed."
                )
                raise InputError(message, "If you trust this file, add its hash there.")
    return package._replace(sha256=file.sha256, size=file.size), path


def _checked(
    package: LockedPackage, file: PackageFile, sources: Sources
) -> tuple[Path, PackageFile]:
    local = local_path(file.url)
    if local is not None and not local.is_file():
        raise InputError(
            f"{local} is gone, and {package.name} must be installed from it.",
            "Put it back, or name its new folder with --find-links.",
        )
    path, whole = sources.fetch(file)
    if package.sha256 not in (None, whole.sha256):
        raise InputError(
            f"{path} is damaged or was replaced: its hash is {whole.sha256}, and the lock has "
            f"{package.sha256}.",
            "Copy it again. If it was replaced on purpose, use --upgrade.",
        )
    return path, whole


def download_sizes(packages: Sequence[LockedPackage], sources: Sources) -> dict[str, int]:
    """Of those that are not here yet. A size that the server does not tell counts as 0."""
    remote = [p for p in packages if p.filename and not sources.is_here(p.as_file())]

    def size(package: LockedPackage) -> int:
        try:
            return sources.size(package.as_file()) or 0
        except InstallError:
            return 0

    sizes = dict(
        zip((p.name for p in remote), in_parallel(size, remote, sources.run.cancel), strict=True)
    )
    if sizes and not sources.offline:
        total = sum(sizes.values())
        message = (
            f"To download: {len(sizes)} {'file' if len(sizes) == 1 else 'files'}, "
            f"{human_size(total)}."
        )
        sources.run.events.decision("download", message, bytes=total)
    return sizes


def unpacked_size(package: LockedPackage, download: int, *, exact: bool) -> int:
    path = local_path(package.url)
    if path is None or not path.is_file():
        return int((package.size or download) * _EXPANSION)
    if exact and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(entry.file_size for entry in archive.infolist())
    return int(path.stat().st_size * _EXPANSION)

"""Runs uv to find installed Pythons, to list downloadable ones, and to unpack one."""

from pathlib import Path
from urllib.parse import unquote

from studio_installer.model.errors import DiskError
from studio_installer.model.pythons import PythonDownload
from studio_installer.util.deleting import delete_scratch
from studio_installer.util.files import link_or_copy
from studio_installer.util.locations import temporary_cache
from studio_installer.util.locks import has_locks
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.command import run_uv
from studio_installer.uv.python_list import read_python_listing, write_python_list

_LIST = ("python", "list", "--output-format=json", "--quiet")
_INSTALL = ("python", "install", "--offline", "--no-bin", "--no-registry")


def list_pythons(run: Run) -> dict[str, str]:
    """Returns the path and version of each installed Python that uv knows of."""
    return messages.python_versions(run_uv(run, [*_LIST, "--only-installed"]).output)


def list_downloads(run: Run) -> list[PythonDownload]:
    """Returns uv's built-in list of Python downloads for all platforms. This needs no network."""
    every = ("--only-downloads", "--all-versions", "--all-platforms", "--all-arches")
    listing = run_uv(run, [*_LIST, *every], variables={"UV_PYTHON_DOWNLOADS": "manual"})
    if listing.status != 0:
        message = f"uv could not list the Pythons to fetch:\n{messages.complaint(listing.output)}"
        raise DiskError(message, "Fix that, or install the Python yourself.")
    return read_python_listing(listing.output)


def unpack_python(download: PythonDownload, archive: Path, folder: Path, run: Run) -> bool:
    """Unpacks an archive to `folder / download.key`. Returns False if the archive is damaged."""
    mirror = run.new_folder()
    if download.sha256 is None:
        link_or_copy(archive, mirror / unquote(download.path))
        source = f"--mirror={mirror.as_uri()}"
    else:
        listed = write_python_list([download._replace(url=archive.as_uri())])
        (mirror / "list.json").write_bytes(listed)
        source = f"--python-downloads-json-url={(mirror / 'list.json').as_uri()}"
    arguments: list[str | Path] = [*_INSTALL, source, "--install-dir", folder, download.key]
    variables = {"UV_PYTHON_DOWNLOADS": "manual"}
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / ".lock"
    lock.touch()
    if not has_locks(lock):
        # uv always locks this file, although no other process uses the folder.
        delete_scratch(lock)
        lockable = temporary_cache() / "python.lock"
        lockable.touch()
        lock.symlink_to(lockable)
    status, output = run_uv(run, arguments, variables=variables, writes_to=folder)
    if status != 0 and not messages.is_bad_archive(output):
        message = f"Python {download.version} could not be unpacked:\n{messages.complaint(output)}"
        raise DiskError(message, f"Check the permissions of {folder}, or use --python-dir.")
    return status == 0

"""Fetches a Python, or repairs one that was fetched. Many venvs and many runs may share it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from studio_installer.index import open_index
from studio_installer.model.errors import DiskError, InputError, NeedsPythonError, NetworkError
from studio_installer.model.goal import Config
from studio_installer.model.host import Host
from studio_installer.model.installed import HASH, UNKNOWN_FILE
from studio_installer.model.layout import RECORDS_FOLDER
from studio_installer.model.pythons import PythonDownload
from studio_installer.model.urls import host_of, local_path
from studio_installer.pythons import folder as fetched_pythons
from studio_installer.pythons.initial import python_at
from studio_installer.pythons.sources import (
    download_urls,
    python_dir,
    python_downloads,
    python_unavailable_error,
)
from studio_installer.state import folder_manifest
from studio_installer.state.users import python_register
from studio_installer.transaction.changing import change_folder
from studio_installer.transaction.journal import Transaction
from studio_installer.transaction.renaming import rename
from studio_installer.util.cache import discard_cached
from studio_installer.util.files import walk
from studio_installer.util.locations import require_programs_run
from studio_installer.util.run import Run
from studio_installer.uv.pythons import unpack_python
from studio_installer.venv.integrity import hashed_records


def fetch_python(download: PythonDownload, machine: Host, config: Config, run: Run) -> None:
    """Installs or repairs a Python in the folder of fetched Pythons, unless it is intact already.

    Another run may have just fetched it.
    """
    home = python_dir(config, run) / download.key
    require_programs_run(home, "--python-dir")
    with _changing(home.parent, run) as tx:
        if home.is_dir():
            _repair(home, download, machine, config, tx, run)
        else:
            staged = _stage(download, machine, config, tx, run)
            python_at(str(home.parent / staged), config, run)
            files = folder_manifest.present_files(home.parent / staged)
            # A single rename needs no journal, so it is never undone while a venv is using it.
            rename(home.parent, staged, home.name)
            folder_manifest.record_files(home, files)
            python_register(home).mkdir(exist_ok=True)
    python_at(str(home), config, run)


def repair_python(home: Path, machine: Host, config: Config, run: Run) -> None:
    """Restores the damaged files of a fetched Python."""
    with _changing(home.parent, run) as tx:
        # Locking the folder also undoes any killed run, which may have removed the damage.
        if not folder_manifest.damaged_files(home, deep=True):
            return
        listed = python_downloads(config, run)
        download = next((each for each in listed if each.key == home.name), None)
        if download is None:
            message = f"The Python in {home} is damaged, and no list of Pythons has it."
            raise InputError(message, "Pass its --python-mirror and --python-list, or delete it.")
        _repair(home, download, machine, config, tx, run)


def adopt_python(executable: str, config: Config, run: Run) -> None:
    """Records the files of a Python that a starter fetched, so that it is audited too."""
    home = fetched_pythons.home_of(executable)
    is_in_python_dir = (
        home is not None and home.parent.resolve() == python_dir(config, run).resolve()
    )
    if home and is_in_python_dir and folder_manifest.recorded_files(home) is None:
        with contextlib.suppress(DiskError):
            folder_manifest.record_files(home, folder_manifest.present_files(home))


def unpack_checked(
    download: PythonDownload, folder: Path, machine: Host, config: Config, run: Run
) -> Path:
    """Downloads a Python's archive, checks its hash and unpacks it. Returns the archive's path."""
    failures: list[NetworkError | NeedsPythonError] = []
    for url in download_urls(download, config, run):
        try:
            archive = _archive(download, url, machine, config, run)
        except (NetworkError, NeedsPythonError) as error:
            failures.append(error)
            continue
        if unpack_python(download, archive, folder, run):
            return archive
        if local_path(url) is None:
            discard_cached(run.cache, archive)
        message = f"{archive.name} from {host_of(url) or archive.parent} has the wrong hash."
        failures.append(NetworkError(message, "A proxy or mirror may have a bad copy."))
    if isinstance(failures[0], NeedsPythonError):
        raise failures[0]
    raise NetworkError(
        f"Python {download.version} could not be fetched. {failures[0].message}",
        f"{failures[0].fix} Or pass --python-mirror, or install that Python yourself.",
    )


@contextlib.contextmanager
def _changing(folder: Path, run: Run) -> Iterator[Transaction]:
    """Changes the folder of Pythons in a transaction, after waiting for any other run."""
    (folder / RECORDS_FOLDER).mkdir(parents=True, exist_ok=True)
    with run.exclusively(folder / RECORDS_FOLDER / "fetch.lock"), change_folder(folder, run) as tx:
        yield tx
        tx.commit()


def _repair(
    home: Path, download: PythonDownload, machine: Host, config: Config, tx: Transaction, run: Run
) -> None:
    """Replaces only the damaged files, because running programs may be using the others."""
    recorded = folder_manifest.recorded_files(home)
    damaged = folder_manifest.damaged_files(home, deep=True).keys()
    if recorded and not damaged:
        return
    staged = _stage(download, machine, config, tx, run)
    pristine = folder_manifest.present_files(home.parent / staged)
    present = folder_manifest.present_files(home)
    differing = [
        path for path in pristine if present.get(path, UNKNOWN_FILE)[HASH] != pristine[path][HASH]
    ]
    paths = sorted({*differing, *(damaged & pristine.keys())})
    own_files = {f"{home.name}/{path}": record for path, record in (recorded or {}).items()}
    tx.displace([f"{home.name}/{path}" for path in paths], own_files)
    tx.move([(f"{staged}/{path}", f"{home.name}/{path}") for path in paths])
    folder_manifest.record_files(home, hashed_records(home, pristine))


def _stage(
    download: PythonDownload, machine: Host, config: Config, tx: Transaction, run: Run
) -> str:
    """Unpacks a Python into a staging folder. Returns its path relative to `tx.root`."""
    run.events.decision("python", f"Fetching Python {download.version} into {tx.root}.")
    staging = tx.new_staging()
    unpack_checked(download, tx.root / staging, machine, config, run)
    staged = f"{staging}/{download.key}"
    # uv writes the staging path into files that source builds read. Make it the final path.
    for path in (tx.root / staged / name for name in walk(tx.root / staged)):
        if path.match("_sysconfigdata*.py") or path.match("*.pc"):
            path.write_bytes(path.read_bytes().replace(f"/{staging}/".encode(), b"/"))
    return staged


def _archive(download: PythonDownload, url: str, machine: Host, config: Config, run: Run) -> Path:
    if (local := local_path(url)) and not local.is_file():
        raise NetworkError(f"{local} does not exist.", "Check --python-mirror.")
    index = open_index(config.request, machine, config.tables, run, offline=config.offline)
    try:
        return index.download(url, download.sha256, title="python")
    except NetworkError as error:
        if not config.offline:
            raise
        message = f"Python {download.short} is missing or damaged, and its archive is not cached."
        raise python_unavailable_error(message, download.short, config, run) from error

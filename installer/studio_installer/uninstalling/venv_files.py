"""Tells the files that installers put into a venv from those that the user put there or edited."""

from studio_installer.model.installed import HASH, FileRecord, file_record, files_of
from studio_installer.model.layout import (
    LOCK_FILE,
    RECORD_FILES,
    RECORDS_FOLDER,
    RUN_CLAIM,
    RUN_LOCK,
    RUN_OWNER,
    STEPS_FILE,
    Venv,
    site_packages,
)
from studio_installer.model.state import State
from studio_installer.state.loading import is_lock_file_unchanged, load_manifest
from studio_installer.transaction.sweeping import is_unedited, stat_records
from studio_installer.uninstalling.items import Item
from studio_installer.util.deleting import is_folder_path
from studio_installer.util.files import is_link, list_folder, on_disk
from studio_installer.venv.distributions import is_bytecode, is_metadata_folder, read_dist
from studio_installer.venv.scaffold import scaffold_files

RECORDS = (*RECORD_FILES, STEPS_FILE, RUN_OWNER, RUN_LOCK, RUN_CLAIM)
"""These go last, so that a run which is killed halfway can be repeated."""


def venv_item(venv: Venv, state: State) -> Item:
    """Returns the venv without its records. Packages from pip count as part of it."""
    files = _installed_files(venv, state)

    def is_ours(path: str) -> bool:
        if is_folder_path(path):
            return path not in ("", f"{RECORDS_FOLDER}/")
        return is_bytecode(path) or (
            path in files and is_unedited(on_disk(venv.root, path), files[path])
        )

    return Item(venv.root, is_ours)


def _installed_files(venv: Venv, state: State) -> dict[str, FileRecord]:
    root, site = venv.root, site_packages(state.resolution.python)
    manifest = load_manifest(venv)
    folders = filter(is_metadata_folder, list_folder(root / site))
    # A RECORD also describes what pip installed, and knows a patched file's original content.
    files = files_of(manifest.dists.values()) if manifest else {}
    for path, record in files_of(read_dist(root, f"{site}/{name}") for name in folders).items():
        if path not in files or record[HASH] not in (None, files[path][HASH]):
            files[path] = record
    scaffold = scaffold_files(venv, site)
    written = {path: file_record(digest=digest) for path, digest in state.written.items()}
    # In an adopted venv, what its maker wrote is not known, and cannot be told from an edit.
    unknown = (path for path in scaffold.editable if path not in written)
    links = [path for path in ("lib64",) if is_link(root / path)]
    lock = [LOCK_FILE] if is_lock_file_unchanged(venv, state) else []
    always = [*scaffold.pythons, *scaffold.others, *unknown, *links, *lock]
    return files | written | stat_records(root, always)

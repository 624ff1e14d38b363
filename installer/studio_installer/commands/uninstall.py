"""`uninstall`: lists, or with --yes deletes, a venv and whatever only that venv uses."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio_installer.model.errors import DiskError, InputError
from studio_installer.model.layout import PYTHON, UNFINISHED, Venv
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.model.state import State
from studio_installer.model.wording import human_size
from studio_installer.pythons.folder import home_of
from studio_installer.stages.running_jobs import require_idle
from studio_installer.state.folder_manifest import manifest_path
from studio_installer.state.loading import load_state
from studio_installer.state.users import cache_register, entry_of, python_register
from studio_installer.transaction.sweeping import sweep, work_folders
from studio_installer.transaction.target_venv import lock_and_recover, lock_for_reading
from studio_installer.uninstalling.items import Item
from studio_installer.uninstalling.shared_files import cache_items, python_item, unshared_packages
from studio_installer.uninstalling.venv_files import RECORDS, venv_item
from studio_installer.util.cache import discard_cached
from studio_installer.util.deleting import delete_empty_folders, delete_record
from studio_installer.util.files import walk, write_atomically
from studio_installer.util.run import Run
from studio_installer.uv.cache import unpacked_marker

_SHOWN = 5


def uninstall(options: RunOptions, run: Run) -> Printed:
    """Returns what belongs to the venv, with sizes. It is deleted only with --yes."""
    if options.yes:
        run.own_cache()
    with (lock_and_recover if options.yes else lock_for_reading)(options, run) as venv:
        state = load_state(venv)
        if state is None:
            raise InputError(
                f"{venv.root} is not a venv that this installer has completed.",
                "Name one with --venv. To be rid of any other, delete its folder.",
            )
        own, python = venv_item(venv, state), python_item(venv, state)
        cached = list(cache_items(venv, state, run))
        for_rollback = (Item(venv.records / name, lambda _: True) for name in work_folders(venv))
        groups = {venv.root: [own, *for_rollback], run.cache: cached}
        sizes = _sizes(groups | ({python.folder: [python]} if python else {}))
        lines = [f"  {human_size(size):>10}  {folder}" for folder, size in sizes.items() if size]
        items = tuple((folder, size) for folder, size in sizes.items() if size)
        if not options.yes:
            heading = "These belong to this venv alone. Of the cache, only its share is counted."
            closing = "Nothing was deleted. `uninstall --yes` deletes them, except your own files."
            return Printed("\n".join([heading, *lines, closing]), items=items)
        if not options.even_if_running:
            require_idle(venv, run, options.seconds_for_jobs)
        _delete_venv(venv, own)
        _delete_share_of_cache(venv, state, cached, run)
    _delete_records(venv)
    _let_go_of_python(venv, state, python)
    return Printed("\n".join(["Deleted:", *lines, *_about_files_left(venv)]), items=items)


def _sizes(groups: Mapping[Path, Sequence[Item]]) -> dict[Path, int]:
    """Returns the bytes in each group. A file that has several links counts only in the first."""
    seen: set[tuple[int, int]] = set()
    sizes = dict.fromkeys(groups, 0)
    for folder, items in groups.items():
        for status in (path.lstat() for item in items for path in item.files()):
            if (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                sizes[folder] += status.st_size
    return sizes


def _delete_venv(venv: Venv, own: Item) -> None:
    sweep(venv, keep=None)
    own.delete()
    # On Windows, the venv's own command runs on the venv's Python, which then cannot be deleted.
    is_running = Path(sys.executable).is_relative_to(venv.root)
    left = [path for path in walk(venv.root) if own.is_ours(path)]
    if left and not (is_running and set(left) <= {PYTHON}):
        raise DiskError(
            f"{venv.root / left[0]} could not be deleted.",
            "Check its permissions, close programs that use it, and run this again.",
        )


def _delete_share_of_cache(venv: Venv, state: State, items: Sequence[Item], run: Run) -> None:
    for package in unshared_packages(venv, state, run):
        discard_cached(run.cache, unpacked_marker(package, run))
    for item in items:
        item.delete()
    discard_cached(run.cache, entry_of(venv.root, cache_register(run.cache)))


def _delete_records(venv: Venv) -> None:
    for name in RECORDS:
        delete_record(venv.root / name)
    delete_empty_folders(venv.root)
    if walk(venv.root):
        # With this mark, a later install accepts the folder although the user's files are in it.
        write_atomically(venv.root / UNFINISHED, b"")


def _let_go_of_python(venv: Venv, state: State, unused: Item | None) -> None:
    home = home_of(state.interpreter)
    if home is None:
        return
    delete_record(entry_of(venv.root, python_register(home)))
    if unused is not None:
        unused.delete()
        delete_record(manifest_path(home))
        delete_empty_folders(python_register(home))


def _about_files_left(venv: Venv) -> list[str]:
    left = sorted(set(walk(venv.root)) - {UNFINISHED})
    if not left:
        return []
    more = [f"  and {len(left) - _SHOWN} more"] if len(left) > _SHOWN else []
    heading = f"These may be yours, and are still in {venv.root}:"
    return [heading, *(f"  {path}" for path in left[:_SHOWN]), *more]

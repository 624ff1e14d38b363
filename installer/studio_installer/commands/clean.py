"""`clean`: deletes the cache, and the packages that a venv keeps for `rollback`."""

from studio_installer.model.layout import SET_ASIDE
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.model.wording import human_size
from studio_installer.transaction.changing import report_set_aside
from studio_installer.transaction.sweeping import sweep, work_folders
from studio_installer.transaction.target_venv import lock_and_recover
from studio_installer.util.cache import empty_cache
from studio_installer.util.files import files_below, unshared_size
from studio_installer.util.run import Run
from studio_installer.uv.cache import UV_CACHE_SHAPES
from studio_installer.uv.command import cache_for_uv


def clean(options: RunOptions, run: Run) -> Printed:
    """Deletes the cache and the previous generation, and reports how much space that freed.

    It refuses if another run is using the cache.
    """
    run.own_cache()
    with lock_and_recover(options, run) as venv:
        kept = (venv.records / name for name in work_folders(venv))
        freed = unshared_size(files_below(*kept))
        report_set_aside(sweep(venv, keep=None), venv, run)
    freed += sum(empty_cache(cache, UV_CACHE_SHAPES) for cache in {run.cache, cache_for_uv(run)})
    lines = [
        f"Removed the cache in {run.cache}, and what {venv.root} kept for rollback.",
        f"That freed {human_size(freed)}. Files that a venv shares with the cache stay on disk.",
    ]
    if (aside := venv.root / SET_ASIDE).exists():
        size = human_size(unshared_size(files_below(aside)))
        lines.append(
            f"{aside} ({size}) contains files that may be yours, so they were not deleted. "
            "Look through it, then delete it."
        )
    return Printed("\n".join(lines))

"""`clean`: frees the cache, and the versions that a venv keeps for rollback."""

from studio_installer.model.layout import SET_ASIDE
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Printed
from studio_installer.model.wording import human_size
from studio_installer.pipeline.locking import lock_and_recover
from studio_installer.util.files import remove_tree, unshared_size
from studio_installer.util.run import Run
from studio_installer.uv.cache import clear_uv_cache
from studio_installer.venv import journal

# The tools stay: they are small, and without them no run could start offline.
_CACHES = ("wheels", "partial", "metadata", "hashes", "sources", "bytecode", "unpacked", "profiles")


def clean(options: RunOptions, run: Run) -> Printed:
    """Removes both, unless another run is using the cache, and says how much that freed."""
    run.own_cache()
    with lock_and_recover(options, run) as venv:
        kept = [venv.ours / name for name in journal.work_folders(venv)]
        freed = unshared_size([*kept, *(run.cache / name for name in (*_CACHES, "uv"))])
        journal.sweep(venv, keep=None)
    clear_uv_cache(run)
    for name in _CACHES:
        remove_tree(run.cache / name)
    lines = [
        f"Removed the cache in {run.cache}, and what {venv.root} kept for rollback.",
        f"That freed {human_size(freed)}. Files that a venv shares with the cache stay on disk.",
    ]
    if (aside := venv.root / SET_ASIDE).exists():
        lines.append(
            f"{aside} ({human_size(unshared_size([aside]))}) holds files that were not ours; "
            "delete it when you have looked."
        )
    return Printed("\n".join(lines))

"""uv's cache of unpacked wheels. Venvs link to its binaries, so damage there is damage here."""

import re
import shutil
import stat
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio_installer.index import Fetched
from studio_installer.model.installed import MODE, UNKNOWN_FILE, Dist, FileRecord, content_only
from studio_installer.model.packages import LockedPackage
from studio_installer.util.files import walk
from studio_installer.util.hashes import sha256_of
from studio_installer.util.run import Run
from studio_installer.uv.command import cache_for_uv, run_uv
from studio_installer.venv import integrity
from studio_installer.venv.distributions import BY_INSTALLERS

# The entries of uv's buckets. `uv cache clean` would delete whatever else the folder holds too.
UV_CACHE_SHAPES = (
    r"uv/(archive|interpreter)-v\d+/[\w-]{16,21}/.*",
    r"uv/[a-z-]+-v\d+/(index|pypi|url|path|editable|git|db|checkouts|locks|html)/.*",
    r"uv/[a-z-]+-v\d+/(\.git|\.gitignore)?",
)


def mark_of(package: LockedPackage, run: Run) -> Path:
    """Returns our note of a wheel. It says that uv has unpacked it."""
    return run.cache / "unpacked" / (package.sha256 or "none")[:20]


def is_unpacked(package: LockedPackage, run: Run) -> bool:
    """Whether uv has unpacked this very wheel before."""
    return mark_of(package, run).exists()


def cache_key(package: LockedPackage) -> str:
    """Returns a made-up index for a file. uv files its cache by index, and this one is its hash.

    Two wheels can share a name, but never a hash.
    """
    return f"https://{(package.sha256 or '')[:20]}.invalid/"


def evict(names: Sequence[str], run: Run) -> bool:
    """Removes some packages from uv's cache. Returns whether that worked."""
    run.events.log(f"evicting from uv's cache: {list(names)}")
    # Otherwise it waits for every other uv, also for one that is waiting for this build.
    return run_uv(run, ["cache", "clean", "--force", *names]).status == 0


def unpacked_copies(installed: Dist, run: Run) -> list[Path]:
    """Returns the folders in which uv has unpacked a wheel of a package's version."""
    info = installed.info.rpartition("/")[2]
    return [found.parent for found in (cache_for_uv(run) / "uv").glob(f"archive-v*/*/{info}")]


def repack(package: LockedPackage, installed: Dist, run: Run) -> Fetched | None:
    """Makes a wheel from uv's unpacked copy, if that holds the very files that were installed.

    It is a repair's last resort when the wheel itself is gone.
    """
    site = installed.site
    expected = {
        path.removeprefix(f"{site}/"): record
        for path, record in installed.files.items()
        if path.startswith(site) and not BY_INSTALLERS.search(path)
    }
    contents = {member: content_only(record) for member, record in expected.items()}
    for folder in unpacked_copies(installed, run):
        if not integrity.compare(folder, contents, deep=True).damaged:
            wheel = run.new_folder() / package.filename
            _pack(folder, expected, wheel)
            return Fetched(package._replace(sha256=sha256_of(wheel), size=None), wheel)
    return None


def _pack(folder: Path, expected: Mapping[str, FileRecord], wheel: Path) -> None:
    """Packs the expected files with their recorded modes, and the RECORD and `.data` folder."""
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in walk(folder):
            if path in expected or re.match(r"[^/]+\.(data/|dist-info/RECORD$)", path):
                entry = zipfile.ZipInfo.from_file(folder / path, path, strict_timestamps=False)
                if mode := expected.get(path, UNKNOWN_FILE)[MODE]:
                    entry.external_attr = (stat.S_IFREG | mode) << 16
                with open(folder / path, "rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)

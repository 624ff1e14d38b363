"""Inspects and cleans uv's cache of unpacked wheels.

Venvs link to the binaries in that cache, so damage to one copy is damage to the other.
"""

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

# The paths that uv creates in its cache. `uv cache clean` would delete other files there too.
UV_CACHE_SHAPES = (
    r"uv/(archive|interpreter)-v\d+/[\w-]{16,21}/.*",
    r"uv/[a-z-]+-v\d+/(index|pypi|url|path|editable|git|db|checkouts|locks|html)/.*",
    r"uv/[a-z-]+-v\d+/(\.git|\.gitignore)?",
)


def unpacked_marker(package: LockedPackage, run: Run) -> Path:
    """Returns the path of the marker file which records that uv has unpacked a wheel."""
    return run.cache / "unpacked" / (package.sha256 or "none")[:20]


def is_unpacked(package: LockedPackage, run: Run) -> bool:
    """Whether uv has unpacked a wheel with this hash before."""
    return unpacked_marker(package, run).exists()


def cache_key(package: LockedPackage) -> str:
    """Returns a made-up index URL that contains a file's hash.

    uv organizes its cache by index, so this keeps apart two different wheels of the same name.
    """
    return f"https://{(package.sha256 or '')[:20]}.invalid/"


def evict(names: Sequence[str], run: Run) -> bool:
    """Removes packages from uv's cache. Returns whether that succeeded."""
    run.events.log(f"evicting from uv's cache: {list(names)}")
    # Without --force it waits for every other uv process, even one that is waiting for this build.
    return run_uv(run, ["cache", "clean", "--force", *names]).status == 0


def unpacked_copies(installed: Dist, run: Run) -> list[Path]:
    """Returns the folders in which uv has unpacked a wheel of a package's version."""
    info = installed.info.rpartition("/")[2]
    matches = (cache_for_uv(run) / "uv").glob(f"archive-v*/*/{info}")
    return [match.parent for match in matches]


def repack(package: LockedPackage, installed: Dist, run: Run) -> Fetched | None:
    """Rebuilds a wheel from uv's unpacked copy, if that has exactly the installed contents.

    This is a repair's last resort when the wheel itself is gone.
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

"""Where the installer's own files are: in a checkout, a bundle or an installed wheel."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.errors import DiskError
from studio_installer.util.files import absolute

PACKAGE = Path(__file__).parent.parent
ROOT = PACKAGE.parent.parent
BUNDLE_FILE = "bundle.json"
BUNDLED_PYTHON_LIST = "python/list.json"
"""The list of Pythons in a bundle that includes one. Its folder also serves as a mirror."""


def constraints_folder() -> Path:
    """Returns the folder of the shipped constraint files."""
    packaged = PACKAGE / "constraints"
    return packaged if packaged.is_dir() else ROOT / "constraints"


def launchers_folder() -> Path:
    """Returns the folder of install.py and the starters."""
    packaged = PACKAGE / "launcher"
    return packaged if packaged.is_dir() else ROOT


def bundle_folder() -> Path | None:
    """Returns the bundle that this copy of the installer is part of, if any."""
    return ROOT if (ROOT / BUNDLE_FILE).is_file() else None


def default_cache(environ: Mapping[str, str]) -> Path:
    """Returns the platform's usual location for the installer's cache.

    This uses no third-party library, because the bootstrap needs it before any is available.
    """
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        base = Path(environ.get("LOCALAPPDATA") or home / "AppData" / "Local")
    elif sys.platform == "darwin":
        base = home / "Library" / "Caches"
    else:
        base = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    return base / "studio-installer"


def default_python_dir(environ: Mapping[str, str]) -> Path:
    """Returns where fetched Pythons are kept.

    Venvs depend on them, so this is outside the cache.
    """
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        base = Path(environ.get("LOCALAPPDATA") or home / "AppData" / "Local") / "Programs"
    else:
        base = Path(environ.get("XDG_DATA_HOME") or home / ".local" / "share")
    return base / "studio-installer" / "python"


def cache_in(folder: str) -> Path:
    """Returns the installer's folder inside --cache-dir, which may contain other things."""
    path = Path(absolute(folder))
    return path if path.name == "studio-installer" else path / "studio-installer"


def home_if_none(cache: Path) -> dict[str, str]:
    """Returns a HOME variable for a user who has no home, as under `docker run --user`."""
    return {"HOME": str(cache)} if os.path.expanduser("~") == "~" else {}


def writable_cache(environ: Mapping[str, str]) -> Path:
    """Returns the default cache, or a temporary one if that is read-only or mounted noexec.

    Both are common for home folders on clusters.
    """
    cache = default_cache(environ)
    existing = nearest_existing(cache)
    is_writable = cache.is_absolute() and existing.is_dir() and os.access(existing, os.W_OK)
    if is_writable and programs_run(cache):
        return cache
    return temporary_cache()


def temporary_cache() -> Path:
    """Returns a cache that is private to this user, in the system's temporary folder."""
    if sys.platform == "win32":
        return Path(tempfile.gettempdir(), "studio-installer")
    private = Path(tempfile.gettempdir(), f"studio-installer-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    # Code is run from the cache, so a folder that another user made must not be used.
    return private if private.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp())


def nearest_existing(path: Path) -> Path:
    """Returns a path if it exists, and else the nearest folder above it that does."""
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder)), path)


def programs_run(folder: Path) -> bool:
    """Whether a folder's disk is mounted so that programs and libraries on it can be run."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return not os.statvfs(nearest_existing(folder)).f_flag & os.ST_NOEXEC
    return True


def require_programs_run(folder: Path, option: str) -> None:
    """Raises DiskError for a folder on a noexec mount. `option` is the flag that moves it."""
    if not programs_run(folder):
        raise DiskError(
            f"{folder} is on a disk that is mounted noexec, so no program in it can be executed.",
            f"Choose a folder on another disk with {option}.",
        )


def real_store_path(folder: Path, marker: str) -> Path:
    """Returns the path under which other programs can find a folder of the installer's.

    Windows redirects what the Microsoft Store's Python writes to AppData, and only that Python sees
    it at the original path. The redirection can be resolved only for a file, so this creates the
    file `marker` in the folder.
    """
    if "WindowsApps" not in sys.base_prefix or "appdata" not in str(folder).lower():
        return folder
    path = folder / marker
    path.parent.mkdir(parents=True, exist_ok=True)
    open(path, "ab").close()
    return Path(os.path.realpath(path)).parents[marker.count("/")]

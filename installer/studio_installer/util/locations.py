"""Where the installer's own files are: in a checkout, a bundle or an installed wheel."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
ROOT = PACKAGE.parent.parent
BUNDLE_FILE = "bundle.json"


def constraints_folder() -> Path:
    """Returns the folder of the shipped constraint files."""
    packaged = PACKAGE / "constraints"
    return packaged if packaged.is_dir() else ROOT / "constraints"


def bundle_folder() -> Path | None:
    """Returns the bundle that this copy of the installer is part of, if any."""
    return ROOT if (ROOT / BUNDLE_FILE).is_file() else None


def default_cache(environ: Mapping[str, str]) -> Path:
    """Returns the platform's place for our cache. The bootstrap needs it before any library."""
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        base = Path(environ.get("LOCALAPPDATA") or home / "AppData" / "Local")
    elif sys.platform == "darwin":
        base = home / "Library" / "Caches"
    else:
        base = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    return base / "studio-installer"


def cache_in(folder: str) -> Path:
    """Returns our own folder inside --cache-dir, which may hold other things."""
    path = Path(os.path.abspath(folder))
    return path if path.name == "studio-installer" else path / "studio-installer"


def writable_cache(environ: Mapping[str, str]) -> Path:
    """Returns the default cache or, as cluster homes are often read-only, a temporary one."""
    cache = default_cache(environ)
    existing = next((path for path in (cache, *cache.parents) if os.path.exists(path)), cache)
    if cache.is_absolute() and existing.is_dir() and os.access(existing, os.W_OK):
        return cache
    import tempfile

    if sys.platform == "win32":
        return Path(tempfile.gettempdir(), "studio-installer")
    private = Path(tempfile.gettempdir(), f"studio-installer-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    # Code is run from the cache, so one that another user made is not ours to use.
    return private if private.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp())

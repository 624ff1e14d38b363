"""Finds downloads in pip's own cache, as many users have tried pip first. It is only read."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from studio_installer.model.credentials import without_userinfo
from studio_installer.model.packages import PackageFile
from studio_installer.util import pip_internals
from studio_installer.util.files import absolute


def pip_cache_folder(pip: Mapping[str, str]) -> Path | None:
    """Returns the folder of pip's downloads under these settings, or None if it has no cache."""
    # pip switches its cache off for any value of this setting, even "false".
    if "no-cache-dir" in pip:
        return None
    folder = pip.get("cache-dir") or pip_internals.default_cache()
    return Path(absolute(folder), "http-v2") if folder else None


def in_pips_cache(file: PackageFile, folder: Path | None) -> Path | None:
    """Returns what pip downloaded from a file's URL. The caller must check its hash."""
    if folder is None or file.sha256 is None:
        return None
    key = hashlib.sha224(without_userinfo(file.url).encode()).hexdigest()
    path = folder.joinpath(*key[:5], f"{key}.body")
    return path if os.path.isfile(path) else None

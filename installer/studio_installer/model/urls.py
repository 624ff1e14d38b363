"""Extracts paths, file names and other parts from URLs."""

import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit


def local_path(url: str) -> Path | None:
    """Returns the path of a file: URL, and None for any other."""
    if not url.startswith("file:"):
        return None
    parts = urlsplit(url)
    path = unquote(parts.path, errors="surrogateescape")
    if parts.netloc not in ("", "localhost"):
        return Path(f"//{parts.netloc}{path}")
    # On Windows, the path of file:///C:/wheels has a slash before its drive.
    has_drive = sys.platform == "win32" and path[2:3] == ":"
    return Path(path[1:] if has_drive else path)


def filename_of(url: str) -> str:
    """Returns the last part of a URL's path."""
    path = url.partition("#")[0].partition("?")[0]
    return unquote(path.rpartition("/")[2]).replace("\\", "/").rpartition("/")[2]


def fragment_value(url: str, key: str) -> str | None:
    """Returns one value of a URL's fragment, such as `#sha256=...`."""
    for part in url.partition("#")[2].split("&"):
        name, _, value = part.partition("=")
        if name == key:
            return unquote(value)
    return None


def revision_in(url: str) -> str:
    """Returns the branch, tag or commit in a repository's URL, or an empty string."""
    path = url.partition("#")[0].partition("://")[2].partition("/")[2]
    return unquote(path.partition("@")[2])


def host_of(url: str) -> str:
    """Returns a URL's host with its port, and without credentials."""
    return url.partition("://")[2].partition("/")[0].rpartition("@")[2].lower()


def is_url(text: str) -> bool:
    """Whether the text is a URL, and not a path like C:/wheels. A leading `${` counts as a URL."""
    if text.startswith("${"):
        return True
    scheme, separator, _ = text.partition(":")
    return bool(separator) and ("://" in text or scheme == "file") and len(scheme) > 1

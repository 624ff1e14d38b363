"""URLs and the paths that they stand for."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit


def local_path(url: str) -> Path | None:
    if not url.startswith("file:"):
        return None
    parts = urlsplit(url)
    path = unquote(parts.path, errors="surrogateescape")
    if parts.netloc not in ("", "localhost"):
        return Path(f"//{parts.netloc}{path}")
    return Path(path[1:] if os.name == "nt" and path[2:3] == ":" else path)


def filename_of(url: str) -> str:
    path = url.partition("#")[0].partition("?")[0]
    return unquote(path.rpartition("/")[2]).replace("\\", "/").rpartition("/")[2]


def fragment_value(url: str, key: str) -> str | None:
    pairs = (part.partition("=") for part in url.partition("#")[2].split("&"))
    return next((unquote(value) for name, _, value in pairs if name == key), None)


def host_of(url: str) -> str:
    """With its port, and without credentials."""
    return url.partition("://")[2].partition("/")[0].rpartition("@")[2].lower()


def is_url(text: str) -> bool:
    scheme, separator, _ = text.partition(":")
    return bool(separator) and ("://" in text or scheme == "file") and len(scheme) > 1

"""The resolved packages, and their standard form: pylock.toml."""

from collections.abc import Iterable, Mapping
from typing import Any

from studio_installer.model.packages import Locked

LOCK_VERSION = "1.0"
TOOL = "studio-installer"


def lock_entry(package: Locked, path: str | None = None) -> dict[str, Any]:
    """`path` replaces the URL, for a copy on this machine."""
    from studio_installer.model.urls import local_path

    entry: dict[str, Any] = {"name": package.name}
    # The standard forbids a version for a source tree, whose version can change under the lock.
    if package.kind not in ("directory", "vcs") and package.version:
        entry["version"] = package.version
    place: dict[str, Any] = {"path": path} if path else {"url": package.url}
    if package.subdirectory:
        place["subdirectory"] = package.subdirectory
    if package.kind == "vcs":
        return {**entry, "vcs": {"type": "git", **place, "commit-id": package.commit}}
    if package.kind == "directory":
        folder = str(local_path(package.url))
        place = {key: value for key, value in place.items() if key == "subdirectory"}
        return {**entry, "directory": {"path": folder, **place, "editable": package.editable}}
    place["hashes"] = {"sha256": package.sha256}
    if package.size is not None:
        place["size"] = package.size
    if package.kind == "archive":
        return {**entry, "archive": place}
    place["name"] = package.filename
    return {**entry, **({"wheels": [place]} if package.kind == "wheel" else {"sdist": place})}


def render(
    entries: Iterable[Mapping[str, Any]],
    tool: Mapping[str, Any] | None = None,
    environment: str | None = None,
) -> bytes:
    import tomli_w

    document: dict[str, Any] = {"lock-version": LOCK_VERSION, "created-by": TOOL}
    if environment:
        document["environments"] = [environment]
    document["packages"] = list(entries)
    if tool is not None:
        document["tool"] = {TOOL: tool}
    return tomli_w.dumps(document).encode("utf-8", "backslashreplace")

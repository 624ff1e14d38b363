"""The installer's own pinned tools, which the bootstrap fetches and a bundle includes."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.urls import is_url
from studio_installer.util.locations import PACKAGE, default_cache
from studio_installer.util.run import Run

PINS = PACKAGE / "bootstrap-pins.json"
CONDA_PINS = PACKAGE / "conda-pins.json"
"""py-rattler, which is large, and so is fetched only for a native tool from conda-forge."""
TOOL_WHEELS = "tools/wheels"
"""The folder in the cache that has the tools' wheels."""


class Pin(NamedTuple):
    """One of the installer's own tools."""

    name: str
    version: str
    files: dict[str, str]
    """Each wheel's file name and SHA-256."""


def read_pins(path: Path = PINS) -> list[Pin]:
    """Returns the pinned tools."""
    return [Pin(**pin) for pin in json.loads(path.read_bytes())]


def wheel_folders(find_links: Iterable[str], run: Run) -> list[Path]:
    """Returns the folders that may already have the tools' wheels, so that pip need not run."""
    links = [*find_links, *run.environ.get("PIP_FIND_LINKS", "").split()]
    caches = (cache / TOOL_WHEELS for cache in (run.cache, default_cache(run.environ)))
    return [*caches, *(Path(link) for link in links if not is_url(link))]

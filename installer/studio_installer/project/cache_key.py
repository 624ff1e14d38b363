"""Finds the `cache-dir` of a studio's table before the bootstrap, which needs the cache."""

import os
import re
from pathlib import Path

from studio_installer.model.layout import Venv
from studio_installer.model.request import RunOptions
from studio_installer.util.files import absolute
from studio_installer.util.text import read_text

# Python 3.10 has no parser of TOML. `with_project_defaults` refuses a spelling that this misses.
_KEY = r"""(?m)\[tool\.studio-installer\](?:.|\n(?!\[))*?^[ \t]*cache-dir *= *(["'])(.+?)\1"""


def studios_cache_dir(options: RunOptions) -> str | None:
    """Returns the cache folder that this run's studio asks for, if it asks for one."""
    project = options.given.get("project") or options.studio or _project_of(options.own_venv)
    if project in (None, "none"):
        return None
    file = Path(project) if os.path.isfile(project) else Path(project, "pyproject.toml")
    text = read_text(file) if file.is_file() else ""
    match = re.search(_KEY, text) if "cache-dir" in text else None
    return absolute(match[2].replace("\\", "/"), file.parent) if match else None


def _project_of(venv: str | None) -> str | None:
    if venv is None:
        return None
    # Imported here, as only a venv's own command needs it this early.
    from studio_installer.state.loading import load_state

    state = load_state(Venv(Path(venv)))
    return state.resolution.request.project if state else None

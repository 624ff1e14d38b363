"""Profiles: what one studio expects of its installer, as constraint files and a thin adapter.

This module reads the triggers alone, and works before the bootstrap. docs/profiles.md has the rest.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from studio_installer.util.files import list_folder
from studio_installer.util.locations import constraints_folder


def shipped() -> Iterator[tuple[Path, dict[str, Any]]]:
    folder = constraints_folder() / "profiles"
    for name in list_folder(folder):
        if (triggers := folder / name / "triggers.json").is_file():
            yield folder / name, json.loads(triggers.read_bytes())


def switched_on(kind: str, environ: Mapping[str, str]) -> bool:
    """`kind` is `wizard_variables` or `verbose_variables`."""
    names = (name for _, triggers in shipped() for name in triggers.get(kind, ()))
    return any(environ.get(name, "").lower() in ("1", "true") for name in names)


def triggered(environ: Mapping[str, str], venv: Path, installed: set[str]) -> str | None:
    for folder, triggers in shipped():
        named = any(
            environ.get(name) for name in triggers["variables"] + triggers["wizard_variables"]
        )
        if (
            named
            or venv.name in triggers["venv_names"]
            or installed.intersection(triggers["packages"])
        ):
            return folder.name
    return None

"""Loads a profile's adapter, and calls its three functions. docs/profiles.md describes them."""

import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.request import Request, mirror_fields
from studio_installer.profiles.adapter import InstalledVenv, Studio
from studio_installer.profiles.triggers import shipped_profiles
from studio_installer.util import schema

# The fields of the request that an adapter's `options` may return.
_OPTION_KEYS = (
    "requirements",
    "constraints",
    "overrides",
    "no_deps",
    "add",
    "gpus",
    "groups",
    "rules",
    "find_links",
    "python",
    "backend",
    "torch",
    "no_torch",
    "index_url",
    "torch_index_url",
    "profile",
)


def profile_folder(name: str) -> Path:
    """Returns the folder of a shipped profile, or the one that the user named."""
    shipped = shipped_profiles()
    folder = shipped.get(name, Path(name))
    if not (folder / "adapter.py").is_file():
        fix = did_you_mean(name, shipped) + " Or name a folder that contains an adapter.py."
        raise InputError(f"There is no profile '{name}'.", fix)
    return folder


class ProfileAdapter:
    """A profile's adapter.py."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._functions = runpy.run_path(str(folder / "adapter.py"))

    def warnings(self) -> Iterator[str]:
        """Yields a warning if the adapter has a function that looks as if it were called."""
        if "records" in self._functions and "completion_files" not in self._functions:
            yield (
                f"The profile in {self._folder} defines `records`, which is no longer called, so "
                "its files are not written. Change it to `completion_files(venv)`."
            )

    def options(
        self, environ: Mapping[str, str], venv: Path | None, platform: str
    ) -> dict[str, Any]:
        """Returns the request fields that the adapter derives from the studio's variables."""
        given = dict(self._functions["options"](environ, venv, platform))
        where = f"the profile in {self._folder}"
        mirrors = {}
        if "index_mirrors" in given:
            mirrors = mirror_fields(schema.load(tuple[str, ...], given.pop("index_mirrors"), where))
        schema.require_known_keys(given, _OPTION_KEYS, where)
        request = schema.load(Request, given, where)
        return {key: getattr(request, key) for key in given} | mirrors

    def add_requirements(self, studio: Studio) -> None:
        """Calls the adapter's `requirements` function, which adds to `studio`."""
        self._functions["requirements"](studio)

    def completion_files(self, venv: InstalledVenv) -> dict[str, bytes | None]:
        """Returns the new content of each file to change in the venv's root. None removes it."""
        if "completion_files" in self._functions:
            return dict(self._functions["completion_files"](venv))
        return {}

"""Reads each shipped profile's `triggers.json`, which specifies when the profile activates.

This runs before the bootstrap, and so uses only the standard library.
"""

import json
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.util.files import list_folder
from studio_installer.util.locations import constraints_folder


class ImpliedOutput(NamedTuple):
    """The output settings that a studio's environment variables imply."""

    under_wizard: bool
    verbose: bool


class StudioCall(NamedTuple):
    """The arguments and variables that a flag of a studio's own installer translates to."""

    arguments: list[str]
    variables: dict[str, str]


def shipped_profiles() -> dict[str, Path]:
    """Returns the folder of each profile that comes with the installer."""
    folder = constraints_folder() / "profiles"
    return {name: folder / name for name in list_folder(folder)}


def implied_output(environ: Mapping[str, str]) -> ImpliedOutput:
    """Returns the output settings that the variables of any shipped profile imply."""
    profiles = _triggers().values()

    def any_set(key: str) -> bool:
        names = (name for triggers in profiles for name in triggers.get(key, ()))
        return any(environ.get(name, "").lower() in ("1", "true") for name in names)

    return ImpliedOutput(any_set("wizard_variables"), any_set("verbose_variables"))


def studio_call(argv: Sequence[str]) -> StudioCall | None:
    """Translates a command line that consists of one flag of a studio's own installer."""
    if len(argv) != 1:
        return None
    for name, triggers in _triggers().items():
        for call in triggers.get("calls", ()):
            if argv[0] in call["flags"]:
                arguments = [*call["arguments"], "--profile", name]
                return StudioCall(arguments, call.get("variables", {}))
    return None


def triggered_profile(
    environ: Mapping[str, str], venv_name: str, installed: Set[str]
) -> str | None:
    """Returns the profile that these variables, this venv's name or its packages activate."""
    for name, triggers in _triggers().items():
        variables = triggers["variables"] + triggers["wizard_variables"]
        if (
            any(map(environ.get, variables))
            or venv_name in triggers["venv_names"]
            or not installed.isdisjoint(triggers["packages"])
        ):
            return name
    return None


def _triggers() -> dict[str, dict[str, Any]]:
    files = {name: folder / "triggers.json" for name, folder in shipped_profiles().items()}
    return {name: json.loads(path.read_bytes()) for name, path in files.items() if path.is_file()}

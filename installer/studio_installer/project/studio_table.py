"""Reads `[tool.studio-installer]`, the table in which a studio configures the installer."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from studio_installer.model.errors import InputError
from studio_installer.model.names import is_usable_variable, normalize
from studio_installer.model.project import ProjectCase, RunEntry, StudioTable
from studio_installer.project.command_keys import checked_entries, checked_patterns, checked_steps
from studio_installer.project.option_keys import OPTION_KEYS, read_option_keys
from studio_installer.requirements.other_tools import refuse_other_tools_file
from studio_installer.util import schema
from studio_installer.util.fields import check_format
from studio_installer.util.files import absolute
from studio_installer.util.option_values import read_command_line
from studio_installer.util.toml_files import read_toml

PROJECT_FILE = "pyproject.toml"
TABLE_FORMAT = 1
_Keys = TypeVar("_Keys", StudioTable, ProjectCase)


def project_file(location: str | Path) -> Path:
    """Returns the pyproject.toml in a folder, or `location` itself if that is a file."""
    return Path(location) if os.path.isfile(location) else Path(location, PROJECT_FILE)


def read_studio_table(location: str | Path) -> StudioTable | None:
    """Reads only `[tool.studio-installer]`. Returns None if the file or the table is absent."""
    file = project_file(location)
    refuse_other_tools_file(file)
    return parse_studio_table(read_toml(file), file) if file.is_file() else None


def read_run_table(location: str | Path) -> dict[str, RunEntry]:
    """Reads only the table's `run`. After an update, the rest may be for a newer installer."""
    file = project_file(location)
    table = schema.Table(read_toml(file), str(file)).table("tool").table("studio-installer")
    return checked_entries(table.get("run", dict[str, RunEntry | str], {}), table.where)


def parse_studio_table(data: Mapping[str, Any], file: Path) -> StudioTable | None:
    """Parses `[tool.studio-installer]`, making its paths absolute. Returns None if it is absent."""
    tools = schema.Table(data, str(file)).table("tool")
    where = f"{file}: [tool.studio-installer]"
    for name in set(tools.names) - {"studio-installer"}:
        if normalize(name) in ("studio-installer", "studio-install"):
            raise InputError(f"{file}: [tool.{name}] is not read.", "Call it studio-installer.")
    if "studio-installer" not in tools.names:
        return None
    stored = tools.get("studio-installer", dict[str, Any], {})
    check_format(stored, TABLE_FORMAT, where)
    stored.pop("format", None)
    own_keys = [field.key for field in schema.stored_fields(StudioTable)]
    schema.require_known_keys(stored, [*own_keys, *OPTION_KEYS], where)
    table = schema.load(StudioTable, {key: stored[key] for key in stored.keys() & own_keys}, where)

    def path(name: str | None) -> str | None:
        return paths((name,))[0] if name else None

    def paths(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(absolute(name.replace("\\", "/"), file.parent) for name in names)

    def checked(keys: _Keys) -> _Keys:
        _require_usable_variables(keys.env, where)
        return keys._replace(
            requirements=paths(keys.requirements),
            verify=tuple(read_command_line(line, f"{where}: verify") for line in keys.verify),
            tools=tuple(name.strip().lower() for name in keys.tools),
        )

    return checked(table)._replace(
        venv=path(table.venv),
        lock=path(table.lock),
        cache_dir=path(table.cache_dir),
        rules=paths(table.rules),
        hosts=paths(table.hosts),
        cases=tuple(map(checked, table.cases)),
        addons=checked_patterns(table.addons, f"{where}: addons"),
        run=checked_entries(table.run, where),
        steps=checked_steps(table.steps, where),
        options=read_option_keys(stored, file.parent, where),
    )


def _require_usable_variables(env: Mapping[str, str], where: str) -> None:
    for name, value in env.items():
        if not is_usable_variable(name, value):
            message = f"{where}: '{name}' is not a usable environment variable."
            raise InputError(message, "Use letters, digits and underscores in its name.")

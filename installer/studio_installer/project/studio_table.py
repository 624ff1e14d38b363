"""Reads `[tool.studio-installer]`, the table in which a studio configures the installer."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize
from studio_installer.model.project import ProjectCase, StudioTable
from studio_installer.requirements.other_tools import refuse_other_tools_file
from studio_installer.util import schema
from studio_installer.util.fields import check_format
from studio_installer.util.files import absolute
from studio_installer.util.option_values import read_command_line
from studio_installer.util.toml_files import read_toml

PROJECT_FILE = "pyproject.toml"
TABLE_FORMAT = 1


def project_file(location: str | Path) -> Path:
    """Returns the pyproject.toml in a folder, or `location` itself if that is a file."""
    return Path(location) if os.path.isfile(location) else Path(location, PROJECT_FILE)


def read_studio_table(location: str | Path) -> StudioTable | None:
    """Reads only `[tool.studio-installer]`. Returns None if the file or the table is absent."""
    file = project_file(location)
    refuse_other_tools_file(file)
    return parse_studio_table(read_toml(file), file) if file.is_file() else None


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
    table = schema.load(StudioTable, stored, where)

    def paths(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(absolute(name.replace("\\", "/"), file.parent) for name in names)

    def commands(lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(read_command_line(line, f"{where}: verify") for line in lines)

    def located(case: ProjectCase) -> ProjectCase:
        return case._replace(requirements=paths(case.requirements), verify=commands(case.verify))

    return table._replace(
        venv=paths((table.venv,))[0] if table.venv else None,
        lock=paths((table.lock,))[0] if table.lock else None,
        requirements=paths(table.requirements),
        rules=paths(table.rules),
        verify=commands(table.verify),
        cases=tuple(map(located, table.cases)),
    )

"""Reads one constraint file into the rows of `model/tables.py`.

docs/rules.md and docs/platforms.md describe the keys.
"""

from pathlib import Path
from typing import Any

from studio_installer.model.names import normalize
from studio_installer.model.tables import Tables, ToolRow, WheelHost
from studio_installer.util import schema
from studio_installer.util.fields import check_format
from studio_installer.util.files import absolute, as_url

CONSTRAINTS_FORMAT = 1


def parse_tables(data: dict[str, Any], path: Path) -> Tables:
    """Converts one parsed constraint file. Paths of scripts and wheel lists are relative to it."""
    check_format(data, CONSTRAINTS_FORMAT, path)
    schema.load(int, data.get("format", 1), f"{path}: format")
    rows = {key: value for key, value in data.items() if key != "format"}
    tables = schema.load(Tables, rows, str(path))
    return tables._replace(
        packages=tuple(row._replace(name=normalize(row.name)) for row in tables.packages),
        smokes=tuple(row._replace(script=str(path.parent / row.script)) for row in tables.smokes),
        uses=tuple(row._replace(package=normalize(row.package or row.id)) for row in tables.uses),
        modules=tuple(row._replace(package=normalize(row.package)) for row in tables.modules),
        extensions=tuple(row._replace(name=normalize(row.name)) for row in tables.extensions),
        wheel_hosts=tuple(_located(row, path.parent) for row in tables.wheel_hosts),
        tools=tuple(_with_urls(row, path.parent) for row in tables.tools),
    )


def _with_urls(row: ToolRow, folder: Path) -> ToolRow:
    """Returns a tool's row in which each archive that was given by its path has a URL."""
    archives = tuple(
        archive._replace(
            url=as_url(absolute(archive.url, folder)) if archive.url else "",
            sha256=archive.sha256.strip().lower().removeprefix("sha256:"),
        )
        for archive in row.archives
    )
    return row._replace(name=row.name.lower(), archives=archives)


def _located(host: WheelHost, folder: Path) -> WheelHost:
    wheel_list = str(folder / host.wheel_list) if host.wheel_list else ""
    return host._replace(packages=tuple(map(normalize, host.packages)), wheel_list=wheel_list)


def key_of_table(field: str) -> str:
    """Returns the TOML key of a field of `Tables`, such as `rule` for `rules`, for messages."""
    return next(each.key for each in schema.stored_fields(Tables) if each.name == field)

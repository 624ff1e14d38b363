"""Reads the user's uv configuration: the UV_* index variables and the uv.toml files.

Otherwise a company that configures its index only there would get public packages in place of its
private ones.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import tomli

from studio_installer.model.credentials import escape_userinfo
from studio_installer.model.errors import InputError
from studio_installer.model.project import Refusal, UvSettings
from studio_installer.model.sources import NamedSource, Role, SourceOptions
from studio_installer.model.wording import is_true
from studio_installer.requirements import uv_keys
from studio_installer.requirements.uv_settings import parse_uv_settings
from studio_installer.util import schema
from studio_installer.util.files import absolute
from studio_installer.util.option_values import read_strategy
from studio_installer.util.text import read_text

_VARIABLES: Mapping[str, Role] = {
    "UV_INDEX": "extra",
    "UV_EXTRA_INDEX_URL": "extra",
    "UV_DEFAULT_INDEX": "general",
    "UV_INDEX_URL": "general",
}


def users_uv_settings(environ: Mapping[str, str]) -> UvSettings:
    """Returns the merged uv settings, with every index in `options`. Variables override files."""
    settings = _in_variables(environ)
    for file in _files(environ):
        for layer in _read(file):
            settings = layer.under(settings)
    return settings


def _in_variables(environ: Mapping[str, str]) -> UvSettings:
    named = [
        # An index may be written as NAME=URL.
        NamedSource(role, escape_userinfo(url), variable, name=name)
        for variable, role in _VARIABLES.items()
        for name, url in re.findall(r"(?:([\w.-]+)=)?(\S+)", environ.get(variable, ""))
    ]
    links = filter(None, map(str.strip, environ.get("UV_FIND_LINKS", "").split(",")))
    named += [NamedSource("links", absolute(place), "UV_FIND_LINKS") for place in links]
    strategy = environ.get("UV_INDEX_STRATEGY", "")
    return UvSettings(
        options=SourceOptions(
            tuple(named), strategy=strategy and read_strategy(strategy, "UV_INDEX_STRATEGY")
        ),
        refusals=tuple(
            Refusal(f"{variable} is set, which this installer cannot honour.", f"Unset it. {fix}")
            for variable, fix in uv_keys.INDEX_VARIABLES.refused.items()
            if environ.get(variable)
        ),
    )


def _files(environ: Mapping[str, str]) -> list[Path]:
    if named := environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if is_true(environ.get("UV_NO_CONFIG", "")):
        return []
    if sys.platform == "win32":
        folders = [environ.get("APPDATA"), environ.get("PROGRAMDATA")]
    else:
        users = environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        folders = [users, *(environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    files = (Path(folder, "uv", "uv.toml") for folder in folders if folder)
    return list(filter(os.path.isfile, files))


def _read(file: Path) -> Iterator[UvSettings]:
    """Yields the settings in a file's `[pip]` table, and then its top-level settings."""
    try:
        top = schema.Table(tomli.loads(read_text(file)), str(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error!s:.200}.", "Correct it.") from error
    for table in (top.table("pip"), top):
        settings = parse_uv_settings(table, file.parent)
        indexes = tuple(each.as_source("extra") for each in settings.indexes if not each.explicit)
        refusals = settings.refusals
        if settings.no_sources:
            message = f"{table.where} sets no-sources, which is honoured only in a project."
            refusals += (Refusal(message, "Move it to the project's [tool.uv]."),)
        yield settings._replace(
            options=SourceOptions(indexes).plus(settings.options),
            refusals=refusals,
            # `[pip]` has many more keys, about the target and the output, so do not warn for it.
            warnings=settings.warnings if table is top else (),
        )

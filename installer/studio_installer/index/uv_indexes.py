"""The indexes that the user has named for uv, in its variables or in their own uv.toml.

A company that names its index there alone would otherwise get strangers' packages.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import tomli

from studio_installer.formats import schema
from studio_installer.formats.uv_settings import parse_indexes
from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.errors import InputError
from studio_installer.model.sources import NamedSource, Role, SourceOptions, joined
from studio_installer.model.wording import is_true
from studio_installer.util.option_values import read_strategy
from studio_installer.util.text import read_text

_VARIABLES: Mapping[str, Role] = {
    "UV_INDEX": "extra",
    "UV_EXTRA_INDEX_URL": "extra",
    "UV_DEFAULT_INDEX": "general",
    "UV_INDEX_URL": "general",
}


def uv_source_options(environ: Mapping[str, str]) -> SourceOptions:
    """Returns those indexes and their strategy, the one that counts most first."""
    named = tuple(
        # An index may be written as NAME=URL.
        NamedSource(role, _with_credentials(escape_userinfo(url), name, environ), variable)
        for variable, role in _VARIABLES.items()
        for name, url in re.findall(r"(?:([\w.-]+)=)?(\S+)", environ.get(variable, ""))
    )
    strategy = environ.get("UV_INDEX_STRATEGY", "")
    in_variables = SourceOptions(
        named, strategy=strategy and read_strategy(strategy, "UV_INDEX_STRATEGY")
    )
    return joined(
        [in_variables, *(each for file in _files(environ) for each in _read(file, environ))]
    )


def _with_credentials(url: str, name: str, environ: Mapping[str, str]) -> str:
    """Returns an address with the user and password from uv's variables for a named index."""
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    user, password = (
        quote(environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    if not (user or password) or without_userinfo(url) != url:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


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


def _read(file: Path, environ: Mapping[str, str]) -> Iterator[SourceOptions]:
    try:
        top = schema.Table(tomli.loads(read_text(file)), str(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error!s:.200}.", "Correct it.") from error
    for table in (top.table("pip"), top):
        indexes = (
            index._replace(url=_with_credentials(index.url, index.name, environ))
            for index in parse_indexes(table, file.parent)
            if not index.explicit
        )
        strategy = table.get("index-strategy", str, "")
        yield SourceOptions(
            tuple(index.as_source("extra") for index in indexes),
            strategy=strategy and read_strategy(strategy, f"{table.where}: index-strategy"),
        )

"""Reads the constraint files and merges them, with later files overriding earlier ones."""

import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.tables import Backend, Smoke, Tables
from studio_installer.tables.parsing import key_of_table, parse_tables
from studio_installer.tables.validation import validate_tables
from studio_installer.util.files import list_folder, read_or_empty
from studio_installer.util.pasted import plain
from studio_installer.util.text import read_text
from studio_installer.util.toml_files import read_toml


def load_tables(shipped: Sequence[Path], users: Sequence[str] = ()) -> Tables:
    """Returns the tables of the shipped folders, overridden by the user's files and folders.

    Only the user's files are validated here. The tests validate the shipped ones.
    """
    tables = Tables()
    for folder in shipped:
        for path in _toml_files(folder):
            tables = _overlay(tables, _read(path), path)
    for location in map(Path, users):
        if not location.exists():
            raise InputError(
                f"--rules {location} does not exist.", "Check the path, or use --reset."
            )
        _require_no_renamed_file(location)
        for path in _toml_files(location):
            layer = _read(path)
            tables = _overlay(tables, layer, path)
            validate_tables(layer, tables, path)
            ids = tables.users_rules.union(rule.id for rule in layer.rules)
            tool_ids = tables.users_tools.union(row.id for row in layer.tools)
            tables = tables._replace(users_rules=ids, users_tools=tool_ids)
    return tables


def files_to_copy(location: Path, tables: Tables) -> dict[str, Path]:
    """Returns the files needed to copy a `--rules` location, by relative path.

    They are its TOML files, and the smoke scripts and wheel lists in its folder.
    """
    folder = location if location.is_dir() else location.parent
    scripts = [Path(smoke.script) for smoke in tables.smokes]
    wheel_lists = [Path(host.wheel_list) for host in tables.wheel_hosts]
    referenced = scripts + [path for path in wheel_lists if path.is_file()]
    files = _toml_files(location) + [path for path in referenced if path.is_relative_to(folder)]
    return {path.relative_to(folder).as_posix(): path for path in files}


def empty_rules(location: Path) -> list[Path]:
    """Returns the empty files of a `--rules` location, or the folder if it has no TOML file."""
    files = _toml_files(location)
    if not files:
        return [location]
    return [path for path in files if not plain(read_text(path)).strip()]


def _require_no_renamed_file(folder: Path) -> None:
    """Raises for a file to which an editor has added a suffix. Windows hides that suffix."""
    for name in list_folder(folder):
        if match := re.fullmatch(r"(?i)([^.].*\.toml)\.(txt|text|rtf|docx?|odt)", name):
            message = f"{folder / name} is not read, as its name does not end in .toml."
            raise InputError(message, f"Save it as plain text, named {match[1]}, or move it away.")


def _toml_files(location: Path) -> list[Path]:
    if not location.is_dir():
        return [location]
    names = (name for name in list_folder(location) if not name.startswith("."))
    return [location / name for name in names if name.lower().endswith(".toml")]


def _read(path: Path) -> Tables:
    tables = parse_tables(read_toml(path), path)
    return tables._replace(smokes=tuple(map(_with_digest, tables.smokes)))


def _with_digest(smoke: Smoke) -> Smoke:
    if not smoke.enabled:
        return smoke
    return smoke._replace(digest=f"{zlib.crc32(read_or_empty(Path(smoke.script))):08x}")


_INHERITED = ("version_mark", "also_serves", "version_word", "build_env", "toolkit_variable")
_GROWING_LISTS = (
    "unaudited",
    "never_held",
    "proof_variables",
    "library_variables",
    "harmless_variables",
    "system_files",
    "system_programs",
    "editor_tools",
    "metadata_scanners",
    "public_indexes",
    "own_packages",
    "known_hooks",
)


def _overlay(below: Tables, above: Tables, path: Path) -> Tables:
    merged: dict[str, Any] = {
        # The first row that fits a GPU wins, so a user's rows go first.
        "gpus": above.gpus + below.gpus,
        **{name: getattr(below, name) + getattr(above, name) for name in _GROWING_LISTS},
        "proven": below.proven | above.proven,
        "python_servers": above.python_servers or below.python_servers,
        "python_for_starters": above.python_for_starters or below.python_for_starters,
        "not_installable": below.not_installable + above.not_installable,
    }
    for table, rows in above._asdict().items():
        if rows and table not in merged:
            where = f"{path}: {key_of_table(table)}"
            merged[table] = _merge_rows(getattr(below, table), rows, where)
    return below._replace(**merged)


def _merge_rows(below: Iterable[Any], above: Iterable[Any], where: str) -> tuple[Any, ...]:
    """Merges two tables. A row of `above` replaces or disables the row with the same name or id."""
    rows = {_key(row): row for row in below}
    seen = set()
    for row in above:
        key = _key(row)
        if key in seen:
            raise InputError(f"{where} '{key}' is defined twice.", "Keep one.")
        seen.add(key)
        if getattr(row, "enabled", True):
            rows[key] = _inheriting(row, rows.get(key))
        elif key in rows:
            del rows[key]
        elif row == type(row)(key, enabled=False):
            message = f"{where} '{key}' cannot be switched off: there is none."
            raise InputError(message, did_you_mean(key, rows))
    return tuple(rows.values())


def _key(row: tuple[Any, ...]) -> str:
    """Returns a row's name or id, which is always its first field."""
    key, *_ = row
    return str(key)


def _inheriting(row: Any, replaced: Any) -> Any:
    """Fills in a backend row's `_INHERITED` keys from the row that it replaces.

    Files written for the installer's first release do not have those keys.
    """
    if not isinstance(row, Backend) or replaced is None:
        return row
    return row._replace(**{key: getattr(row, key) or getattr(replaced, key) for key in _INHERITED})

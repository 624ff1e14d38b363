"""Rewrite the files that are derived from the source: python scripts/regenerate.py

Run it with the Python in .tools/, after you add an option or change a stored record. A test fails
while one of these files is out of date.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from studio_installer.model.packages import PackageFile
from studio_installer.model.state import Generation
from studio_installer.model.tables import Tables
from studio_installer.options import OPTIONS, Option
from studio_installer.project.option_keys import OPTION_KEYS
from studio_installer.util.schema import stored_fields
from studio_installer.verify.proofs import Proof

ROOT = Path(__file__).resolve().parent.parent
STORED_KEYS = ROOT / "tests/samples/stored-keys.txt"
API_OPTIONS = ROOT / "installer/studio_installer/api_options.py"
PROJECT_SCHEMA = ROOT / "docs/project.schema.json"
STORED_RECORDS = {
    "generation": Generation,
    "proof": Proof,
    "download": PackageFile,
    "tables": Tables,
}
"""A generation contains a state, which contains all that a bundle or a request stores."""
_HEADING = """\
# Every key that the installer stores, with its type and default. Written by scripts/regenerate.py.
# A new line is safe. Changing or removing a line needs `StoredAs`, or a migration and a new format.
"""


def stored_keys() -> str:
    """Returns the list of all stored keys."""
    seen: dict[Any, str] = {}
    lines = [line for path, kind in STORED_RECORDS.items() for line in _keys(kind, path, seen)]
    return _HEADING + "\n".join(lines) + "\n"


def _keys(record: Any, path: str, seen: dict[Any, str]) -> Iterator[str]:
    """Yields a line for each key below a record. A record that recurs is listed only once."""
    if record in seen:
        yield f"{path}: as {seen[record]}"
        return
    seen[record] = path
    for name, key, kind in stored_fields(record):
        line = f"{path}.{key}: {_type_name(kind)}"
        default = record._field_defaults.get(name, ())
        if isinstance(default, str | int | None):
            line += f" = {default!r}"
        yield line
        for inner in _records_in(kind):
            yield from _keys(inner, f"{path}.{key}", seen)


def _type_name(kind: Any) -> str:
    """Describes a type without the names of records, which are free to change."""
    if hasattr(kind, "_fields"):
        return "record"
    if not get_args(kind):
        return str(getattr(kind, "__name__", kind)).removeprefix("typing.")
    inner = [_type_name(each) for each in get_args(kind) if each is not ...]
    container = str(getattr(get_origin(kind), "__name__", ""))
    if container in ("dict", "Mapping"):
        return f"table of {inner[1]}"
    if container in ("tuple", "frozenset", "Sequence"):
        return f"list of {', '.join(inner)}"
    return " or ".join(inner)


def _records_in(kind: Any) -> Iterator[Any]:
    if hasattr(kind, "_fields"):
        yield kind
    for argument in get_args(kind):
        yield from _records_in(argument)


_API_HEADING = '''\
"""The options of the Python API. Written by scripts/regenerate.py: do not edit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

Text = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line's options. One that is left out comes from its variable, then from the venv.

    Note that `groups` is --with, and that --group is `dependency_groups`. For a switch that the
    venv remembers, False switches it off, and None leaves it as it is.
    """

'''


def api_options() -> str:
    """Returns the module with `api.Options`, which is written out so that type checkers see it."""
    lines = []
    for option in OPTIONS.values():
        if option.declared.in_api:
            lines.append(f"    {option.name}: {_api_type_and_default(option)}")
            lines.append(f'    """{option.flag}: {option.declared.help}"""')
    return _API_HEADING + "\n".join(lines) + "\n"


def _api_type_and_default(option: Option) -> str:
    if option.is_repeatable:
        return "Sequence[Text] | Text = ()"
    if option.declared.kind in ("seconds", "wait", "duration"):
        return "str | int | None = None"
    if option.value:
        return "Text | None = None"
    return "bool | None = None" if option.is_remembered else "bool = False"


def project_schema() -> str:
    """Returns the schema of a studio's table, with a key for each option. The rest is kept."""
    schema = json.loads(PROJECT_SCHEMA.read_text())
    for key, name in OPTION_KEYS.items():
        option = OPTIONS[name]
        entry: dict[str, Any] = {"description": f"As {option.flag}: {option.declared.help}."}
        if option.is_repeatable:
            entry |= {"type": ["array", "string"], "items": {"type": "string"}}
        else:
            entry["type"] = "string" if option.value else "boolean"
        schema["properties"][key] = entry
    return json.dumps(schema, indent=2) + "\n"


GENERATED = {STORED_KEYS: stored_keys, API_OPTIONS: api_options, PROJECT_SCHEMA: project_schema}

if __name__ == "__main__":
    for path, generate in GENERATED.items():
        path.write_bytes(generate().encode())

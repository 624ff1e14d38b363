"""Turns TOML or JSON that people wrote into named tuples, with errors that name the place.

Validation libraries word their errors for programmers, and add 30 to 50 ms to every run.
"""

from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast

from studio_installer.model.errors import InputError, did_you_mean

T = TypeVar("T")
Keys = Mapping[type, Mapping[str, str]]
"""For each record type, the field that each stored key stands for."""
_EXPECTED = {str: "text in quotes", int: "a whole number", bool: "true or false"}


def load(kind: type[T], data: object, where: str, keys: Keys | None = None) -> T:
    """Returns `data` as a value of that type. A record not in `keys` is stored field by field."""
    return cast(T, _load(kind, data, where, keys or {}))


class Table:
    """A table of which only some keys are ours to read, and the place to name in an error."""

    def __init__(self, data: Mapping[str, Any], where: str) -> None:
        self._data = data
        self.where = where

    @property
    def names(self) -> list[str]:
        """The keys that are given."""
        return list(self._data)

    def get(self, key: str, kind: type[T], default: T) -> T:
        """Returns a key's value, which must have this type, or else the default."""
        return load(kind, self._data[key], f"{self.where}: {key}") if key in self._data else default

    def raw(self, key: str, default: object) -> Any:
        """Returns the value of a key that can have several types."""
        return self._data.get(key, default)

    def tables(self, key: str) -> list["Table"]:
        """Returns a list of inner tables."""
        entries = self.get(key, tuple[dict[str, Any], ...], ())
        return [Table(entry, f"{self.where}: {key}") for entry in entries]

    def table(self, key: str) -> "Table":
        """Returns an inner table, which is empty if it is absent."""
        return Table(self.get(key, dict[str, Any], {}), f"{self.where}: {key}")


def _load(kind: Any, data: Any, where: str, keys: Keys) -> Any:
    if kind is Any or type(data) is kind:
        return data
    if kind in _EXPECTED:
        raise _mismatch(where, _EXPECTED[kind], data)
    if hasattr(kind, "_fields"):
        return _load_record(kind, data, where, keys)
    origin, arguments = getattr(kind, "__origin__", None), kind.__args__
    if isinstance(kind, UnionType) or origin is Union:
        return None if data is None else _load(arguments[0], data, where, keys)
    if origin is Literal:
        if data not in arguments:
            message = f"{where}: {data!r:.60} is not known."
            raise InputError(message, did_you_mean(str(data), arguments))
        return data
    if origin is dict:
        _, value_kind = arguments
        return _load_table(value_kind, data, where, keys)
    item_kind, _ = arguments
    return _load_list(item_kind, data, where, keys)


def _load_table(kind: Any, data: object, where: str, keys: Keys) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise _mismatch(where, "a table", data)
    return {key: _load(kind, item, f"{where}.{key}", keys) for key, item in data.items()}


def _load_list(kind: Any, data: object, where: str, keys: Keys) -> tuple[Any, ...]:
    if not isinstance(data, list):
        raise _mismatch(where, "a list", data)
    if kind is str and all(type(item) is str for item in data):
        return tuple(data)
    return tuple(
        _load(kind, item, f"{where} {_label(item, number)}", keys)
        for number, item in enumerate(data, 1)
    )


def _load_record(kind: Any, data: object, where: str, keys: Keys) -> Any:
    if not isinstance(data, dict):
        raise _mismatch(where, "a table", data)
    field_of = keys.get(kind) or {field: field for field in kind._fields}
    for key in data:
        if key not in field_of:
            raise InputError(f"{where}: unknown key '{key}'.", did_you_mean(key, field_of))
    values = {}
    for key, field in field_of.items():
        if key in data:
            values[field] = _load(kind.__annotations__[field], data[key], f"{where}: {key}", keys)
        elif field not in kind._field_defaults:
            raise InputError(f"{where}: '{key}' is missing.", f"Add '{key}'.")
    return kind(**values)


def _label(item: object, number: int) -> str:
    """Names a list's item by its id or name, or else by its position."""
    if isinstance(item, dict) and isinstance(name := item.get("id") or item.get("name"), str):
        return f"'{name}'"
    return f"#{number}"


def _mismatch(where: str, expected: str, data: object) -> InputError:
    return InputError(f"{where}: expected {expected}, found {data!r:.60}.", "Correct that value.")

"""Parsed TOML or JSON to typed named tuples and back, with errors that name the place.

Validation libraries take longer to import than a whole healthy rerun may.
"""

from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast

from studio_installer.model.errors import InputError, did_you_mean

T = TypeVar("T")
_WORDS = {str: "text in quotes", int: "a whole number", bool: "true or false"}


def load(kind: type[T], data: object, where: str) -> T:
    return cast(T, _load(kind, data, where))


def _mismatch(where: str, expected: str, data: object) -> InputError:
    return InputError(f"{where}: expected {expected}, found {data!r:.60}.", "Correct that value.")


def _load(kind: Any, data: Any, where: str) -> Any:
    if kind is Any or type(data) is kind:
        return data
    if kind in _WORDS:
        raise _mismatch(where, _WORDS[kind], data)
    if hasattr(kind, "_fields"):
        return _load_record(kind, data, where)
    origin, arguments = getattr(kind, "__origin__", None), kind.__args__
    if isinstance(kind, UnionType) or origin is Union:
        return None if data is None else _load(arguments[0], data, where)
    if origin is Literal:
        if data not in arguments:
            message = f"{where}: {data!r:.60} is not known."
            raise InputError(message, did_you_mean(str(data), arguments))
        return data
    if origin is dict:
        if not isinstance(data, dict):
            raise _mismatch(where, "a table", data)
        return {key: _load(arguments[1], item, f"{where}.{key}") for key, item in data.items()}
    if not isinstance(data, list):
        raise _mismatch(where, "a list", data)
    if arguments[0] is str and all(type(item) is str for item in data):
        return tuple(data)
    return tuple(
        _load(arguments[0], item, f"{where} {_label(item, number)}")
        for number, item in enumerate(data, 1)
    )


def _label(item: object, number: int) -> str:
    name = (item.get("id") or item.get("name")) if isinstance(item, dict) else None
    return f"'{name}'" if isinstance(name, str) else f"#{number}"


def _load_record(kind: Any, data: object, where: str) -> Any:
    if not isinstance(data, dict):
        raise _mismatch(where, "a table", data)
    fields = kind.__annotations__
    for key in data:
        if key not in fields:
            raise InputError(f"{where}: unknown key '{key}'.", did_you_mean(key, fields))
    for key in fields:
        if key not in data and key not in kind._field_defaults:
            raise InputError(f"{where}: '{key}' is missing.", f"Add '{key}'.")
    return kind(**{key: _load(fields[key], item, f"{where}: {key}") for key, item in data.items()})

"""Converts between named tuples and parsed TOML or JSON, using the types of their fields.

`load` is for files that people write, and reports the location of each mistake. `dump` and
`load_stored` are for the installer's own files. A validation library would write its errors for
programmers, and could not be used before the bootstrap has ended.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.stored import StoredAs
from studio_installer.util.fields import MalformedError

T = TypeVar("T")
_EXPECTED = {str: "text in quotes", int: "a whole number", bool: "true or false"}


class StoredField(NamedTuple):
    """One field of a record, and its key in files."""

    name: str
    key: str
    kind: Any


@cache
def stored_fields(record: Any) -> tuple[StoredField, ...]:
    """Returns the fields of a named tuple that are stored."""
    fields = []
    for name, kind in record.__annotations__.items():
        key = name
        if get_origin(kind) is Annotated:
            kind, *marks = get_args(kind)
            for mark in marks:
                if isinstance(mark, StoredAs):
                    key = mark.key
        if key is not None:
            fields.append(StoredField(name, key, kind))
    return tuple(fields)


def load(kind: type[T], data: object, where: str) -> T:
    """Converts data that a person wrote to this type. Raises InputError for any mistake."""
    return cast(T, _Loader(refuses_unknown_keys=True).load(kind, data, where))


def load_stored(kind: type[T], data: object) -> T:
    """Returns the value that `dump` stored. Raises MalformedError if the data is damaged.

    A missing key gets its field's default, or None if the field allows that. An unknown key is
    ignored.
    """
    try:
        return cast(T, _Loader(refuses_unknown_keys=False).load(kind, data, kind.__name__))
    except InputError as error:
        raise MalformedError(error.message) from error


def dump(value: Any) -> Any:
    """Returns a value as plain dictionaries and lists. Fields at their default are left out."""
    if hasattr(value, "_fields"):
        return _dump_record(value)
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: dump(item) for key, item in value.items()}
        # JSON allows only text as a key.
        return [[dump(key), dump(item)] for key, item in value.items()]
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, tuple | list):
        return [dump(item) for item in value]
    return value


def _dump_record(record: Any) -> dict[str, Any]:
    defaults = record._field_defaults
    table = {}
    for field in stored_fields(record.__class__):
        value = getattr(record, field.name)
        if field.name not in defaults or value != defaults[field.name]:
            table[field.key] = dump(value)
    return table


class Table:
    """A table from which the installer reads only some keys. `where` locates it in errors."""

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


class _Loader:
    """Walks a type and its data together. `where` is the location to report in an error."""

    def __init__(self, *, refuses_unknown_keys: bool) -> None:
        self._refuses_unknown_keys = refuses_unknown_keys

    def load(self, kind: Any, data: Any, where: str) -> Any:
        if kind is Any or type(data) is kind:
            return data
        if kind in _EXPECTED:
            raise _mismatch(where, _EXPECTED[kind], data)
        if hasattr(kind, "_fields"):
            return self._record(kind, data, where)
        origin, arguments = get_origin(kind), get_args(kind)
        if origin in (UnionType, Union):
            return self._one_of(arguments, data, where)
        if origin is Literal:
            if data not in arguments:
                message = f"{where}: {data!r:.60} is not known."
                raise InputError(message, did_you_mean(str(data), arguments))
            return data
        if origin in (dict, Mapping):
            return self._table(arguments[0], arguments[1], data, where)
        if origin is tuple and arguments[-1] is not ...:
            return self._row(arguments, data, where)
        items = self._items(arguments[0], data, where)
        return items if origin is Sequence else cast(type, origin)(items)

    def _one_of(self, kinds: Sequence[Any], data: object, where: str) -> Any:
        if type(data) in kinds:
            return data
        errors = []
        for kind in kinds:
            if kind is not NoneType:
                try:
                    return self.load(kind, data, where)
                except InputError as error:
                    errors.append(error)
        raise errors[0]

    def _table(self, key_kind: Any, kind: Any, data: object, where: str) -> dict[Any, Any]:
        if key_kind is not str:
            return dict(self._items(tuple[key_kind, kind], data, where))
        if not isinstance(data, dict):
            raise _mismatch(where, "a table", data)
        return {key: self.load(kind, item, f"{where}.{key}") for key, item in data.items()}

    def _row(self, kinds: Sequence[Any], data: object, where: str) -> tuple[Any, ...]:
        if not isinstance(data, list) or len(data) != len(kinds):
            raise _mismatch(where, f"a list of {len(kinds)} items", data)
        return tuple(self.load(kind, item, where) for kind, item in zip(kinds, data, strict=True))

    def _items(self, kind: Any, data: object, where: str) -> list[Any]:
        if not isinstance(data, list):
            raise _mismatch(where, "a list", data)
        if kind is Any or all(type(item) is kind for item in data):
            return data
        return [
            self.load(kind, item, f"{where} {_label(item, number)}")
            for number, item in enumerate(data, 1)
        ]

    def _record(self, record: Any, data: object, where: str) -> Any:
        if not isinstance(data, dict):
            raise _mismatch(where, "a table", data)
        fields = stored_fields(record)
        if self._refuses_unknown_keys:
            require_known_keys(data, [field.key for field in fields], where)
        values = {}
        for name, key, kind in fields:
            if key in data:
                values[name] = self.load(kind, data[key], f"{where}: {key}")
            elif name in record._field_defaults:
                continue
            elif NoneType in get_args(kind):
                values[name] = None
            else:
                raise InputError(f"{where}: '{key}' is missing.", f"Add '{key}'.")
        return record(**values)


def require_known_keys(data: Mapping[str, object], known: Sequence[str], where: str) -> None:
    """Raises for the first key of a table that is not among the known ones."""
    for key in data:
        if key not in known:
            raise InputError(f"{where}: unknown key '{key}'.", did_you_mean(key, known))


def _label(item: object, number: int) -> str:
    """Identifies a list's item in errors by its id or name, or else by its position."""
    if isinstance(item, dict) and isinstance(name := item.get("id") or item.get("name"), str):
        return f"'{name}'"
    return f"#{number}"


def _mismatch(where: str, expected: str, data: object) -> InputError:
    return InputError(f"{where}: expected {expected}, found {data!r:.60}.", "Correct that value.")

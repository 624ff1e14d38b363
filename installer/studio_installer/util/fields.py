"""Reads typed values from the parsed JSON or TOML of the installer's own files."""

from typing import Any, TypeVar

from studio_installer.model.errors import InputError

T = TypeVar("T")


class MalformedError(ValueError):
    """A stored file has a value of the wrong type, or lacks one."""


def check_format(data: object, supported: int, where: object) -> None:
    """Raises InputError for a file in a newer format, so that it is not treated as damaged."""
    found = data.get("format", 1) if isinstance(data, dict) else 1
    if type(found) is int and found > supported:
        raise InputError(
            f"{where} has format {found}, and this installer reads up to format {supported}.",
            "Use a newer studio-installer.",
        )


def checked(value: object, kind: type[T]) -> T:
    """Returns the value if it has this type, and otherwise raises MalformedError."""
    if not isinstance(value, kind):
        raise MalformedError(f"expected {kind.__name__}, found {value!r:.60}")
    return value


def without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the keys whose value is None, because TOML has no null."""
    return {key: value for key, value in table.items() if value is not None}


class Fields:
    """One stored table. Each method returns a key's value, or raises MalformedError."""

    def __init__(self, data: object) -> None:
        self._data: dict[str, Any] = checked(data, dict)

    def has(self, key: str) -> bool:
        """Whether the key is there, and not null."""
        return self._data.get(key) is not None

    def required(self, key: str, kind: type[T]) -> T:
        """A value that must be there."""
        return checked(self._data.get(key), kind)

    def optional(self, key: str, kind: type[T]) -> T | None:
        """A value that may be absent or null."""
        return self.required(key, kind) if self.has(key) else None

    def text(self, key: str, default: str = "") -> str:
        """A string, or the default."""
        return checked(self._data.get(key, default), str)

    def flag(self, key: str, *, default: bool = False) -> bool:
        """A boolean, or the default."""
        return checked(self._data.get(key, default), bool)

    def items(self, key: str, kind: type[T]) -> tuple[T, ...]:
        """A list whose items all have one type; empty if the key is absent."""
        return tuple(checked(item, kind) for item in checked(self._data.get(key, []), list))

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of strings; empty if the key is absent."""
        return self.items(key, str)

    def mapping(self, key: str, kind: type[T]) -> dict[str, T]:
        """A table whose values all have one type; empty if the key is absent."""
        table = checked(self._data.get(key, {}), dict)
        return {name: checked(value, kind) for name, value in table.items()}

    def table(self, key: str) -> "Fields":
        """A table that must be there."""
        return Fields(self._data.get(key))

    def tables(self, key: str) -> list["Fields"]:
        """A list of tables; empty if the key is absent."""
        return [Fields(item) for item in self.items(key, dict)]

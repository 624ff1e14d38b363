"""The public Python API, for wizards written in Python.

Calls block, and never raise for a failed run: see `Result.error`. Nothing is printed.
"""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, make_dataclass
from typing import TYPE_CHECKING, Any

from studio_installer import arguments, cli
from studio_installer.model.errors import InstallError
from studio_installer.model.request import Request, RunOptions
from studio_installer.options import OPTIONS, Option
from studio_installer.report.events import Sink

__all__ = ["Event", "Failure", "Options", "Result", "check", "install", "plan"]

Event = Mapping[str, Any]
"""One event of the --json stream."""


def _field(option: Option) -> tuple[str, object, object]:
    """Returns the name, the type and the default of an option's field."""
    if option.is_repeatable:
        return option.name, Sequence[str | os.PathLike[str]], ()
    if option.value:
        return option.name, str | os.PathLike[str] | int | None, None
    # For a switch that a venv remembers, False switches it off, and None leaves it as it is.
    return option.name, bool | None, None if option.name in Request._fields else False


_OptionFields: Any = make_dataclass(
    "_OptionFields",
    [_field(option) for option in OPTIONS.values() if option.declared.in_api],
    frozen=True,
    kw_only=True,
)


@dataclass(frozen=True, kw_only=True)
class Options(_OptionFields):  # type: ignore[misc]
    """The command line's options. What is left out comes from its variable, then from the venv.

    A field is named as its flag, with underscores. The lists `requirements`, `constraints`,
    `build_constraints`, `overrides`, `groups`, `gpus`, `extras`, `dependency_groups` and
    `skip_checks` stand for -r, -c, --build-constraint, --override, --with, --gpu, --extra, --group
    and --skip-check.
    """

    if TYPE_CHECKING:

        def __init__(self, **options: object) -> None: ...


@dataclass(frozen=True)
class Failure:
    """Why a run failed, and what to do about it."""

    code: str
    message: str
    fix: str


@dataclass(frozen=True)
class Result:
    """The fields of the result event."""

    ok: bool
    exit: int
    backend: str | None
    variant: str | None
    torch: str | None
    serves: Sequence[str]
    packages: Mapping[str, str]
    skipped: Sequence[Mapping[str, str]]
    changed: Sequence[str]
    problems: Sequence[Mapping[str, str | None]]
    runtime: Mapping[str, str | bool | None]
    error: Failure | None
    log: str | None


def install(
    options: Options | None = None,
    *,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> Result:
    """Creates, completes or repairs the venv. Setting `cancel` rolls back, with exit 130."""
    return _call("install", options, on_event, cancel)


def plan(
    options: Options | None = None,
    *,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> Result:
    """Says what `install` would do, and changes nothing."""
    return _call("plan", options, on_event, cancel)


def check(
    options: Options | None = None,
    *,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> Result:
    """Audits the venv, and changes nothing."""
    return _call("check", options, on_event, cancel)


class _Callback(Sink):
    def __init__(self, on_event: Callable[[Event], None] | None) -> None:
        self._on_event = on_event

    def event(self, event: dict[str, Any]) -> None:
        if self._on_event is not None:
            self._on_event(event)


def _given(options: Options) -> arguments.Given:
    """Returns the fields that were set, as the command line would have given them."""
    given: arguments.Given = {}
    for field in fields(options):
        value = getattr(options, field.name)
        if value is None or value is field.default:
            continue
        if isinstance(value, bool):
            given[field.name] = value
        elif not OPTIONS[field.name].is_repeatable:
            given[field.name] = str(value)
        elif isinstance(value, str | os.PathLike):
            given[field.name] = [str(value)]
        elif items := [str(item) for item in value]:
            given[field.name] = items
    return given


def _call(
    command: str,
    options: Options | None,
    on_event: Callable[[Event], None] | None,
    cancel: threading.Event | None,
) -> Result:
    given, sink = _given(options or Options()), _Callback(on_event)
    try:
        parsed = arguments.options_for(command, None, given, os.environ)
    except InstallError as error:
        cache_dir = given.get("cache_dir") or os.environ.get(OPTIONS["cache_dir"].variable)
        event = cli.refuse(error, RunOptions(command, cache_dir=cache_dir), sink)
    else:
        event = cli.execute(parsed, sink, cancel)
    values = {field.name: event[field.name] for field in fields(Result)}
    if failure := values["error"]:
        values["error"] = Failure(failure["code"], failure["message"], failure["fix"])
    return Result(**values)

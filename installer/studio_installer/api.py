"""The public Python API, for wizards written in Python.

Calls block, and never raise for a failed run: see `Result.error`. Nothing is printed.
"""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from studio_installer import cli
from studio_installer.api_options import Options
from studio_installer.arguments import Given, options_for
from studio_installer.model.errors import InstallError
from studio_installer.model.request import RunOptions
from studio_installer.options import OPTIONS
from studio_installer.report.events import Sink

__all__ = ["Action", "Event", "Failure", "Options", "Result", "check", "execute", "install", "plan"]

Event = Mapping[str, Any]
"""One event of the --json stream."""


@dataclass(frozen=True)
class Action:
    """A command line that may mend a failure. Pass its `arguments` to `execute`."""

    title: str
    arguments: Sequence[str]


@dataclass(frozen=True)
class Failure:
    """Why a run failed, and what to do about it."""

    code: str
    message: str
    fix: str
    actions: Sequence[Action] = ()


@dataclass(frozen=True)
class Result:
    """The fields of the result event. events.schema.json describes each.

    For example, `result.capabilities["qlora"]["works"]` says whether 4-bit training was proven.
    """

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
    command: str = "install"
    capabilities: Mapping[str, Mapping[str, bool | str | None]] = field(default_factory=dict)
    held: Sequence[Mapping[str, str]] = ()
    hooks: Sequence[Mapping[str, str | None]] = ()
    changes: Sequence[Mapping[str, str | None]] = ()
    tools: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    addons: Sequence[Mapping[str, str | bool | None]] = ()
    venv: str | None = None
    activate: str | None = None
    verified: str | None = None
    """Only from `install`."""
    resolved: bool | None = None
    """Only from `plan`."""
    sizes: Mapping[str, int | None] | None = None
    """Only from `plan`, and only if it resolves."""
    choices: Sequence[Mapping[str, str | bool | None]] = ()
    """Only from `plan`."""
    repair: str | None = None
    """Only from `check`."""
    offers: Sequence[Mapping[str, Any]] = ()
    """Only from `check`."""
    request: Mapping[str, Any] | None = None
    """Only from `list`."""
    outdated: Sequence[Mapping[str, str | None]] | None = None
    """Only from `list --outdated`."""
    items: Sequence[Mapping[str, str | int]] = ()
    """Only from `uninstall`."""
    update: Mapping[str, Any] | None = None
    """Only from `update`."""
    text: str | None = None
    host: Mapping[str, Any] | None = None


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
    """Reports what `install` would do, and changes nothing."""
    return _call("plan", options, on_event, cancel)


def check(
    options: Options | None = None,
    *,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> Result:
    """Audits the venv, and changes nothing."""
    return _call("check", options, on_event, cancel)


def execute(
    arguments: Sequence[str],
    *,
    on_event: Callable[[Event], None] | None = None,
    cancel: threading.Event | None = None,
) -> Result:
    """Runs any command line of the installer, such as `["upgrade", "peft"]` or an action's."""
    return _result(cli.run_command_line(arguments, lambda _: _Callback(on_event), cancel))


class _Callback(Sink):
    def __init__(self, on_event: Callable[[Event], None] | None) -> None:
        self._on_event = on_event

    def event(self, event: dict[str, Any]) -> None:
        if self._on_event is not None:
            self._on_event(event)


def _given(options: Options) -> Given:
    """Returns the fields that were set, as the command line would have given them."""
    given: Given = {}
    for each in fields(options):
        value = getattr(options, each.name)
        if value is None or value is each.default:
            continue
        if isinstance(value, bool):
            given[each.name] = value
        elif not OPTIONS[each.name].is_repeatable:
            given[each.name] = str(value)
        elif isinstance(value, str | os.PathLike):
            given[each.name] = [str(value)]
        elif items := [str(item) for item in value]:
            given[each.name] = items
    return given


def _call(
    command: str,
    options: Options | None,
    on_event: Callable[[Event], None] | None,
    cancel: threading.Event | None,
) -> Result:
    given = _given(options or Options())
    sink = _Callback(on_event)
    try:
        parsed = options_for(command, (), given, os.environ)
    except InstallError as error:
        cache_dir = given.get("cache_dir") or os.environ.get(OPTIONS["cache_dir"].variable)
        event = cli.refuse(error, RunOptions(command, cache_dir=cache_dir), sink)
    else:
        event = cli.execute(parsed, sink, cancel)
    return _result(event)


def _result(event: Event) -> Result:
    values = {each.name: event[each.name] for each in fields(Result) if each.name in event}
    if failure := values["error"]:
        actions = tuple(Action(**action) for action in failure["actions"])
        values["error"] = Failure(failure["code"], failure["message"], failure["fix"], actions)
    return Result(**values)

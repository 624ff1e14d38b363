"""The public Python API, for wizards written in Python.

Calls block, and never raise for a failed run: see `Result.error`. Nothing is printed.
"""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from studio_installer.cli import execute as _execute
from studio_installer.report.events import Sink as _Sink

__all__ = ["Event", "Failure", "Options", "Result", "check", "install", "plan"]

Event = Mapping[str, Any]
"""One event of the --json stream."""
_Path = str | os.PathLike[str]
_FLAGS = {
    "requirements": "requirement",
    "constraints": "constraint",
    "overrides": "override",
    "groups": "with",
    "gpus": "gpu",
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line's options. What is left out comes from its variable, then from the venv."""

    venv: _Path | None = None
    requirements: Sequence[_Path] = ()
    constraints: Sequence[_Path] = ()
    overrides: Sequence[_Path] = ()
    no_deps: Sequence[_Path] = ()
    add: Sequence[str] = ()
    remove: Sequence[str] = ()
    groups: Sequence[str] = ()
    gpus: Sequence[str] = ()
    rules: Sequence[_Path] = ()
    find_links: Sequence[_Path] = ()
    python: _Path | None = None
    backend: str | None = None
    torch: str | None = None
    no_torch: bool = False
    index_url: str | None = None
    torch_index_url: str | None = None
    profile: str | None = None
    cache_dir: _Path | None = None
    probe_timeout: int | None = None
    reset: bool = False
    offline: bool = False
    upgrade: bool = False
    deep: bool = False
    host: _Path | None = None
    no_resolve: bool = False


@dataclass(frozen=True)
class Failure:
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


class _Callback(_Sink):
    def __init__(self, on_event: Callable[[Event], None] | None) -> None:
        self._on_event = on_event

    def event(self, event: dict[str, Any]) -> None:
        if self._on_event is not None:
            self._on_event(event)


class _Follower(threading.Event):
    """Set with the caller's flag. The run also sets it, which must not set the caller's."""

    def __init__(self, leader: threading.Event | None) -> None:
        super().__init__()
        self._leader = leader

    def is_set(self) -> bool:
        return super().is_set() or (self._leader is not None and self._leader.is_set())


def _flags(options: Options) -> Iterator[str]:
    for field in fields(options):
        flag = "--" + _FLAGS.get(field.name, field.name).replace("_", "-")
        value = getattr(options, field.name)
        if value is True:
            yield flag
        elif value is not None and value is not False:
            for item in [value] if isinstance(value, str | int | os.PathLike) else value:
                yield f"{flag}={item}"


def _call(
    command: str,
    options: Options | None,
    on_event: Callable[[Event], None] | None,
    cancel: threading.Event | None,
) -> Result:
    argv = [command, *_flags(options or Options())]
    event = _execute(argv, os.environ, lambda _: _Callback(on_event), _Follower(cancel))
    values = {field.name: event[field.name] for field in fields(Result)}
    if error := values["error"]:
        values["error"] = Failure(error["code"], error["message"], error["fix"])
    return Result(**values)

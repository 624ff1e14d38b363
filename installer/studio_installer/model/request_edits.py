"""Applies one run's options to the remembered request. `add` and `remove` edit it in place."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.model.credentials import without_credentials
from studio_installer.model.flags import flags_of
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request
from studio_installer.model.requirements import DEFAULT_STACK
from studio_installer.model.tools import NO_TOOLS
from studio_installer.model.urls import is_url

_WHEEL_NAME = re.compile(r"([\w.]+)-\d.*\.whl$")
_LEADING_NAME = re.compile(r"\s*([\w.-]+)\s*(?:$|[\[<>=!~;@(])")
_COMMIT = re.compile(r"@[0-9a-f]{40}\b")


class Removal(NamedTuple):
    """The packages that this run was asked to remove."""

    names: frozenset[str] = frozenset()
    taken_back: frozenset[str] = frozenset()
    """Those that had been added. Their line is dropped even if the package has to stay."""
    tools: frozenset[str] = frozenset()
    """The native tools among the names that were given."""


def edit_request(
    saved: Request, given: Mapping[str, Any], remove: Iterable[str], plan: Plan
) -> tuple[Request, Removal]:
    """Returns the saved request with the given options replacing the saved ones.

    `add` and `tools` extend the saved lists instead. `plan` is the venv's saved plan, which knows
    the name behind each URL and folder, and who asked for each package.
    """
    added = tuple(given.get("add", ()))
    names = frozenset(package_of(text, plan) for text in remove)
    taken_back = names.intersection(package_of(line, plan) for line in saved.add)
    known_tools = (*saved.tools, *(tool.name for tool in plan.tools))
    removed_tools = frozenset(name for name in known_tools if normalize(name) in names)
    names -= {normalize(name) for name in removed_tools} - taken_back
    tools = _edited_tools(saved.tools, given.get("tools", ()), removed_tools)
    # Adding `x==2` after `x==1` replaces it, rather than conflicting with it.
    gone = taken_back.union(package_of(line, plan) for line in added)
    kept = tuple(line for line in saved.add if package_of(line, plan) not in gone)
    request = saved._replace(**{**given, "add": kept + added, "tools": tools})
    if not removed_tools.isdisjoint(request.group_names):
        groups = tuple(name for name in request.group_names if name not in removed_tools)
        request = request._replace(groups=groups)
    removal = Removal(names, taken_back, removed_tools)
    return _without_stack_packages(request, names - taken_back, plan), removal


def with_table_options(
    request: Request, options: Mapping[str, Any], given: Collection[str]
) -> Request:
    """Fills the fields that the user has not set with the values in a studio's table.

    `given` are the fields that were set in this run.
    """
    unset = [name for name in options if getattr(request, name) == Request._field_defaults[name]]
    overruled = tuple(name for name in unset if name in given or name in request.overruled_keys)
    taken = {name: options[name] for name in unset if name not in overruled}
    return request._replace(**taken, from_table=tuple(taken), overruled_keys=overruled)


def without_retired(
    request: Request, offered: Mapping[str, Collection[str]], given: Collection[str]
) -> tuple[Request, list[str]]:
    """Drops the remembered choices that a studio no longer offers. Returns warnings too.

    `offered` has the names that each field of the request may have. A field that was `given` in
    this run, or by the studio's table, stays as it is: an unknown name there is a mistake.
    """
    warnings = []
    for field in sorted(offered.keys() - {*given, *request.from_table}):
        known = set(map(normalize, offered[field]))
        names = [name.strip() for text in getattr(request, field) for name in text.split(",")]
        if retired := [name for name in names if normalize(name) not in known]:
            kept: Any = tuple(name for name in names if name not in retired)
            request = request._replace(**{field: kept})
            flag = flags_of(Request)[field].long
            warnings += [
                f"The studio no longer has {flag} {name}, so it is forgotten." for name in retired
            ]
    return request, warnings


def _edited_tools(
    saved: Iterable[str], given: Iterable[str], removed: Collection[str]
) -> tuple[str, ...]:
    """Returns the saved tools and the given ones. `none` forgets those that were saved."""
    named = [name.strip() for text in given for name in text.split(",")]
    kept = [] if NO_TOOLS in named else [name for name in saved if name not in removed]
    return tuple(dict.fromkeys([*kept, *named]))


def package_of(line: str, plan: Plan) -> str:
    """Returns the name of the package that a line asks for, or its URL if that is not known."""
    location = re.split(r"\s;|;\s", line.removeprefix("-e "))[0].strip()
    file_name = re.split(r"[/\\]", location)[-1]
    if match := _WHEEL_NAME.match(file_name) or _LEADING_NAME.match(location):
        return normalize(match[1])
    location = without_credentials(re.sub(r"\[[^]]*\]$", "", location))
    if not is_url(location) and Path(location).is_absolute():
        location = Path(location).as_uri()
    name_of_key = {package.asked_as: package.name for package in plan.packages}
    for item in plan.requirements.direct:
        if item.url == location:
            return item.name or name_of_key.get(item.key, location)
    return location


def branches_added_again(lines: Iterable[str], plan: Plan) -> frozenset[str]:
    """Returns the installed packages for which one of the lines names a git branch or tag."""
    branches = (line for line in lines if "git+" in line and not _COMMIT.search(line))
    return frozenset(package_of(line, plan) for line in branches).intersection(plan.versions)


def _without_stack_packages(request: Request, names: Collection[str], plan: Plan) -> Request:
    """Returns the request without those of the packages that the default stack or a group has."""
    origins = [item for item in plan.requirements.direct if item.name in names]
    removed = {*request.removed, *(item.name for item in origins if item.origin == DEFAULT_STACK)}
    request = request._replace(removed=tuple(sorted(removed)))
    dropped = {item.origin for item in origins}
    groups = tuple(name for name in request.group_names if f"--with {name}" not in dropped)
    return request if groups == request.group_names else request._replace(groups=groups)


def request_as_options(request: Request) -> Iterator[str]:
    """Yields each part of a request that is not the default, such as `--add wandb`."""
    for name, flag in flags_of(Request).items():
        value = getattr(request.users_own, name)
        if value == Request._field_defaults[name]:
            continue
        for item in value if isinstance(value, tuple) else (value,):
            yield flag.long if item is True else f"{flag.long} {without_credentials(item)}"
    yield from (f"--remove {name}" for name in request.removed)

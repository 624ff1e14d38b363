"""Works out the request and the plan that describe the packages which a venv has now."""

import re
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from studio_installer.model.credentials import without_credentials
from studio_installer.model.dependencies import Dependencies, needed_by_any
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan, give_up
from studio_installer.model.request import Request
from studio_installer.model.request_edits import edit_request
from studio_installer.model.requirements import ADDED, DEFAULT_STACK, Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import public_version, satisfies


class Origin(NamedTuple):
    """Where a package came from, if that was a URL or a folder."""

    line: str
    """The requirement that asks for it from there."""
    entry: LockedPackage


class Contents(NamedTuple):
    """The packages that are in a venv now."""

    packages: Mapping[str, LockedPackage]
    """An entry for each. Those that the installer did not put there have no source yet."""
    dependencies: Dependencies
    origins: Mapping[str, Origin]
    changed: Set[str]
    """The packages that another tool has installed or replaced."""
    new: Set[str]
    """Those of them that the lock does not have."""


def adopted_request(request: Request, draft: Plan, contents: Contents, tables: Tables) -> Request:
    """Returns the request with what the user installed added, and what they uninstalled removed.

    `draft` has the requirements of the request so far, and the packages of the venv's lock.
    """
    name_of = _names_by_key(draft, contents)
    requested = {name_of[item.key]: item for item in draft.active_requirements.direct}
    lines = {name: name for name in _top_level(requested.keys(), contents, tables)}
    for name in contents.changed - {"torch"}:
        item = requested.get(name)
        version = public_version(contents.packages[name].version)
        if name in contents.origins:
            if not (item and _is_from(contents.origins[name].entry, item)):
                lines[name] = contents.origins[name].line
        elif (
            item
            and _may_be_rewritten(item)
            and (item.url or not satisfies(version, item.specifier))
        ):
            pin = "" if item.url else f"=={version}"
            lines[name] = Requirement(name, ADDED, pin, item.extras).line
    request, _ = edit_request(request, {"add": sorted(lines.values())}, (), draft)
    # The first removal takes back an `add`, and the second a package of the default stack.
    uninstalled = (requested.keys() & draft.versions.keys()) - contents.packages.keys()
    request, _ = edit_request(request, {}, uninstalled, draft)
    request, _ = edit_request(request, {}, uninstalled, draft)
    return request


def adopted_plan(draft: Plan, contents: Contents, *, has_torch: bool) -> Plan:
    """Fills a draft with the venv's packages. Optional requirements that it lacks are given up."""
    packages = dict(contents.packages)
    for item in draft.requirements.all:
        for name, origin in contents.origins.items():
            if _is_from(origin.entry, item):
                packages[name] = origin.entry._replace(
                    stamp=item.stamp, asked_as=item.key, needed_by=packages[name].needed_by
                )
    # Under --no-torch, what the rules leave out stays the user's own.
    left_out = () if has_torch else ("torch", *draft.skipped)
    plan = draft._replace(packages=tuple(p for name, p in packages.items() if name not in left_out))
    unmet = (item for item, _ in unmet_requirements(plan) if item.optional)
    return plan.excluding(
        give_up(item, "unavailable", "The venv did not have it.") for item in unmet
    )


def unmet_requirements(plan: Plan) -> Iterator[tuple[Requirement, str]]:
    """Yields each of a plan's requirements that its packages do not meet, with what they have."""
    requirements = plan.active_requirements
    by_key = {key: package for package in plan.packages for key in (package.name, package.asked_as)}
    overridden = {item.name for item in requirements.overrides}
    for item in requirements.all:
        package = by_key.get(item.key) or by_key.get(item.name)
        if package is None:
            if item in requirements.direct:
                yield item, "it is not installed"
        elif item.name in overridden and item not in requirements.overrides:
            continue
        elif item.url and package.asked_as != item.key:
            yield item, "it was installed from elsewhere"
        elif not satisfies(package.version, item.specifier):
            yield item, f"{package.version} is installed"


def _names_by_key(draft: Plan, contents: Contents) -> dict[str, str]:
    """Returns the package behind each requirement, also one that has only a URL."""
    names = {item.key: item.name or item.key for item in draft.requirements.direct}
    names |= {package.asked_as: package.name for package in draft.packages if package.asked_as}
    for item in draft.requirements.direct:
        for name, origin in contents.origins.items():
            if _is_from(origin.entry, item):
                names[item.key] = name
    return names


def _is_from(entry: LockedPackage, item: Requirement) -> bool:
    """Whether a requirement names the repository, folder or file that a package came from."""
    url = without_credentials(item.url or "").partition("#")[0]
    if url.startswith("git+"):
        url = re.sub(r"(://[^/]*/[^@]*)@.*", r"\1", url.removeprefix("git+"))
    return url.rstrip("/") == entry.url.rstrip("/") and item.editable == entry.editable


def _may_be_rewritten(item: Requirement) -> bool:
    """Whether an `add` replaces a requirement. One from the user's files or a rule stays."""
    return item.origin in (ADDED, DEFAULT_STACK) or item.origin.startswith("--with ")


def _top_level(requested: Set[str], contents: Contents, tables: Tables) -> list[str]:
    """Returns the fewest new packages that bring all the other new ones with them."""
    supplied = {name for name in contents.new if tables.is_runtime_package(name)}
    accounted_for = {"torch", *requested, *supplied, *tables.in_every_venv}
    accounted_for |= contents.packages.keys() - contents.new
    left = set(contents.new) - needed_by_any(accounted_for, contents.dependencies)
    top_level = []
    while left:
        # Of packages that need each other in a circle, any one will do.
        unneeded = [name for name in left if left.isdisjoint(contents.packages[name].needed_by)]
        chosen = unneeded or [min(left)]
        top_level += chosen
        left -= needed_by_any(chosen, contents.dependencies)
    return top_level

"""Reads what a request names: its files, its --add lines, its profile, and its sources."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from studio_installer.environment.distributions import Dist
from studio_installer.environment.state import Resolution
from studio_installer.errors import InputError
from studio_installer.host.model import Host
from studio_installer.policy.tables import Tables
from studio_installer.policy.wanted import Inputs, Need, portable
from studio_installer.request import Request
from studio_installer.session import Session

if TYPE_CHECKING:
    from studio_installer.packages.catalog import Catalog
    from studio_installer.packages.sources import Sources
    from studio_installer.profiles.adapter import Profile

FILE_OPTIONS = ("requirements", "constraints", "overrides", "no_deps")
_ADDED = "--add"


def read_inputs(
    session: Session,
    request: Request,
    host: Host,
    tables: Tables,
    earlier: Resolution | None,
    base: Inputs | None = None,
) -> Inputs:
    """`base` stands for files that this run does not have: a profile's, or a bundle's."""
    paths = [path for option in FILE_OPTIONS for path in getattr(request, option)]
    inputs = base or Inputs()
    if not paths and not request.add:
        return portable(inputs, tables)
    from studio_installer.packages.requirements import Reader

    reader = Reader(host, session.environ)
    gone = [path for path in paths if not os.path.exists(path)]
    if gone and earlier is not None and not session.options.given.keys() & set(FILE_OPTIONS):
        session.report.warning(f"{gone[0]} is gone; going by what it said last time.")
        kept = tuple(need for need in earlier.inputs.requirements if need.origin != _ADDED)
        inputs = earlier.inputs._replace(requirements=kept)
    else:
        requirements, overrides, no_deps = map(
            reader.requirements, (request.requirements, request.overrides, request.no_deps)
        )
        reader.read_constraints(request.constraints)
        inputs = inputs._replace(
            requirements=(() if request.requirements else inputs.requirements) + requirements,
            constraints=inputs.constraints + tuple(reader.constraints),
            overrides=inputs.overrides + overrides,
            no_deps=inputs.no_deps + no_deps,
            replaces_stack=inputs.replaces_stack or bool(request.requirements),
            index_options=tuple(reader.index_options),
        )
    added = tuple(filter(None, (reader.line(line, _ADDED) for line in request.add)))
    return portable(inputs._replace(requirements=inputs.requirements + added), tables)


def profile_inputs(
    profile: "Profile",
    session: Session,
    request: Request,
    host: Host,
    tables: Tables,
    root: Path | None,
    installed: Mapping[str, Dist],
) -> Inputs:
    from studio_installer.profiles.adapter import Studio

    @cache
    def catalog() -> "Catalog":
        from studio_installer.packages.catalog import Catalog

        return Catalog(open_sources(session, request, Inputs(), host, tables), tables, None)

    return profile.inputs(Studio(session, host, request, root, installed, catalog))


def open_sources(
    session: Session,
    request: Request,
    inputs: Inputs,
    host: Host,
    tables: Tables,
    *,
    bundled: bool = False,
) -> "Sources":
    from studio_installer.packages.settings import pip_configuration, settings_for
    from studio_installer.packages.sources import Sources
    from studio_installer.packages.urls import local_path
    from studio_installer.process import stray_variables

    settings = settings_for(
        request, inputs, {"no-index": "1"} if bundled else pip_configuration(), session.environ
    )
    session.report.log(f"sources: {', '.join(map(str, settings.sources))}")
    session.report.log(
        f"not passed to child processes: {' '.join(stray_variables(session.environ))}"
    )
    for location in (
        *session.options.given.get("find_links", ()),
        session.options.given.get("index_url"),
    ):
        path = local_path(location or "") or (
            Path(location) if location and os.path.isabs(location) else None
        )
        if path is not None and not path.exists():
            raise InputError(f"The package source {path} does not exist.", "Check that path.")
    return Sources(session, settings, host, tables, offline=session.options.offline or bundled)


def pip_constraints(session: Session, sources: "Sources", tables: Tables) -> tuple[Need, ...]:
    if not sources.settings.constraint_files:
        return ()
    from studio_installer.packages.requirements import Reader

    reader = Reader(sources.host, session.environ)
    reader.read_constraints(
        path for path in sources.settings.constraint_files if path != os.devnull
    )
    needs = tuple(
        need._replace(origin=f"pip's configuration ({need.origin})") for need in reader.constraints
    )
    return portable(Inputs(constraints=needs), tables).constraints

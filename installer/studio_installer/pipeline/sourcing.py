"""Opens the package sources of a run. A healthy rerun never gets here."""

import os

from studio_installer.index.settings import pip_configuration, settings_for
from studio_installer.index.sources import Sources
from studio_installer.model.errors import InputError
from studio_installer.model.host import Host
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs, Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.urls import local_path
from studio_installer.policy.wanted import without_vendor_pins
from studio_installer.util.files import as_url
from studio_installer.util.process import stray_variables
from studio_installer.util.run import Run


def open_sources(
    run: Run,
    request: Request,
    inputs: Inputs,
    host: Host,
    tables: Tables,
    *,
    bundled: bool = False,
) -> Sources:
    pip = {"no-index": "1"} if bundled else pip_configuration()
    settings, given = settings_for(request, inputs, pip, run.environ), run.options.given
    run.events.log(f"sources: {', '.join(map(str, settings.sources))}")
    run.events.log(f"not passed to children: {' '.join(stray_variables(run.environ))}")
    for location in filter(None, (*given.get("find_links", ()), given.get("index_url"))):
        if (path := local_path(as_url(location))) and not path.exists():
            raise InputError(f"The package source {path} does not exist.", "Check that path.")
    return Sources(run, settings, host, tables, offline=run.options.offline or bundled)


def pip_constraints(sources: Sources, tables: Tables) -> tuple[Requirement, ...]:
    if not sources.settings.constraint_files:
        return ()
    from studio_installer.inputs.requirements import RequirementsReader

    reader = RequirementsReader(sources.host, sources.run.environ)
    reader.read_constraints(
        path for path in sources.settings.constraint_files if path != os.devnull
    )
    needs = [
        need._replace(origin=f"pip's configuration ({need.origin})") for need in reader.constraints
    ]
    return without_vendor_pins(Inputs(constraints=tuple(needs)), tables).constraints

"""Opens the package sources of a run. A healthy rerun never gets here."""

import os

from studio_installer.index import Index, open_index
from studio_installer.model.errors import InputError
from studio_installer.model.host import Host
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs, Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.urls import local_path
from studio_installer.policy.wanted import without_vendor_pins
from studio_installer.util.files import as_url
from studio_installer.util.run import Run


def open_sources(
    run: Run,
    request: Request,
    inputs: Inputs,
    host: Host,
    tables: Tables,
    *,
    bundled: bool = False,
) -> Index:
    given = run.options.given
    for location in filter(None, (*given.get("find_links", ()), given.get("index_url"))):
        if (path := local_path(as_url(location))) and not path.exists():
            raise InputError(f"The package source {path} does not exist.", "Check that path.")
    return open_index(
        request, inputs, host, tables, run, offline=run.options.offline, bundled=bundled
    )


def pip_constraints(sources: Index, tables: Tables, run: Run) -> tuple[Requirement, ...]:
    if not sources.settings.constraint_files:
        return ()
    from studio_installer.inputs.requirements import RequirementsReader

    reader = RequirementsReader(sources.host, run.environ)
    reader.read_constraints(
        path for path in sources.settings.constraint_files if path != os.devnull
    )
    needs = [
        need._replace(origin=f"pip's configuration ({need.origin})") for need in reader.constraints
    ]
    return without_vendor_pins(Inputs(constraints=tuple(needs)), tables).constraints

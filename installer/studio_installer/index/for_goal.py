"""Opens the package index for a goal. A rerun on a healthy venv never imports this module."""

import os
from collections.abc import Iterable

from studio_installer.index.client import Index, open_index
from studio_installer.model.errors import InputError
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tables import Tables
from studio_installer.model.urls import local_path
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.requirements.reader import RequirementsReader
from studio_installer.util.files import as_url
from studio_installer.util.run import Run


def index_for(goal: Goal, current: CurrentState, run: Run) -> Index:
    """Returns the index for a goal. Raises if a local source given in this run does not exist."""
    given = goal.config.given
    for location in filter(None, (*given.get("find_links", ()), given.get("index_url"))):
        if (path := local_path(as_url(location))) and not path.exists():
            fix = "Check that path. An address on the network starts with https:// or http://."
            raise InputError(f"The package source {path} does not exist.", fix)
    return open_index(
        goal.request,
        goal.host,
        goal.tables,
        run,
        offline=goal.config.offline,
        inputs=goal.inputs,
        bundled=goal.config.bundle is not None,
        venv=current.venv,
        without_cooldown=goal.upgrade.names,
    )


def constraints_in(paths: Iterable[str], index: Index, run: Run) -> tuple[Requirement, ...]:
    """Returns the constraints that these files contain."""
    reader = RequirementsReader(index.host, run.environ)
    reader.read_constraints(path for path in paths if path != os.devnull)
    return tuple(reader.constraints)


def pip_constraints(index: Index, tables: Tables, run: Run) -> tuple[Requirement, ...]:
    """Returns the constraints from the files that pip's configuration specifies."""
    constraints = tuple(
        item._replace(origin=f"pip's configuration ({item.origin})")
        for item in constraints_in(index.settings.constraint_files, index, run)
    )
    inputs = without_vendor_pins(Inputs(Requirements(constraints=constraints)), tables)
    return inputs.requirements.constraints

"""The inspect stage: the venv's files, bytecode and records against its saved state. Reads only."""

from studio_installer.model.host import Interpreter
from studio_installer.model.installed import Inventory, Manifest, Problem, Scaffold
from studio_installer.model.layout import MANIFEST_FILE, site_packages
from studio_installer.model.state import Saved
from studio_installer.model.tables import Tables
from studio_installer.util.run import Run
from studio_installer.venv import bytecode
from studio_installer.venv.audit import audit
from studio_installer.venv.target import Venv

_BYTECODE_NAMED = 5


def inspect(
    run: Run,
    venv: Venv,
    python: Interpreter,
    saved: Saved,
    manifest: Manifest | None,
    frame: Scaffold,
    tables: Tables,
) -> Inventory:
    run.events.stage("inspect")
    state, options = saved.state, run.options
    inventory = audit(
        venv.root,
        site_packages(python.short),
        manifest,
        saved.versions if state else {},
        state and state.prefix,
        # Without a manifest there are no times to go by, so only hashes can tell.
        deep=options.deep or (manifest is None and not options.no_resolve),
        unaudited=tables.unaudited,
    )
    lost = [*saved.damaged, *([MANIFEST_FILE] if state and manifest is None else [])]
    problems = [Problem("damaged-state", None, f"{name} is missing or damaged") for name in lost]
    if state and state.resolution.python != python.short:
        detail = f"it was made with Python {state.resolution.python}, and moves to {python.short}"
        problems.append(Problem("python-changed", None, detail))
    bad = (
        bytecode.harmful(
            run, python.base, venv.root, manifest, inventory.folders, deep=options.deep
        )
        if manifest
        else []
    )
    problems += [
        Problem("damaged-bytecode", _owner(path, inventory), f"{path} is damaged")
        for path in bad[:_BYTECODE_NAMED]
    ]
    return inventory._replace(
        problems=(*frame.problems, *problems, *inventory.problems),
        to_delete=(*inventory.to_delete, *bad),
        to_set_aside=inventory.to_set_aside + frame.fatal_hooks,
    )


def _owner(compiled: str, inventory: Inventory) -> str | None:
    source = bytecode.source_of(compiled)
    return next((dist.name for dist in inventory.dists.values() if source in dist.files), None)

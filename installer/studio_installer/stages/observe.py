"""The observe stage: detects the machine, and audits the venv against its saved state.

It changes nothing, and imports nothing from the venv.
"""

import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from studio_installer.components.registry import COMPONENTS
from studio_installer.host.detect import detect_host, for_python
from studio_installer.host.gpus import identify
from studio_installer.host.host_file import read_host
from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.host import Host, Interpreter
from studio_installer.model.installed import Inventory, Manifest, Problem, owner_of
from studio_installer.model.layout import (
    MANIFEST_FILE,
    ManagedFolder,
    Venv,
    site_packages,
)
from studio_installer.model.plan import Plan
from studio_installer.model.state import Saved
from studio_installer.pythons import folder as fetched_pythons
from studio_installer.pythons.initial import python_for_broken_venv, require_python_as_named
from studio_installer.pythons.limits import after_python_change, version_for_other_machine
from studio_installer.state import folder_manifest
from studio_installer.state.loading import load_manifest
from studio_installer.transaction.sweeping import work_folders
from studio_installer.util import interpreter
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.venv import bytecode
from studio_installer.venv.audit import audit
from studio_installer.venv.distributions import read_dependencies
from studio_installer.venv.hooks import code_hooks, warnings_about
from studio_installer.venv.scaffold import examine
from studio_installer.venv.target import venv_exists
from studio_installer.verify.recheck_rules import projects_to_rebuild
from studio_installer.verify.surroundings import changed_since, read_surroundings

_BYTECODE_NAMED = 5


def observe(venv: Venv | None, saved: Saved, config: Config, run: Run) -> CurrentState:
    """Returns the current state of the machine, the venv's Python and its packages."""
    run.events.stage("detect")
    # Detection and the start of the venv's Python mostly wait for a child process.
    detecting = Task(partial(observe_machine, config, run))
    if venv is None or not venv_exists(venv):
        return CurrentState(detecting.result(run.cancel), venv, saved)
    old_prefix = saved.state.prefix if saved.state else None
    _warn_of_new_hooks(venv, saved, config, run)
    examining = Task(partial(examine, venv, old_prefix, run.child_environment))
    manifest = load_manifest(venv)
    scaffold = examining.result(run.cancel)
    base = saved.state.interpreter if saved.state else ""
    damaged_python, python_problems = audit_fetched_python(base, deep=config.deep)
    wanted = scaffold.python or python_for_broken_venv(
        venv, saved.state, detecting.result(run.cancel), config, run
    )
    require_python_as_named(venv, wanted, config, run)
    python = _as_installed_for(wanted, saved) if scaffold.python is None else wanted

    run.events.stage("inspect")
    inventory = audit(
        venv.root,
        site_packages(python.short),
        manifest,
        saved.versions if saved.state else {},
        old_prefix,
        # Without a manifest there are no mtimes to compare, so only hashing can find damage.
        deep=config.deep or (manifest is None and not config.no_resolve),
        components=COMPONENTS,
        unaudited=config.tables.unaudited,
    )
    if manifest is not None and python == wanted and not (python.to_fetch or damaged_python):
        inventory = with_bytecode_audited(inventory, venv, manifest, python, run, deep=config.deep)
    machine = detecting.result(run.cancel)
    inventory = inventory._replace(
        problems=(
            *python_problems,
            *scaffold.problems,
            *_saved_state_problems(saved, manifest, python),
            *inventory.problems,
        ),
        to_set_aside=inventory.to_set_aside + scaffold.fatal_hooks,
    )
    locked = saved.state.resolution.plan if saved.state else Plan()
    inventory = with_unlocked_dependencies(
        inventory, venv, locked, saved.versions, for_python(machine, python)
    )
    current = CurrentState(
        machine, venv, saved, python, scaffold, manifest, inventory, damaged_python
    )
    return _with_surroundings(after_python_change(current, wanted), python, config, run)


def _with_surroundings(
    current: CurrentState, python: Interpreter, config: Config, run: Run
) -> CurrentState:
    """Adds the surroundings to the current state, and marks local projects that need a rebuild."""
    state, venv, dists = current.saved.state, current.venv, current.inventory.dists
    if state is None or venv is None:
        return current
    plan = state.resolution.plan
    surroundings = read_surroundings(plan, dists, venv, python, config, run)
    unrecorded: set[str] = set()
    if current.manifest and not state.shells:
        unrecorded = changed_since(plan, dists, venv, current.manifest.written_ns)
    outdated = projects_to_rebuild(state, surroundings, unrecorded)
    problems = (
        Problem("outdated", name, "its folder has changed since it was built")
        for name in sorted(outdated)
    )
    inventory = current.inventory._replace(
        outdated=outdated, problems=(*current.inventory.problems, *problems)
    )
    return current._replace(inventory=inventory, surroundings=surroundings)


def _warn_of_new_hooks(venv: Venv, saved: Saved, config: Config, run: Run) -> None:
    """Warns of start-up hooks added since the last run, before the venv's Python can run them."""
    if saved.state and saved.state.hooks is not None:
        site = site_packages(saved.state.resolution.python)
        hooks = code_hooks(venv.root, site, {}, config.tables)
        for warning in warnings_about(hooks, saved.state.hooks):
            run.events.warning("start-up-hook", warning)


def observe_machine(config: Config, run: Run) -> Host:
    """Returns this machine, or the one in the --host file, with its GPUs identified."""
    if config.host_file is None:
        host = detect_host(run.environ, interpreter.running(), config.tables)
    else:
        host = read_host(config.host_file, config.tables)
        wanted = config.request.python
        if wanted and not os.path.isabs(wanted):
            host = host._replace(python=version_for_other_machine(wanted))
        elif wanted and "python" in config.given:
            run.events.warning(
                "option-ignored", f"With --host, --python takes a version. Using {host.python}."
            )
    return identify(host, config.tables)


def with_bytecode_audited(
    inventory: Inventory,
    venv: Venv,
    manifest: Manifest,
    python: Interpreter,
    run: Run,
    *,
    deep: bool,
) -> Inventory:
    """Returns the inventory with any damaged bytecode reported and marked for deletion."""
    harmful = bytecode.harmful(run, python.base, venv.root, manifest, inventory.folders, deep=deep)
    problems = [
        Problem(
            "damaged-bytecode",
            owner_of(bytecode.source_of(path), inventory.dists | inventory.components),
            f"{path} is damaged",
        )
        for path in harmful[:_BYTECODE_NAMED]
    ]
    return inventory._replace(
        problems=(*problems, *inventory.problems), to_delete=(*inventory.to_delete, *harmful)
    )


def with_unlocked_dependencies(
    inventory: Inventory, venv: Venv, plan: Plan, locked: Collection[str], host: Host
) -> Inventory:
    """Returns the inventory with the dependencies of the packages that are not `locked`."""
    names = inventory.dists.keys() - set(locked)
    if not names:
        return inventory
    # They may need a package that was locked with --no-deps, so read its dependencies too.
    names |= {item.name for item in plan.requirements.no_deps} & inventory.dists.keys()
    dists = (inventory.dists[name] for name in names)
    return inventory._replace(dependencies=read_dependencies(venv.root, dists, host))


def _saved_state_problems(
    saved: Saved, manifest: Manifest | None, python: Interpreter
) -> Iterator[Problem]:
    for name in saved.damaged:
        yield Problem("damaged-state", None, f"{name} is missing or damaged")
    if saved.state is None:
        return
    if manifest is None:
        yield Problem("damaged-state", None, f"{MANIFEST_FILE} is missing or damaged")
    if (made_with := saved.state.resolution.python) != python.short:
        detail = f"it was made with Python {made_with}, and moves to {python.short}"
        yield Problem("python-changed", None, detail)


def audit_fetched_python(executable: str, *, deep: bool) -> tuple[Path | None, list[Problem]]:
    """Audits a Python that the installer fetched. Returns its folder and problems if it is damaged.

    It also returns the folder, without problems, if a killed repair left files behind. Otherwise,
    and for any other Python, it returns `(None, [])`.
    """
    home = fetched_pythons.home_of(executable)
    if home is None:
        return None, []
    damaged = folder_manifest.damaged_files(home, deep=deep)
    if not damaged:
        needs_cleanup = os.access(home.parent, os.W_OK) and work_folders(ManagedFolder(home.parent))
        return (home if needs_cleanup else None), []
    more = f" (and {len(damaged) - 1} more)" if len(damaged) > 1 else ""
    return home, [Problem("damaged-python", None, f"{home / min(damaged)} is damaged{more}")]


def _as_installed_for(python: Interpreter, saved: Saved) -> Interpreter:
    """Returns a broken venv's replacement Python, with the version that the packages are for.

    The audit can then find the old site-packages folder.
    """
    earlier = saved.state.resolution.python if saved.state else python.short
    if earlier == python.short:
        return python
    abi = "t" if earlier.endswith("t") else ""
    return python._replace(version=f"{earlier.rstrip('t')}.0", abi=abi)

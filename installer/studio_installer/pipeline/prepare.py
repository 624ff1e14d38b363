"""Makes a venv fit to install into: a Python that starts, and nothing harmful in the way."""

from studio_installer.formats.request import write_pending_request
from studio_installer.model.attempt import Applied
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import PENDING_REQUEST
from studio_installer.policy.diff import as_found
from studio_installer.util.files import write_whole
from studio_installer.util.run import Run
from studio_installer.uv.venvs import create_venv
from studio_installer.venv import scaffold
from studio_installer.venv.journal import Transaction


def prepare_venv(goal: Goal, found: Observed, tx: Transaction, run: Run) -> Applied:
    """Creates the venv or repairs its scaffold. That comes first: uv starts the venv's Python."""
    if found.saved.state is None:
        write_whole(tx.venv.root / PENDING_REQUEST, write_pending_request(goal.request))
    if found.existing_python is None:
        create_venv(tx.venv.root, goal.python, run)
    applied = clear_the_way(as_found(found), tx)
    if found.scaffold.needs_rebuild:
        was_moved = any(problem.kind == "moved" for problem in found.scaffold.problems)
        _rebuild_scaffold(goal.python, tx, run, was_moved=was_moved)
    return applied


def clear_the_way(applied: Applied, tx: Transaction) -> Applied:
    """Deletes the leftovers that an audit found, and sets aside what is harmful but not ours."""
    inventory = applied.inventory
    if not inventory.to_set_aside and not inventory.to_delete:
        return applied
    tx.set_aside(inventory.to_set_aside)
    tx.displace(inventory.to_delete)
    hooks = tuple(path for path in inventory.hooks if path not in inventory.to_set_aside)
    cleared = inventory._replace(to_set_aside=(), to_delete=(), hooks=hooks)
    return applied._replace(inventory=cleared, revision=applied.revision + 1)


def _rebuild_scaffold(python: Interpreter, tx: Transaction, run: Run, *, was_moved: bool) -> None:
    root = tx.venv.root
    system_packages = scaffold.configuration(tx.venv).get("include-system-site-packages") == "true"
    pythons, activation = scaffold.scaffold_files(tx.venv)
    # People wrap the interpreter, and keep their own settings in the activation scripts.
    wrappers = [
        path
        for path in pythons
        if not (root / path).is_symlink() and scaffold.is_whole_script(root / path)
    ]
    to_keep = [path for path in activation if scaffold.is_whole_script(root / path)]
    tx.set_aside(wrappers)
    if was_moved:
        # They name the old place, so they cannot stay.
        tx.set_aside([path for path in to_keep if path.endswith(("/activate", "/activate.bat"))])
        to_keep = []
    displaced = tx.displace(["pyvenv.cfg", *pythons, *activation])
    create_venv(root, python, run, system_packages=system_packages)
    new = scaffold.scaffold_files(tx.venv)
    tx.claim(["pyvenv.cfg", *new.pythons, *new.activation])
    tx.displace(to_keep)
    tx.move([(f"{displaced}/{path}", path) for path in to_keep])

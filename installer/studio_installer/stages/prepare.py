"""Prepares a venv for installing: gives it a Python that starts, and removes harmful files."""

import os

from studio_installer.model.attempt import Applied, before_changes
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import HASH, file_record
from studio_installer.model.layout import PENDING_REQUEST, PYTHON, SCRIPTS
from studio_installer.state.request_file import write_pending_request
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.renaming import require_inside
from studio_installer.transaction.sweeping import stat_records
from studio_installer.util.files import ancestors, is_link, write_atomically
from studio_installer.util.run import Run
from studio_installer.uv.venvs import create_venv
from studio_installer.venv import scaffold
from studio_installer.venv.integrity import hashed_records


def prepare_venv(goal: Goal, current: CurrentState, tx: VenvTransaction, run: Run) -> Applied:
    """Creates the venv, or repairs its Python, pyvenv.cfg and activation scripts.

    This must come before staging, because uv starts the venv's Python.
    """
    applied = before_changes(current)
    if current.saved.state is None:
        write_atomically(tx.root / PENDING_REQUEST, write_pending_request(goal.request))
    own_files = {path: file_record(digest=digest) for path, digest in applied.written.items()}
    tx.record_own_files(own_files)
    applied = clear_the_way(applied, tx)
    for site in {dist.site for dist in current.inventory.superseded} - {goal.site}:
        tx.displace(set(scaffold.scaffold_files(tx.venv, site).others) - {"pyvenv.cfg"})
    if current.existing_python is None or current.scaffold.needs_rebuild:
        was_moved = any(problem.kind == "moved" for problem in current.scaffold.problems)
        written = _write_scaffold(goal, tx, run, was_moved=was_moved)
        applied = applied._replace(written=applied.written | written)
    return applied


def clear_the_way(applied: Applied, tx: VenvTransaction) -> Applied:
    """Deletes the leftovers that an audit found, and sets aside harmful files of unknown origin."""
    inventory = applied.inventory
    if not inventory.to_set_aside and not inventory.to_delete:
        return applied
    tx.set_aside(inventory.to_set_aside)
    tx.discard(inventory.to_delete)
    hooks = tuple(path for path in inventory.hooks if path not in inventory.to_set_aside)
    cleared = inventory._replace(to_set_aside=(), to_delete=(), hooks=hooks)
    return applied._replace(inventory=cleared, revision=applied.revision + 1)


def _write_scaffold(
    goal: Goal, tx: VenvTransaction, run: Run, *, was_moved: bool
) -> dict[str, str]:
    """Has uv write the scaffold in place of any old one. Returns the hashes of the new files."""
    root, site = tx.root, goal.site
    require_inside(root, (PYTHON, f"{site}/"))
    system_packages = scaffold.configuration(tx.venv).get("include-system-site-packages") == "true"
    old = scaffold.scaffold_files(tx.venv, site)
    # After a move, the activation scripts contain the old path, and cannot be kept.
    to_keep = [
        path
        for path in old.editable
        if scaffold.is_undamaged_script(root / path)
        and not (was_moved and path.startswith(SCRIPTS))
    ]
    # A `python` that is not a link may be the user's wrapper script, so it is not deleted.
    version = scaffold.recorded_version(tx.venv) or goal.python.short
    standard = {PYTHON, f"{PYTHON}3", f"{PYTHON}{version}"}
    links = [path for path in old.pythons if path in standard and is_link(root / path)]
    displaced = tx.displace(old.all, stat_records(root, links))
    folders = (SCRIPTS, "lib64", site, *ancestors(site))
    missing = {folder for folder in folders if not os.path.lexists(root / folder)}
    try:
        create_venv(root, goal.python, run, system_packages=system_packages, tables=goal.tables)
    finally:
        new = scaffold.scaffold_files(tx.venv, site).all
        tx.record_created(
            [path for path in (*new, *missing) if missing.isdisjoint(ancestors(path))]
        )
    files = hashed_records(root, (path for path in new if not is_link(root / path)))
    tx.record_own_files(files)
    tx.displace(to_keep)
    tx.move([(f"{displaced}/{path}", path) for path in to_keep])
    return {path: record[HASH] for path, record in files.items() if path not in to_keep}

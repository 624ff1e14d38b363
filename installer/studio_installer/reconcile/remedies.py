"""Remedies for a failed verification that change the venv rather than the plan."""

from collections.abc import Callable, Sequence

from studio_installer.components.registry import COMPONENTS
from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Manifest, Problem
from studio_installer.stages.observe import with_bytecode_audited
from studio_installer.stages.prepare import clear_the_way
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.run import Run
from studio_installer.venv.audit import audit


def find_hidden_damage(applied: Applied, goal: Goal, tx: VenvTransaction, run: Run) -> Applied:
    """Hashes every file, and marks any that differ as damaged, for the next round to repair."""
    root = tx.root
    repairable = {
        name: dist
        for name, dist in applied.inventory.dists.items()
        if name not in applied.unrepaired
    }
    manifest = Manifest(repairable, applied.bytecode, written_ns=0)
    audited = audit(
        root,
        goal.site,
        manifest,
        {},
        str(root),
        deep=True,
        components=COMPONENTS,
        unaudited=goal.tables.unaudited,
    )
    damaged = {name: files for name, files in audited.damaged.items() if name in repairable}
    problems = tuple(problem for problem in audited.problems if problem.package in damaged)
    audited = with_bytecode_audited(audited, tx.venv, manifest, goal.python, run, deep=True)
    inventory = applied.inventory._replace(
        damaged=damaged, to_delete=audited.to_delete, to_set_aside=audited.to_set_aside
    )
    return clear_the_way(
        applied._replace(inventory=inventory, problems=applied.problems + problems), tx
    )


def set_harmful_hooks_aside(
    hooks: Sequence[str], applied: Applied, tx: VenvTransaction, try_venv: Callable[[], Evidence]
) -> Applied:
    """Sets aside as few of these start-up hooks as it takes for verification to pass.

    If it fails even without all of them, none is set aside.
    """

    def passes_without(paths: Sequence[str]) -> bool:
        with tx.temporarily_without(paths):
            return not try_venv().failures

    if not passes_without(hooks):
        return applied
    harmful = list(hooks)
    for hook in hooks:
        others = [path for path in harmful if path != hook]
        if others and passes_without(others):
            harmful = others
    problems = tuple(
        Problem("fatal-startup-hook", None, f"{path} made verification fail") for path in harmful
    )
    inventory = applied.inventory._replace(to_set_aside=tuple(harmful))
    return clear_the_way(
        applied._replace(inventory=inventory, problems=applied.problems + problems), tx
    )

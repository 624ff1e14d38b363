"""Makes a file that two packages share come from the same one, whichever was unpacked last."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from studio_installer.index import Index
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import InstallError, VerificationError
from studio_installer.model.evidence import StepFailure
from studio_installer.model.goal import Goal
from studio_installer.model.plan import Changes, Plan
from studio_installer.own_builds.rules import blamed_among
from studio_installer.stages.publish import publish
from studio_installer.stages.stage import stage
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.run import Run
from studio_installer.venv.collisions import Collision, collisions
from studio_installer.verify.steps import named_by_user


def assign_shared_files(
    plan: Plan, applied: Applied, goal: Goal, index: Index, tx: VenvTransaction, run: Run
) -> Applied:
    """Restores the winning package's content in each shared file that has another package's."""
    with_source = {package.name for package in plan.packages if package.kind != "adopted"}
    overwritten: dict[str, set[str]] = defaultdict(set)
    for collision in _collisions(plan, applied, goal, tx.root):
        if not collision.is_settled and collision.owners[0] in with_source:
            overwritten[collision.owners[0]].add(collision.path)
    # One at a time, or they would overwrite each other again as they are unpacked.
    for name, paths in overwritten.items():
        staged = stage(Changes(repair={name: paths}), plan, applied, goal, index, tx, run)
        applied = publish(staged, applied, goal.site, goal.tables, tx, run)
    return applied


def warn_of_collisions(plan: Plan, applied: Applied, goal: Goal, root: Path, run: Run) -> None:
    """Warns of each pair of packages that provide the same module, if one is newly installed."""
    for (winner, loser), path in _pairs(plan, applied, goal, root).items():
        if not applied.fresh.isdisjoint((winner, loser)):
            run.events.warning(
                "shared-files",
                f"{loser} and {winner} own the same files, such as {path}, and those of {winner} "
                f'are in place. To use {loser}, add a rule with skip = ["{winner}"].',
            )


def with_collisions_named(
    error: InstallError,
    failures: Sequence[StepFailure],
    plan: Plan,
    applied: Applied,
    goal: Goal,
    root: Path,
) -> InstallError:
    """Adds to a verification error that a blamed package shares files with another, if it does."""
    dists = applied.inventory.dists
    for (winner, loser), path in _pairs(plan, applied, goal, root).items():
        if isinstance(error, VerificationError) and blamed_among({winner, loser}, failures, dists):
            return VerificationError(
                f"{error.message}\n{winner} {dists[winner].version} and {loser} "
                f"{dists[loser].version} own the same files, such as {path}, so their code "
                "is mixed.",
                f'Ask for the same release of both, or add a rule with skip = ["{loser}"]. '
                f"Otherwise: {error.fix}",
                error.packages,
            )
    return error


def _collisions(plan: Plan, applied: Applied, goal: Goal, root: Path) -> list[Collision]:
    dists = {name: dist for name, dist in applied.inventory.dists.items() if name in plan.versions}
    return list(collisions(root, dists, set(named_by_user(plan, goal))))


def _pairs(plan: Plan, applied: Applied, goal: Goal, root: Path) -> dict[tuple[str, str], str]:
    """Maps each pair of winner and loser to one module file that they share, as an example."""
    pairs: dict[tuple[str, str], str] = {}
    for collision in _collisions(plan, applied, goal, root):
        winner, *losers = collision.owners
        for loser in losers:
            dist = applied.inventory.dists[loser]
            if (winner, loser) not in pairs and collision.is_module_of(dist):
                pairs[winner, loser] = collision.path.removeprefix(f"{dist.site}/")
    return pairs

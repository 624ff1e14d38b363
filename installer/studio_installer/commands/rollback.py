"""Returns to the environment as it was before the last change of versions."""

from typing import Any

from studio_installer.model.errors import InputError
from studio_installer.model.layout import LOCK_FILE, MANIFEST_FILE, STATE_FILES
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import Wanted
from studio_installer.model.state import Generation
from studio_installer.pipeline import outcome, saving, verification
from studio_installer.pipeline.applying import Workbench, pending_changes
from studio_installer.pipeline.plan import Changes, Plan
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.proving import Proof
from studio_installer.pipeline.situation import gather
from studio_installer.pipeline.transaction import exclusive, transaction
from studio_installer.util.run import Run
from studio_installer.venv import generations, journal


def rollback(run: Run) -> dict[str, Any]:
    with exclusive(run) as venv:
        now = gather(run, venv)
        previous = generations.load(venv, now.state and now.state.previous)
        if previous is None:
            message = f"{venv.root} has no earlier versions to go back to."
            raise InputError(
                message, "They are kept from one change of versions to the next, or until `clean`."
            )
        if previous.state and previous.state.resolution.python != now.python.short:
            raise InputError(
                "The earlier versions were for another Python.", "Make a new venv with --python."
            )
        planner = Planner(now)
        with transaction(now) as tx:
            bench = Workbench(planner, tx)
            bench.clear_the_way()
            plan, verified = _restore(planner, bench, previous)
        return {
            **outcome.fields_for(now, plan, changed=bench.touched, problems=()),
            "verified": verified,
        }


def _restore(planner: Planner, bench: Workbench, previous: Generation) -> tuple[Plan, str]:
    now, state = planner.situation, previous.state
    locked = {package.name for package in state.resolution.packages} if state else set()
    # What the change removed of the user's own goes back too.
    theirs = tuple(
        LockedPackage(name, kept.dist.version, "adopted")
        for name, kept in previous.kept.items()
        if name not in locked and (state is None or name not in now.inventory.dists)
    )
    if state is None:
        plan = Plan(None, Wanted(), (), {}, {})
        bench.apply(
            plan,
            Changes(theirs, {}, tuple(set(previous.added) & now.inventory.dists.keys())),
            previous.kept,
        )
        bench.install_runtime(None)
        bench.tx.displace([LOCK_FILE, MANIFEST_FILE, *STATE_FILES])
        bench.tx.commit()
        journal.sweep(bench.tx.venv, None)
        return plan, "it is as it was before this installer first ran, and unverified"
    saved = state.resolution
    plan = Plan(saved.build, saved.wanted, saved.packages, saved.given_up, state.observed)
    changes = pending_changes(now, plan, bench.inventory, bench.origins)
    plan = bench.apply(plan, changes._replace(install=changes.install + theirs), previous.kept)
    report = Proof(planner, bench).verify(plan)
    if report.failures:
        raise verification.error_for(list(report.failures), now, bench.inventory.dists)
    plan = plan._replace(observed=report.observed)
    return plan, saving.commit(planner, bench, plan, report, saved).verified

"""What `install` would do, and why. Changes nothing."""

from typing import Any

from studio_installer.commands.install import needs_resolution
from studio_installer.pipeline import outcome
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import gather
from studio_installer.pipeline.transaction import target
from studio_installer.policy.wanted import specifiers
from studio_installer.util.run import Run
from studio_installer.venv import runlock


def plan(run: Run) -> dict[str, Any]:
    venv = None if run.options.host else target(run)
    if venv is not None:
        runlock.require_idle(venv)
    now = gather(run, venv)
    planner = Planner(now)
    problems, _ = outcome.problems_of(planner)
    if run.options.no_resolve:
        plan = planner.unresolved()
        packages = {
            **({"torch": f"=={plan.build.version}"} if plan.build else {}),
            **specifiers(plan.wanted),
        }
        return {
            **outcome.fields_for(now, plan, changed=(), problems=problems, packages=packages),
            "resolved": False,
        }
    from studio_installer.pipeline.applying import origins_of, pending_changes

    plan = planner.first(resolve=needs_resolution(planner, problems))
    changes = pending_changes(now, plan, now.inventory, origins_of(now))
    dists = now.inventory.dists
    if added := [f"{p.name} {p.version}".strip() for p in changes.install if p.name not in dists]:
        run.events.decision("change", f"Install: {', '.join(added)}")
    for verb, names in (("Mend", changes.repair), ("Remove", changes.remove)):
        if names:
            run.events.decision("change", f"{verb}: {', '.join(sorted(names))}")
    if changes.install:
        from studio_installer.index.locked import download_sizes

        download_sizes(changes.install, planner.sources, run)
    return {
        **outcome.fields_for(now, plan, changed=changes.names, problems=problems),
        "resolved": True,
    }

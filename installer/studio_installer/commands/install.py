"""A fresh install, an upgrade and a repair are one procedure: close the gap to the plan."""

from typing import Any

from studio_installer.formats.request import dump_request
from studio_installer.model.installed import Problem
from studio_installer.pipeline import findings, outcome
from studio_installer.pipeline.plan import Plan, tries_gpu
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import gather
from studio_installer.pipeline.transaction import exclusive, transaction
from studio_installer.util.run import Run


def install(run: Run) -> dict[str, Any]:
    with exclusive(run) as venv:
        planner = Planner(gather(run, venv))
        problems, tolerated = outcome.problems_of(planner)
        run.events.known["problems"] = [problem._asdict() for problem in problems]
        plan = planner.first(resolve=needs_resolution(planner, problems))
        if problems or not _is_proven(planner, plan):
            return _reconcile(planner, plan, problems)
        outcome.tolerate(planner.situation, tolerated)
        return _leave_alone(planner, plan)


def _reconcile(planner: Planner, plan: Plan, problems: list[Problem]) -> dict[str, Any]:
    from studio_installer.pipeline import saving
    from studio_installer.pipeline.applying import Workbench
    from studio_installer.pipeline.proving import Proof

    now = planner.situation
    with transaction(now) as tx:
        bench = Workbench(planner, tx)
        bench.clear_the_way()
        plan, report = Proof(planner, bench).run(plan)
        state = saving.commit(planner, bench, plan, report)
    outcome.tolerate(now, saving.remaining_problems(now, bench, plan))
    mended = [
        problem for problem in problems + bench.problems if problem.key not in state.tolerated
    ]
    changed = bench.touched - (
        bench.fresh - bench.inventory.dists.keys() - now.inventory.dists.keys()
    )
    return {
        **outcome.fields_for(now, plan, changed=changed, problems=mended),
        "verified": state.verified,
    }


def _leave_alone(planner: Planner, plan: Plan) -> dict[str, Any]:
    now = planner.situation
    assert now.state is not None
    if now.inventory.touched:
        from studio_installer.pipeline.saving import refresh_times

        refresh_times(now)
    return {
        **outcome.fields_for(now, plan, changed=(), problems=()),
        "verified": now.state.verified,
    }


def needs_resolution(planner: Planner, problems: list[Problem]) -> bool:
    """Beyond a changed request: something that only the resolver can put right, or try again."""
    now = planner.situation
    if any(problem.kind in findings.NEEDS_RESOLUTION for problem in problems):
        return True
    if now.state is None or not now.state.resolution.given_up or now.bundle:
        return False
    drifted = any(problem.kind == "drift" for problem in problems)
    return drifted or dump_request(now.request) != dump_request(now.state.resolution.request)


def _is_proven(planner: Planner, plan: Plan) -> bool:
    """Whether the last verification still speaks for this plan, this venv and this hardware."""
    now, state = planner.situation, planner.situation.state
    if state is None or now.run.options.deep or now.inventory.site_listing != state.site_listing:
        return False
    saved = state.resolution
    if tries_gpu(plan.build, now.selection) and state.verified_archs != planner.archs:
        return False
    if now.asked.profile is not None:
        from studio_installer.pipeline.saving import profile_records

        if profile_records(now, plan):
            return False
    rebuilt = now.run.options.upgrade and any(
        package.kind == "directory" for package in plan.packages
    )
    same_request = now.request == saved.request or dump_request(now.request) == dump_request(
        saved.request
    )
    same_wants = (
        plan.wanted.fingerprint() == saved.wanted.fingerprint()
        and plan.wanted.env == saved.wanted.env
    )
    same_bundle = now.bundle is None or now.bundle.identity == state.bundle
    return (
        same_request
        and same_wants
        and same_bundle
        and plan.packages == saved.packages
        and not rebuilt
    )

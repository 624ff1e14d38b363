"""Audits the environment, and changes nothing."""

import shlex
from typing import Any

from studio_installer.model.installed import Problem
from studio_installer.pipeline import outcome
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import Situation, gather
from studio_installer.pipeline.transaction import target
from studio_installer.util.run import Run
from studio_installer.venv import runlock
from studio_installer.venv.journal import journal_path


def check(run: Run) -> dict[str, Any]:
    venv = target(run)
    runlock.require_idle(venv)
    now = gather(run, venv)
    planner = Planner(now)
    problems, tolerated = outcome.problems_of(planner)
    outcome.tolerate(now, tolerated)
    if journal_path(venv).exists():
        problems.insert(0, Problem("interrupted", None, "an earlier run was interrupted"))
    if now.state is None:
        detail = "this installer has not completed it" if venv.exists() else "it does not exist"
        problems.append(Problem("not-installed", None, detail))
        plan = Plan(None, planner.wanted(None, {})._replace(skips=()), (), {}, {})
    else:
        saved = now.state.resolution
        plan = Plan(saved.build, saved.wanted, saved.packages, saved.given_up, now.state.observed)
        if (
            not any(problem.kind in ("wrong-build", "python-changed") for problem in problems)
            and planner.unchanged() is None
        ):
            problems.append(
                Problem("outdated", None, "the request, its files or the rules have changed")
            )
        changed_around = now.inventory.site_listing != now.state.site_listing
        if not problems and (run.options.deep or changed_around):
            problems += _verify(now, plan)
    repair = (
        f"{run.options.program} --venv {shlex.quote(str(venv.root))}" + " --deep" * run.options.deep
    )
    fields = outcome.fields_for(
        now, plan, changed=(), problems=problems, packages=None if now.state else {}
    )
    return {**fields, "exit": 1 if problems else 0, "repair": repair}


def _verify(now: Situation, plan: Plan) -> list[Problem]:
    from studio_installer.pipeline.verification import verify

    failures = verify(now, plan, now.inventory.dists, read_only=True).failures
    return [
        Problem("verification-failed", f.step.package, f"{f.step.title}: {f.error[:300]}")
        for f in failures
    ]

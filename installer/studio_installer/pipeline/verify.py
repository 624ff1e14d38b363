"""The verify stage: has the probe import, compute and train in the venv."""

from functools import partial
from pathlib import Path

from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import Evidence, ProbeOutput, ProbeTarget, Step
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.plan import Plan
from studio_installer.policy.digests import verification_digest
from studio_installer.policy.verification import (
    Steps,
    evidence_from,
    named_by_user,
    probe_target,
    steps_for,
)
from studio_installer.probe.runner import run_steps
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task, usable_cores
from studio_installer.venv.bytecode import Compilers
from studio_installer.venv.exports import read_exports
from studio_installer.venv.linking import linked_to_torch


def verify(
    plan: Plan,
    applied: Applied,
    goal: Goal,
    found: Observed,
    run: Run,
    *,
    earlier: Evidence | None = None,
    read_only: bool = False,
) -> Evidence:
    """Returns what trying the venv shows. `earlier` evidence stands if nothing has changed."""
    digest = verification_digest(plan, f"revision {applied.revision}", goal.tables)
    if earlier is not None and earlier.digest == digest:
        return earlier
    assert found.venv is not None
    dists = applied.inventory.dists
    named = (name for name in named_by_user(plan, goal) if name in dists)
    exports = {name: read_exports(found.venv.root, dists[name]) for name in named}
    steps = steps_for(plan, dists, exports, goal, _built_for_earlier_torch(applied, goal, found))
    target = probe_target(plan, goal, found, run.environ, read_only=read_only)
    if plan.verify_commands:
        project = None if goal.request.verify else goal.config.project
        target = target._replace(working_folder=project.folder if project else Path.cwd())
    if plan.build is not None:
        run.events.stage("probe")
    with Compilers(run, goal.python.base) as compilers:
        fresh = [dists[name] for name in applied.fresh & dists.keys()]
        compilers.start(found.venv.root, goal.site, fresh, usable_cores() - 1)
        output = _probe(steps, target, run)
    evidence = evidence_from(output, steps, plan, goal)
    # What a failed round warns of may well be mended by the next.
    say = run.events.log if evidence.failures else run.events.warning
    for warning in evidence.warnings:
        say(warning)
    return evidence._replace(digest=digest)


def _built_for_earlier_torch(applied: Applied, goal: Goal, found: Observed) -> list[str]:
    """Returns what was compiled against torch and has stayed, if torch has moved."""
    if "torch" not in applied.displaced or found.venv is None:
        return []
    stayed = (
        dist
        for name, dist in applied.inventory.dists.items()
        if name not in applied.fresh and not goal.tables.is_runtime_package(name)
    )
    return linked_to_torch(found.venv.root, stayed)


def _probe(steps: Steps, target: ProbeTarget, run: Run) -> ProbeOutput:
    def announce(step: Step) -> None:
        if step.package != "torch":
            run.events.stage("verify")
            run.events.advance(steps.main.index(step) / len(steps.main))

    beside = Task(partial(run_steps, steps.slow, target, run))
    main = run_steps(steps.main, target, run, announce)
    slow = beside.result(run.cancel)
    # Both processes import torch, and one report of its failure is enough.
    failures = main.failures + [failure for failure in slow.failures if failure.step.slow]
    return ProbeOutput(slow.facts | main.facts, failures)

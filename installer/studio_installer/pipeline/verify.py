"""The verify stage: has the probe import, compute and train in the venv."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import Evidence, ProbeOutput, ProbeTarget, Step, StepFailure
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.installed import Exports
from studio_installer.model.plan import Plan
from studio_installer.model.proofs import Proof, ProofKey
from studio_installer.pipeline.compiling import sources_foreseen, sources_of
from studio_installer.pipeline.probing import probe
from studio_installer.pipeline.proof_key import is_as_recorded, proof_key
from studio_installer.policy.digests import verification_digest
from studio_installer.policy.proofs import (
    is_untouched_by,
    proof_from,
    rests_on_editables,
    steps_left,
    with_inherited,
)
from studio_installer.policy.verdicts import evidence_from
from studio_installer.policy.verification import (
    Steps,
    named_by_user,
    probe_target,
    steps_for,
    torch_steps,
)
from studio_installer.probe.proofs import Proofs
from studio_installer.probe.runner import run_steps
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task, usable_cores
from studio_installer.venv.bytecode import Compilers
from studio_installer.venv.distributions import read_dependencies
from studio_installer.venv.exports import is_editable, read_addition, read_exports
from studio_installer.venv.linking import linked_to_torch


class _Verification(NamedTuple):
    """One verification, ready to run."""

    steps: Steps
    exports: Mapping[str, Exports]
    target: ProbeTarget
    editables: frozenset[str]
    key: ProofKey | None
    """None if no proof can speak for this venv."""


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
    root, proofs = found.venv.root, Proofs(run.cache)
    verification = _prepare(plan, applied, goal, found, run, read_only=read_only)
    may_inherit = not (read_only or goal.config.options.deep)
    proof = None
    if verification.key and may_inherit:
        proof = proofs.find(verification.key) or _proof_before_additions(
            plan, applied, goal, found, verification.target, run
        )
    has_use_for_proof = verification.key is not None and not read_only
    intact = Task(lambda: has_use_for_proof and is_as_recorded(applied, root, run))
    if plan.build is not None:
        run.events.stage("probe")
    dists = applied.inventory.dists
    fresh = [dists[name] for name in applied.fresh & dists.keys()]
    with Compilers(run, goal.python.base) as compilers:
        if fresh and proof:
            imported = sources_of(root, goal.site, fresh, proof.imported)
            compilers.complete(root, imported, usable_cores())
        elif fresh:
            foreseen = sources_foreseen(root, goal.site, fresh, verification.steps.modules, run)
            compilers.start(root, foreseen, usable_cores() - 1)
        output = _inherit(proof, verification, intact, run) if proof else None
        if output is None:
            proof, output = None, probe(verification.steps, verification.target, run)
        else:
            # Nothing has imported these modules here, and the first job would compile them alone.
            compilers.finish()
    evidence = evidence_from(
        output, verification.steps, verification.exports, plan, goal, is_inherited=proof is not None
    )
    if intact.result(run.cancel) and verification.key and not evidence.failures:
        proofs.keep(proof_from(verification.key, verification.steps, output, proof))
    elif verification.key and evidence.failures:
        proofs.discard(verification.key)
    # A later round may mend these, so they are said only of the venv that stays.
    for warning in evidence.warnings:
        run.events.log(warning)
    return evidence._replace(digest=digest)


def try_steps(
    steps: Sequence[Step],
    plan: Plan,
    applied: Applied,
    goal: Goal,
    found: Observed,
    run: Run,
    ends_all: Callable[[StepFailure], bool] | None,
) -> ProbeOutput:
    """Runs only some steps of a verification, for a trial of the search. It proves nothing."""
    assert found.venv is not None
    run.events.stage("verify")
    only = Steps([*(torch_steps(goal.tables) if plan.build else ()), *steps], [])
    dists = applied.inventory.dists
    fresh = [dists[name] for name in applied.fresh & dists.keys()]
    with Compilers(run, goal.python.base) as compilers:
        foreseen = sources_foreseen(found.venv.root, goal.site, fresh, only.modules, run)
        compilers.start(found.venv.root, foreseen, usable_cores() - 1)
        target = _target(plan, goal, found, run, read_only=False)
        return run_steps(only.main, target, run, ends_all=ends_all)


def _target(plan: Plan, goal: Goal, found: Observed, run: Run, *, read_only: bool) -> ProbeTarget:
    target = probe_target(plan, goal, found, run.environ, read_only=read_only)
    if not plan.verify_commands:
        return target
    project = None if goal.request.verify else goal.config.project
    return target._replace(working_folder=project.folder if project else Path.cwd())


def _prepare(
    plan: Plan, applied: Applied, goal: Goal, found: Observed, run: Run, *, read_only: bool
) -> _Verification:
    assert found.venv is not None
    root, dists = found.venv.root, applied.inventory.dists
    named = (name for name in named_by_user(plan, goal) if name in dists)
    exports = {name: read_exports(root, dists[name]) for name in named}
    steps = steps_for(plan, dists, exports, goal, _built_for_earlier_torch(applied, goal, found))
    target = _target(plan, goal, found, run, read_only=read_only)
    editables = frozenset(name for name, dist in dists.items() if is_editable(root, dist))
    others = (dist for name, dist in dists.items() if name not in editables)
    if editables and rests_on_editables(
        editables, read_dependencies(root, others, goal.host), goal.tables
    ):
        return _Verification(steps, exports, target, editables, key=None)
    return _Verification(
        steps, exports, target, editables, proof_key(plan, applied, goal, found.venv, target, run)
    )


def _proof_before_additions(
    plan: Plan, applied: Applied, goal: Goal, found: Observed, target: ProbeTarget, run: Run
) -> Proof | None:
    """Returns the venv's proof from before this run, if no check would notice what was added."""
    assert found.venv is not None
    dists = applied.inventory.dists
    added = dists.keys() - found.inventory.dists.keys()
    if not added or not found.inventory.dists:
        return None
    key = proof_key(plan, applied, goal, found.venv, target, run, without=added)
    proof = Proofs(run.cache).find(key) if key else None
    additions = (read_addition(found.venv.root, dists[name]) for name in added)
    return proof if proof and is_untouched_by(proof, additions, goal.tables) else None


def _inherit(
    proof: Proof, verification: _Verification, intact: Task[bool], run: Run
) -> ProbeOutput | None:
    """Tries what a proof leaves open. Returns None if the files turn out not to be its own."""
    output = probe(
        steps_left(verification.steps, proof, verification.editables), verification.target, run
    )
    if not intact.result(run.cancel):
        run.events.log("no proof is inherited: some file differs from its record")
        return None
    run.events.log(f"inherited a proof of {sorted(proof.passed)}")
    run.events.stage("verify")
    return with_inherited(output, proof)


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

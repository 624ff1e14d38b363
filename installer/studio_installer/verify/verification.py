"""The verify stage, which runs the probe to import, compute and train in the venv."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

from studio_installer.model.attempt import Applied, before_changes
from studio_installer.model.evidence import Evidence, ProbeOutput, ProbeTarget, Step, StepFailure
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Exports, FileRecord
from studio_installer.model.layout import Venv
from studio_installer.model.plan import Plan
from studio_installer.model.surroundings import Recheck, Surroundings
from studio_installer.state.digests import verification_digest
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task, usable_cores
from studio_installer.venv.bytecode import Compilers
from studio_installer.venv.distributions import read_dependencies
from studio_installer.venv.exports import is_editable, read_addition, read_exports
from studio_installer.venv.linking import linked_to_torch
from studio_installer.verify.inheritance import (
    import_environment_checksum,
    is_valid_after_adding,
    only_adds_to_healthy_venv,
    others_depend_on_projects,
    proof_from,
    steps_due,
    steps_left,
    with_inherited,
    without_needless_torch,
)
from studio_installer.verify.precompiling import sources_likely_imported, sources_of
from studio_installer.verify.probe_runner import run_steps
from studio_installer.verify.probing import probe
from studio_installer.verify.proof_cache import Proofs
from studio_installer.verify.proof_key import is_as_recorded, proof_key
from studio_installer.verify.proofs import Proof, ProofKey
from studio_installer.verify.steps import Steps, named_by_user, probe_target, steps_for, torch_steps
from studio_installer.verify.surroundings import read_surroundings
from studio_installer.verify.verdicts import evidence_from


class _Verification(NamedTuple):
    """One verification, ready to run."""

    steps: Steps
    exports: Mapping[str, Exports]
    target: ProbeTarget
    projects: frozenset[str]
    """The editables, and the packages that were built from a folder."""
    surroundings: Surroundings


def verify(
    plan: Plan,
    applied: Applied,
    goal: Goal,
    current: CurrentState,
    run: Run,
    *,
    earlier: Evidence | None = None,
    refuted: Task[dict[str, FileRecord]] | None = None,
    read_only: bool = False,
) -> Evidence:
    """Verifies the venv, and returns the evidence.

    If nothing has changed since the `earlier` evidence, that is returned. If the cache has a proof
    for the same files, only the steps that it does not cover are run. No proof is used or saved if
    the task `refuted` finds files that differ from their records.
    """
    digest = verification_digest(plan, f"revision {applied.revision}", goal.tables)
    if earlier is not None and earlier.digest == digest:
        return earlier
    assert current.venv is not None
    root = current.venv.root
    proofs = Proofs(run.cache)
    verification = _prepare(plan, applied, goal, current, run, read_only=read_only)
    key_of = partial(_key, verification, plan, applied, goal, current.venv, run)
    key = key_of()
    setting = import_environment_checksum(verification.surroundings.shell, root)
    may_inherit = not (read_only or goal.config.deep)
    proof = None
    if key and may_inherit:
        proof = proofs.find(key) or _proof_before_additions(key_of, applied, goal, current, run)
    has_use_for_proof = key is not None and not read_only
    # What a healthy rerun would trust needs neither hashing nor another start of torch.
    is_trusted = proof is not None and only_adds_to_healthy_venv(applied, current)

    def is_intact() -> bool:
        is_known = is_trusted or (has_use_for_proof and is_as_recorded(applied, root, run))
        return is_known and not (refuted and refuted.result())

    intact = Task(is_intact)
    if plan.build is not None and not is_trusted:
        run.events.stage("probe")
    dists = applied.inventory.dists
    fresh = [dists[name] for name in applied.fresh & dists.keys()]
    with Compilers(run, goal.python.base) as compilers:
        if fresh and proof and not is_trusted:
            imported = sources_of(root, goal.site, fresh, proof.imported)
            compilers.complete(root, imported, usable_cores())
        elif fresh and not proof:
            foreseen = sources_likely_imported(
                root, goal.site, fresh, verification.steps.modules, run
            )
            compilers.start(root, foreseen, usable_cores() - 1)
        output = None
        if proof is not None:
            # An import may depend on the venv's exact path, or on something that the key omits.
            to_import = verification.projects | (applied.fresh & verification.exports.keys())
            left = steps_left(verification.steps, proof, to_import, setting)
            left = without_needless_torch(left) if is_trusted else left
            output = _inherit(proof, left, verification.target, intact, run)
        if output is None:
            proof = None
            output = probe(verification.steps, verification.target, run)
        else:
            # These modules were not imported here, so the user's first job would have to compile
            # them, one at a time.
            compilers.finish()
    evidence = evidence_from(
        output, verification.steps, verification.exports, plan, goal, is_inherited=proof is not None
    )
    if intact.result(run.cancel) and key and not evidence.failures:
        proofs.keep(proof_from(key, setting, verification.steps, output, proof))
    elif key and evidence.failures:
        proofs.discard(key)
    # A later round may fix these, so the user sees only the warnings about the final venv.
    for warning in evidence.warnings:
        run.events.log(warning)
    return evidence._replace(digest=digest, surroundings=verification.surroundings)


def verify_in_part(
    due: Recheck,
    plan: Plan,
    goal: Goal,
    current: CurrentState,
    run: Run,
    *,
    read_only: bool = False,
) -> Evidence:
    """Runs only the checks that are due in an unchanged venv.

    Only the failures and the warnings of the result are meaningful.
    """
    assert current.venv is not None
    applied = before_changes(current)
    verification = _prepare(plan, applied, goal, current, run, read_only=read_only)
    steps = verification.steps
    if not _other_checks_depend_on(due.projects, verification, applied, goal, current.venv):
        steps = steps_due(steps, due, verification.projects)
    evidence = evidence_from(
        probe(steps, verification.target, run), steps, verification.exports, plan, goal
    )
    if evidence.failures and (key := _key(verification, plan, applied, goal, current.venv, run)):
        Proofs(run.cache).discard(key)
    return evidence


def try_steps(
    steps: Sequence[Step],
    plan: Plan,
    applied: Applied,
    goal: Goal,
    current: CurrentState,
    run: Run,
    ends_all: Callable[[StepFailure], bool] | None,
) -> ProbeOutput:
    """Runs some steps of a verification, for a trial of the search. No proof is saved."""
    assert current.venv is not None
    run.events.stage("verify")
    only = Steps([*(torch_steps(goal.tables) if plan.build else ()), *steps], [])
    dists = applied.inventory.dists
    fresh = [dists[name] for name in applied.fresh & dists.keys()]
    with Compilers(run, goal.python.base) as compilers:
        foreseen = sources_likely_imported(current.venv.root, goal.site, fresh, only.modules, run)
        compilers.start(current.venv.root, foreseen, usable_cores() - 1)
        target = _target(plan, goal, current, run, read_only=False)
        return run_steps(only.main, target, run, ends_all=ends_all)


def _target(
    plan: Plan, goal: Goal, current: CurrentState, run: Run, *, read_only: bool
) -> ProbeTarget:
    target = probe_target(plan, goal, current, run.environ, read_only=read_only)
    if not plan.verify_commands:
        return target
    folder = None if goal.request.verify else goal.config.project_folder
    return target._replace(working_folder=folder or Path.cwd())


def _prepare(
    plan: Plan, applied: Applied, goal: Goal, current: CurrentState, run: Run, *, read_only: bool
) -> _Verification:
    assert current.venv is not None
    run.events.note_build(plan.build)
    root, dists = current.venv.root, applied.inventory.dists
    named = (name for name in named_by_user(plan, goal) if name in dists)
    exports = {name: read_exports(root, dists[name]) for name in named}
    steps = steps_for(plan, dists, exports, goal, _built_for_earlier_torch(applied, goal, current))
    target = _target(plan, goal, current, run, read_only=read_only)
    projects = {package.name for package in plan.packages if package.kind == "directory"}
    projects.update(name for name, dist in dists.items() if is_editable(root, dist))
    surroundings = read_surroundings(plan, dists, current.venv, goal.python, goal.config, run)
    return _Verification(steps, exports, target, frozenset(projects & dists.keys()), surroundings)


def _key(
    verification: _Verification,
    plan: Plan,
    applied: Applied,
    goal: Goal,
    venv: Venv,
    run: Run,
    without: Set[str] = frozenset(),
) -> ProofKey | None:
    """Returns the key of the venv's proof, or None if this venv cannot have a proof."""
    dists = applied.inventory.dists
    editables = {name for name in verification.projects if is_editable(venv.root, dists[name])}
    if _other_checks_depend_on(editables, verification, applied, goal, venv):
        return None
    independent = {
        name
        for name in verification.projects - editables
        if not read_addition(venv.root, dists[name]).loads_unasked
        and not _other_checks_depend_on({name}, verification, applied, goal, venv)
    }
    target = verification.target
    return proof_key(plan, applied, goal, venv, target, run, projects=independent, without=without)


def _other_checks_depend_on(
    names: Set[str], verification: _Verification, applied: Applied, goal: Goal, venv: Venv
) -> bool:
    """Whether a smoke script or a non-local package depends on one of the projects in `names`."""
    dists = applied.inventory.dists
    others = (dist for name, dist in dists.items() if name not in verification.projects)
    return bool(names) and others_depend_on_projects(
        names, read_dependencies(venv.root, others, goal.host), goal.tables
    )


def _proof_before_additions(
    key_without: Callable[[Set[str]], ProofKey | None],
    applied: Applied,
    goal: Goal,
    current: CurrentState,
    run: Run,
) -> Proof | None:
    """Returns the venv's proof from before this run, if no check would notice what was added."""
    assert current.venv is not None
    dists = applied.inventory.dists
    added = dists.keys() - current.inventory.dists.keys()
    if not added or not current.inventory.dists:
        return None
    key = key_without(added)
    proof = Proofs(run.cache).find(key) if key else None
    additions = (read_addition(current.venv.root, dists[name]) for name in added)
    return proof if proof and is_valid_after_adding(proof, additions, goal.tables) else None


def _inherit(
    proof: Proof, left: Steps, target: ProbeTarget, intact: Task[bool], run: Run
) -> ProbeOutput | None:
    """Runs the steps that a proof does not cover, and merges their output with the proof.

    Returns None if a file turns out to differ from its recorded hash, so the proof does not apply.
    """
    output = probe(left, target, run)
    if not intact.result(run.cancel):
        run.events.log("no proof is inherited: some file differs from its record")
        return None
    run.events.log(f"inherited a proof of {sorted(proof.passed)}")
    run.events.stage("verify")
    return with_inherited(output, proof)


def _built_for_earlier_torch(applied: Applied, goal: Goal, current: CurrentState) -> list[str]:
    """Returns the unchanged packages that link against torch, if this run has replaced torch."""
    if "torch" not in applied.displaced or current.venv is None:
        return []
    stayed = (
        dist
        for name, dist in applied.inventory.dists.items()
        if name not in applied.fresh and not goal.tables.is_runtime_package(name)
    )
    return linked_to_torch(current.venv.root, stayed)

"""Decides when a cached proof may be reused (inherited), and which steps must still run."""

import re
from collections.abc import Collection, Iterable, Mapping, Set
from fnmatch import fnmatchcase
from pathlib import PurePath

from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import ProbeOutput, ProbeTarget, Step, merge_lookups
from studio_installer.model.goal import CurrentState
from studio_installer.model.installed import Addition
from studio_installer.model.requirements import Requirement
from studio_installer.model.surroundings import Recheck, Shell
from studio_installer.model.tables import Tables
from studio_installer.state.digests import checksum
from studio_installer.verify.proofs import Proof, ProofKey
from studio_installer.verify.recheck_rules import checks_to_repeat
from studio_installer.verify.steps import Steps

_LONG_PATH = 100


def others_depend_on_projects(
    projects: Set[str], of_others: Mapping[str, Iterable[Requirement]], tables: Tables
) -> bool:
    """Whether a smoke script, or another package, depends on one of these local projects.

    If so, a change to that project's code can change the result of any step. `of_others` has the
    dependencies of each package that is not a local project.
    """
    needed = {name for smoke in tables.smokes for name in smoke.needs}
    needed |= {item.name for requirements in of_others.values() for item in requirements}
    return not needed.isdisjoint(projects)


def keyed_variables(
    environ: Mapping[str, str], target: ProbeTarget, of_rules: Collection[str], tables: Tables
) -> dict[str, str]:
    """Returns the probe's environment variables that can affect its results, for a proof's key.

    `of_rules` are the names of the variables that rules set.
    """

    def counts(name: str) -> bool:
        is_listed = any(fnmatchcase(name, pattern) for pattern in tables.proof_variables)
        return (is_listed or name in of_rules) and name not in (*target.unset, *target.scratch)

    return {name: value for name, value in environ.items() if counts(name)} | dict(target.env)


def is_valid_after_adding(proof: Proof, additions: Iterable[Addition], tables: Tables) -> bool:
    """Whether a proof is still valid after packages were added: no step would have noticed them."""
    if proof.sought is None or not set(proof.imported).isdisjoint(tables.metadata_scanners):
        return False
    # On Windows and macOS, an import can find a folder whose name differs in case.
    modules = {module.lower() for module in proof.sought.modules}
    programs = {PurePath(program).stem for program in proof.sought.programs}
    return not any(
        addition.loads_unasked
        or addition.name in proof.sought.distributions
        or not programs.isdisjoint(addition.programs)
        or any(module.lower() in modules for module in addition.modules)
        for addition in additions
    )


def only_adds_to_healthy_venv(applied: Applied, current: CurrentState) -> bool:
    """Whether the venv was healthy on this machine, and this run has at most added packages."""
    state, before = current.saved.state, current.inventory
    if state is None or before.problems or applied.problems:
        return False
    is_same_machine = not checks_to_repeat(state, current.surroundings).everything
    return is_same_machine and applied.changed.isdisjoint(before.dists)


def without_needless_torch(steps: Steps) -> Steps:
    """Returns the steps without torch's own, if all the others only import something."""
    others = [step for step in steps.all if not step.starts_torch]
    return Steps(others, [], steps.untried) if all(step.loads for step in others) else steps


def import_environment_checksum(shell: Shell, root: PurePath) -> str:
    """Returns the `setting` of a proof: a checksum of the variables and the venv's path.

    Only two things about the path count: its unusual characters, and whether it is long.
    """
    unusual = sorted(set(re.sub(r"[A-Za-z0-9_./\\-]", "", str(root))))
    return checksum(shell.variables, unusual, len(str(root)) > _LONG_PATH)


def steps_left(steps: Steps, proof: Proof, to_import: Set[str], setting: str) -> Steps:
    """Returns the steps that must still run when a proof is inherited.

    These are torch's import and first kernel, the imports of the packages in `to_import`, the
    user's commands, and any step that has not passed yet. If `setting` differs from the proof's,
    every import runs again.
    """

    def is_left(step: Step) -> bool:
        is_in_doubt = step.package in to_import or setting != proof.setting
        is_always_run = step.starts_torch or step.kind == "run" or (step.loads and is_in_doubt)
        return is_always_run or step.title not in proof.passed

    main = [step for step in steps.main if is_left(step)]
    slow = [step for step in steps.slow if is_left(step)]
    if all(step.starts_torch for step in slow):
        # The second process would only repeat what the first one does.
        slow = []
    return Steps(main, slow, steps.untried)


def steps_due(steps: Steps, due: Recheck, projects: Set[str]) -> Steps:
    """Returns the steps that a recheck must repeat.

    If one of the local `projects` has changed, all are imported, as they often import each other.
    """

    def is_due(step: Step) -> bool:
        if due.projects and (step.kind == "run" or (step.loads and step.package in projects)):
            return True
        is_import = step.kind in ("import", "import_if_found")
        # No kernel is run, because a running job may have exclusive use of the GPU.
        return due.torch if step.kind == "torch" else due.imports and is_import

    return Steps(list(filter(is_due, steps.main)), [])


def with_inherited(output: ProbeOutput, proof: Proof) -> ProbeOutput:
    """Merges the output of the steps that just ran with an inherited proof. New facts win."""
    imported = tuple(dict.fromkeys((*proof.imported, *output.imported)))
    sought = merge_lookups(proof.sought, output.sought)
    return output._replace(facts={**proof.facts, **output.facts}, imported=imported, sought=sought)


def proof_from(
    key: ProofKey, setting: str, steps: Steps, output: ProbeOutput, inherited: Proof | None
) -> Proof:
    """Returns the proof to save after a successful verification.

    It leaves out the user's commands, and steps that were skipped or failed without ending the run.
    """
    known = {step.title for step in steps.all if step.kind != "run"}
    known |= inherited.passed if inherited else set()
    failed = {failure.step.title for failure in output.failures}
    failed |= {step.title for step in output.skipped}
    passed = frozenset(known - failed)
    return Proof(key, passed, output.facts, output.imported, output.sought, setting)

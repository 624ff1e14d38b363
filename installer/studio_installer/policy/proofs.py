"""When a proof may be inherited, and what is still tried then."""

from collections.abc import Collection, Iterable, Mapping, Set
from fnmatch import fnmatchcase
from pathlib import PurePath

from studio_installer.model.evidence import ProbeOutput, ProbeTarget, Step, sought_by_both
from studio_installer.model.proofs import Addition, Proof, ProofKey
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.policy.verification import Steps


def rests_on_editables(
    editables: Set[str], of_others: Mapping[str, Iterable[Requirement]], tables: Tables
) -> bool:
    """Whether a smoke script, or what the other packages require, is an editable.

    Its code can change without our knowing, and with it the outcome of any step.
    """
    needed = {name for smoke in tables.smokes for name in smoke.needs}
    needed |= {item.name for requirements in of_others.values() for item in requirements}
    return not needed.isdisjoint(editables)


def keyed_variables(
    environ: Mapping[str, str], target: ProbeTarget, of_rules: Collection[str], tables: Tables
) -> dict[str, str]:
    """Returns those of the probe's variables that can change what it finds."""

    def counts(name: str) -> bool:
        is_listed = any(fnmatchcase(name, pattern) for pattern in tables.proof_variables)
        return (is_listed or name in of_rules) and name not in (*target.unset, *target.scratch)

    return {name: value for name, value in environ.items() if counts(name)} | dict(target.env)


def is_untouched_by(proof: Proof, additions: Iterable[Addition], tables: Tables) -> bool:
    """Whether no step of a proof would have noticed these packages, had they been there."""
    if proof.sought is None or not set(proof.imported).isdisjoint(tables.metadata_scanners):
        return False
    # On Windows and macOS, a module is found under a folder of another case.
    modules = {module.lower() for module in proof.sought.modules}
    programs = {PurePath(program).stem for program in proof.sought.programs}
    return not any(
        addition.loads_unasked
        or addition.name in proof.sought.distributions
        or not programs.isdisjoint(addition.programs)
        or any(module.lower() in modules for module in addition.modules)
        for addition in additions
    )


def steps_left(steps: Steps, proof: Proof, editables: Set[str]) -> Steps:
    """Returns what a proof does not answer for.

    That is torch's start and kernel, editables, the user's commands, and what has not passed yet.
    """

    def is_left(step: Step) -> bool:
        is_always_run = step.starts_torch or step.kind == "run" or step.package in editables
        return is_always_run or step.title not in proof.passed

    main, slow = (list(filter(is_left, part)) for part in (steps.main, steps.slow))
    return Steps(main, [] if all(step.starts_torch for step in slow) else slow, steps.untried)


def with_inherited(output: ProbeOutput, proof: Proof) -> ProbeOutput:
    """Returns what the steps that were left have shown, laid over what the proof knew."""
    imported = tuple(dict.fromkeys((*proof.imported, *output.imported)))
    sought = sought_by_both(proof.sought, output.sought)
    return output._replace(facts={**proof.facts, **output.facts}, imported=imported, sought=sought)


def proof_from(key: ProofKey, steps: Steps, output: ProbeOutput, inherited: Proof | None) -> Proof:
    """Returns the proof of a verification in which no failure counted."""
    known = {step.title for step in steps.all if step.kind != "run"}
    known |= inherited.passed if inherited else set()
    failed = {failure.step.title for failure in output.failures}
    failed |= {step.title for step in output.skipped}
    return Proof(key, frozenset(known - failed), output.facts, output.imported, output.sought)

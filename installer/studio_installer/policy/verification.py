"""What verification tries in a venv, and what the probe's output means."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from studio_installer.model.conditions import evaluate
from studio_installer.model.evidence import (
    Capability,
    Evidence,
    ProbeOutput,
    ProbeTarget,
    Step,
    StepFailure,
)
from studio_installer.model.facts import RUNTIME_FACTS, Fact, Facts
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.installed import Dist, Exports, Inventory
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Mask, ProbeVariables, Tables
from studio_installer.model.torch import Build
from studio_installer.policy.capabilities import checks_for, outcomes
from studio_installer.policy.causes import cause_of
from studio_installer.policy.drafting import facts_of, of_true_cases
from studio_installer.policy.goals import tries_gpu
from studio_installer.policy.modules import main_modules, modules_of


class Steps(NamedTuple):
    """The steps of one verification, for two processes that run side by side."""

    main: list[Step]
    slow: list[Step]
    untried: Mapping[str, Capability] = {}

    @property
    def all(self) -> list[Step]:
        """The steps of both processes."""
        return [*self.main, *self.slow]

    @property
    def modules(self) -> list[str]:
        """The modules that the steps name."""
        importing = (step for step in self.main if step.kind in ("import", "command"))
        return [step.argument.partition(":")[0] for step in importing]


def torch_steps(tables: Tables) -> list[Step]:
    """Returns the steps that show that torch imports and computes."""
    return [
        Step(row.id, row.title, package="torch")
        for row in tables.probe_steps
        if row.phase == "first"
    ]


def named_by_user(plan: Plan, goal: Goal) -> list[str]:
    """Returns the packages that the user's files, `--add` or a profile ask to have verified."""
    cases = of_true_cases(goal.inputs, facts_of(goal, plan.build, plan.facts))
    direct = goal.inputs.requirements.direct + cases.direct
    return _packages_for(plan, (item for item in direct if item.name != "torch"))


def steps_for(
    plan: Plan,
    dists: Mapping[str, Dist],
    exports: Mapping[str, Exports],
    goal: Goal,
    also: Sequence[str],
) -> Steps:
    """Returns the imports and smoke scripts to run, between the probe's own steps.

    The packages in `also` are imported although nothing asks for them.
    """
    tables = goal.tables
    smokes, untried = checks_for(plan, dists, goal)
    runs = [Step("run", f"running {line}", line, slow=True) for line in plan.verify_commands]
    own = [*_imports(plan, dists, exports, tables, also), *smokes, *runs]
    commands = [
        Step("command", f"loading the command {command} of {name}", entry, name, required=False)
        for name in exports
        for command, entry in exports[name].commands.items()
    ]
    if plan.build is None:
        return Steps([*own, *commands], [], untried)
    on_gpu = tries_gpu(plan.build, goal.selection)
    # A condition here is about the build, whatever an earlier probe saw.
    facts = facts_of(goal, plan.build, {})
    rows = [
        row
        for row in tables.probe_steps
        if evaluate(row.when, facts) and (on_gpu or not row.gpu_only)
    ]
    last = [Step(row.id, row.title, required=False) for row in rows if row.phase == "last"]
    slow_rows = [row for row in rows if row.phase == "slow"]
    lacks_facts = any(fact not in plan.facts for row in slow_rows for fact in row.facts)
    main = [*torch_steps(tables), *own, *last, *commands]
    if not goal.config.options.deep and not (on_gpu and lacks_facts):
        return Steps(main, [], untried)
    slow = [Step(row.id, row.title, required=False, slow=True) for row in slow_rows]
    second = [*torch_steps(tables), *(step for step in main if step.beside), *slow]
    return Steps([step for step in main if not step.beside], second, untried)


def probe_target(
    plan: Plan, goal: Goal, found: Observed, environ: Mapping[str, str], *, read_only: bool = False
) -> ProbeTarget:
    """Returns where the probe runs, and with which variables."""
    assert found.venv is not None
    tables, build = goal.tables, plan.build
    backend = tables.backend_named(build.backend if build else "cpu")
    target = ProbeTarget(
        python=found.venv.python,
        device=backend.device_type if tries_gpu(build, goal.selection) else "cpu",
        timeout=goal.config.options.probe_timeout,
        archs=goal.selection.archs if goal.selection else (),
        torch_inside=None if _is_torch_a_checkout(build, found.inventory) else found.venv.root,
        option_facts={
            fact: names for row in tables.probe_steps for fact, names in row.options.items()
        },
        read_only=read_only,
    )
    saved_env = found.saved.state.resolution.plan.env if found.saved.state else {}
    target = _with_variables(target, tables.probe_variables, plan.env, saved_env, environ)
    return _with_mask(target, backend.masks[-1], environ) if backend.masks else target


def evidence_from(
    output: ProbeOutput, steps: Steps, plan: Plan, goal: Goal, *, is_inherited: bool = False
) -> Evidence:
    """Sorts the probe's failures into those that count and warnings, and settles the facts."""
    failures, warnings = [], []
    for failure in output.failures:
        if _is_for_want_of_torch(failure, plan):
            continue
        if _counts(failure, plan, goal.tables):
            failures.append(failure)
        elif failure.step.expected:
            warnings.append(_warning_about(failure, goal))
    tried = outcomes(steps.all, output.failures)
    smokes = ", ".join(
        step.title
        for step in steps.all
        if step.capability and step.required and tried[step.capability].works
    )
    device = "the GPU" if tries_gpu(plan.build, goal.selection) else "the CPU"
    summary = f"test training ran on {device} ({smokes})" if smokes else "its packages import"
    return Evidence(
        facts=_with_slow_facts(output.facts, plan, goal.tables),
        failures=tuple(failures),
        warnings=tuple(warnings),
        inductor_options=tuple(output.facts.get("inductor.options", ())),
        device_archs=tuple(filter(None, output.facts.get("device.archs", ()))),
        summary=f"{summary}, as an earlier run proved of the same files"
        if is_inherited
        else summary,
        capabilities={**tried, **steps.untried},
    )


def _counts(failure: StepFailure, plan: Plan, tables: Tables) -> bool:
    """Whether a failure keeps the run from succeeding. That of a mere dependency does not."""
    step = failure.step
    is_of_package = step.package is not None and step.kind in ("import", "smoke")
    return step.required and (not is_of_package or _must_import(step, plan, tables))


def _warning_about(failure: StepFailure, goal: Goal) -> str:
    step, cause = failure.step, cause_of(failure, goal.host, goal.tables)
    detail = f"{cause.message} {cause.fix}" if cause else failure.headline
    if step.capability:
        promised_by = f" with this {step.package}" if step.package else ""
        return f"{step.capability} does not work here{promised_by}. {detail}"
    if step.kind == "import":
        return (
            f"{step.package} is installed but fails at import: {failure.headline} "
            f"(With --add {step.package}, it must work for a run to succeed.)"
        )
    return f"{step.title} failed; training does not depend on it. {detail}"


def observed_facts(reported: Mapping[str, Any], build: Build, tables: Tables) -> dict[str, Fact]:
    """Returns the runtime facts among all that the probe reported, with the device to train on."""
    facts = {name: reported[name] for name in RUNTIME_FACTS if reported.get(name) is not None}
    if "torch.backend" in facts:
        backend = tables.backend_named(facts["torch.backend"])
        if build.stands_in or backend.also_serves == build.backend:
            backend = tables.backend_named(build.backend)
        facts["torch.device_type"] = backend.device_type
    return facts


def _with_variables(
    target: ProbeTarget,
    groups: Sequence[ProbeVariables],
    by_rules: Mapping[str, str],
    by_saved_rules: Iterable[str],
    environ: Mapping[str, str],
) -> ProbeTarget:
    env: dict[str, str] = {}
    unset: list[str] = []
    scratch: list[str] = []
    for group in groups:
        env |= group.set
        unset += group.unset
        scratch += group.scratch
    # As in the venv, a rule's variable gives way to the user's own.
    env |= {name: value for name, value in by_rules.items() if name not in (*environ, *unset)}
    # Until commit, the venv's start-up hook still sets the variables of the saved plan.
    unset += [name for name in by_saved_rules if name not in environ]
    return target._replace(env=env, unset=tuple(unset), scratch=tuple(scratch))


def _with_mask(target: ProbeTarget, mask: Mask, environ: Mapping[str, str]) -> ProbeTarget:
    if not mask.variables:
        return target
    variable, *_ = mask.variables
    if target.device == "cpu" and mask.hide_all:
        # A driver that is wedged, or a card that this build is not for, must not be touched.
        return target._replace(env={**target.env, variable: mask.hide_all})
    users_mask = next((environ[name].split(",") for name in mask.variables if name in environ), [])
    return target._replace(mask_variable=variable, mask_entries=tuple(users_mask))


def _imports(
    plan: Plan,
    dists: Mapping[str, Dist],
    exports: Mapping[str, Exports],
    tables: Tables,
    also: Sequence[str],
) -> Iterator[Step]:
    """Yields what was asked for, and whatever else in the venv the tables know how to import."""
    known = {package.name: package.imports for package in tables.packages}
    for name in dict.fromkeys([*known, *_packages_for(plan, plan.requirements.direct), *also]):
        if name not in dists or name == "torch":
            continue
        modules, export = known.get(name), exports.get(name, Exports())
        if modules is None:
            modules = (*main_modules(name, export.source_paths), *modules_of(dists[name]))
        for module in modules:
            yield Step("import", f"importing {module}", module, name)
        if export.is_editable and not modules:
            # Some build backends import through a hook that cannot be read.
            module = name.replace("-", "_")
            yield Step("import_if_found", f"importing {module}", module, name)


def _packages_for(plan: Plan, requirements: Iterable[Requirement]) -> list[str]:
    keys = {item.key for item in requirements if item.verify}
    return [package.name for package in plan.packages if {package.name, package.asked_as} & keys]


def _is_torch_a_checkout(build: Build | None, inventory: Inventory) -> bool:
    """Whether an adopted torch is an editable, whose code lies outside the venv."""
    dist = inventory.dists.get("torch")
    if build is None or build.provenance != "adopted" or dist is None:
        return False
    return f"{dist.site}/torch/__init__.py" not in dist.files


def _is_for_want_of_torch(failure: StepFailure, plan: Plan) -> bool:
    """Whether an import failed only because torch was left out on purpose."""
    if plan.build is not None or failure.step.kind in ("smoke", "run"):
        return False
    return re.search(r"No module named 'torch|PyTorch", failure.error) is not None


def _must_import(step: Step, plan: Plan, tables: Tables) -> bool:
    if step.package in tables.companions:
        return True
    keys = {item.key for item in plan.active_requirements.install}
    return any(p.name == step.package and {p.name, p.asked_as} & keys for p in plan.packages)


def _with_slow_facts(reported: Mapping[str, Any], plan: Plan, tables: Tables) -> Facts:
    """Returns the new facts, with the earlier ones while nothing that they rest on has moved."""
    if plan.build is None:
        return {}
    facts = observed_facts(reported, plan.build, tables)
    bases = {fact for row in tables.probe_steps for fact in row.rests_on}
    is_steady = all(facts.get(name) == plan.facts.get(name) for name in bases)
    torch_did_not_import = "torch.version" not in facts
    return {**plan.facts, **facts} if is_steady or torch_did_not_import else facts

"""Interprets the probe's output: which failures fail the run, and which facts were observed."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from studio_installer.model.evidence import Evidence, ProbeOutput, Step, StepFailure
from studio_installer.model.facts import RUNTIME_FACTS, Fact, Facts
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Exports
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.tables.causes import cause_of
from studio_installer.torch.goal_torch import tries_gpu
from studio_installer.verify.capabilities import NO_GPU, outcomes, tool_capabilities
from studio_installer.verify.failure_report import advice_for_missing
from studio_installer.verify.steps import Steps

Weight = Literal["counts", "flaw", "warning", "waits for a GPU", "lacks an extra", "recorded"]
"""How serious a failed step is.

Only `counts` fails the run. A `flaw` is a warning that other releases might fix. `lacks an extra`
and `recorded` give no warning.
"""


def evidence_from(
    output: ProbeOutput,
    steps: Steps,
    exports: Mapping[str, Exports],
    plan: Plan,
    goal: Goal,
    *,
    is_inherited: bool = False,
) -> Evidence:
    """Classifies the probe's failures, and collects the facts and capabilities that it showed."""
    weights = {
        failure: _weight(failure, output, steps, exports, plan, goal) for failure in output.failures
    }

    def failures_of_weight(*wanted: Weight) -> tuple[StepFailure, ...]:
        return tuple(failure for failure, weight in weights.items() if weight in wanted)

    waiting = failures_of_weight("waits for a GPU")
    tried = outcomes(steps.all, output.failures)
    tried |= {failure.step.capability: NO_GPU for failure in waiting if failure.step.capability}
    warnings = [_warning_about(failure, goal) for failure in failures_of_weight("flaw", "warning")]
    warnings += [
        f"{failure.step.title} needs a GPU, and is left to the first run that sees one."
        for failure in waiting
    ]
    passed_smokes = ", ".join(
        step.capability
        for step in steps.all
        if step.capability and step.required and tried[step.capability].works
    )
    device = "the GPU" if tries_gpu(plan.build, goal.selection) else "the CPU"
    summary = (
        f"test training ran on {device} ({passed_smokes})"
        if passed_smokes
        else "its packages import"
    )
    if is_inherited:
        summary += ", as an earlier run proved of the same files"
    not_passed = {*output.skipped, *(failure.step for failure in output.failures)}
    passed = {step.title for step in steps.all if step not in not_passed and step.kind != "run"}
    return Evidence(
        facts=_with_slow_facts(output.facts, plan, goal.tables),
        failures=failures_of_weight("counts"),
        flaws=failures_of_weight("flaw"),
        lacking_extras=failures_of_weight("lacks an extra"),
        warned=failures_of_weight("flaw", "warning"),
        skipped=output.skipped,
        passed=tuple(sorted(passed)),
        waits_for_gpu=bool(waiting),
        warnings=tuple(warnings),
        inductor_options=tuple(output.facts.get("inductor.options", ())),
        device_archs=tuple(filter(None, output.facts.get("device.archs", ()))),
        summary=summary,
        capabilities={**tool_capabilities(plan), **tried, **steps.untried},
    )


def _weight(
    failure: StepFailure,
    output: ProbeOutput,
    steps: Steps,
    exports: Mapping[str, Exports],
    plan: Plan,
    goal: Goal,
) -> Weight:
    """Decides how serious a failure is."""
    step, tables = failure.step, goal.tables
    if _is_due_to_absent_torch(failure, plan):
        return "recorded"
    cause = cause_of(failure, goal.host, tables)
    awaits_gpu = plan.build is not None and plan.build.backend != "cpu" and not failure.on_gpu
    if awaits_gpu and cause and (cause.without_gpu or cause.unverified) and not step.starts_torch:
        return "waits for a GPU"
    if step.kind in ("use", "command") and _lacks_an_extra(failure, exports, tables):
        if step.kind == "use":
            return "lacks an extra"
        return "warning" if step.required else "recorded"
    # The user may never use this name, so a missing package that nobody requested must not fail the
    # run.
    if step.kind == "use" and failure.missing_package:
        return "flaw"
    if step.required and (step.package is None or _must_work(step, plan, tables)):
        return "counts"
    if not step.expected:
        return "recorded"
    module = tables.module_named(failure.missing_package or "")
    is_dropped_module = module is not None and bool(module.version)
    if is_dropped_module or _has_no_command_left(step, output, steps):
        return "flaw"
    # The user asked for the library, and may never have heard of this one of its commands.
    return "recorded" if step.kind == "command" else "warning"


def _lacks_an_extra(failure: StepFailure, exports: Mapping[str, Exports], tables: Tables) -> bool:
    """Whether the missing module belongs to an optional dependency of the step's package."""
    module = failure.missing_package
    if module is None:
        return False
    row = tables.module_named(module)
    name = row.package.removesuffix("-headless") if row else normalize(module)
    # Packages such as python-dotenv and pyzmq are named after their module.
    names = {normalize(module), name, f"py{name}", f"python-{name}", f"{name}-python", f"{name}-py"}
    optional = exports.get(failure.step.package or "", Exports()).optional
    return any(each.removesuffix("-headless") in names for each in optional)


def _has_no_command_left(step: Step, output: ProbeOutput, steps: Steps) -> bool:
    """Whether this step is a package's first command, and all of its commands failed to load."""
    of_package = (each for each in steps.all if each.package == step.package)
    commands = [each for each in of_package if each.kind == "command"]
    failed = {failure.step for failure in output.failures}
    return commands[:1] == [step] and failed.issuperset(commands)


def _must_work(step: Step, plan: Plan, tables: Tables) -> bool:
    """Whether a step's package was requested. The failure of a mere dependency is a warning."""
    if step.starts_torch or step.kind == "import_if_found" or step.package in tables.companions:
        return True
    keys = {item.key for item in plan.active_requirements.install}
    return any(p.name == step.package and {p.name, p.asked_as} & keys for p in plan.packages)


def _warning_about(failure: StepFailure, goal: Goal) -> str:
    step, cause = failure.step, cause_of(failure, goal.host, goal.tables)
    detail = f"{cause.message} {cause.fix}" if cause else failure.headline
    if cause is None and failure.missing_package:
        detail += f". {advice_for_missing(failure.missing_package, goal)}"
    if step.capability:
        if step.package in (None, step.capability):
            return f"{step.capability} does not work here. {detail}"
        return f"{step.capability} does not work here with this {step.package}. {detail}"
    if step.kind == "import":
        return (
            f"{step.package} is installed but fails at import: {detail} "
            f"(With --add {step.package}, it must work for a run to succeed.)"
        )
    return f"{step.title} failed. {detail}"


def _is_due_to_absent_torch(failure: StepFailure, plan: Plan) -> bool:
    """Whether an import failed only because torch was left out on purpose."""
    if plan.build is not None or failure.step.kind in ("smoke", "run"):
        return False
    return any(re.search(r"No module named 'torch|PyTorch", error) for error in failure.errors)


def observed_facts(
    reported: Mapping[str, Any], build: TorchBuild, tables: Tables
) -> dict[str, Fact]:
    """Picks the runtime facts out of the probe's report, and adds the device type to train on."""
    facts = {name: reported[name] for name in RUNTIME_FACTS if reported.get(name) is not None}
    if "torch.backend" in facts:
        backend = tables.backend_named(facts["torch.backend"])
        if build.stands_in or backend.also_serves == build.backend:
            backend = tables.backend_named(build.backend)
        facts["torch.device_type"] = backend.device_type
    return facts


def _with_slow_facts(reported: Mapping[str, Any], plan: Plan, tables: Tables) -> Facts:
    """Returns the newly observed facts, together with the plan's earlier ones if still valid.

    The slow steps do not run every time. Their facts are kept while the facts in their `rests_on`
    are unchanged.
    """
    if plan.build is None:
        return {}
    facts = observed_facts(reported, plan.build, tables)
    bases = {fact for row in tables.probe_steps for fact in row.rests_on}
    is_unchanged = all(facts.get(name) == plan.facts.get(name) for name in bases)
    torch_did_not_import = "torch.version" not in facts
    return {**plan.facts, **facts} if is_unchanged or torch_did_not_import else facts

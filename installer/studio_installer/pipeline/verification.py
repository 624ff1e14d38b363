"""The probe and verify stages: what to try in the venv, and what a failure means."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from studio_installer.model.errors import VerificationError
from studio_installer.model.facts import RUNTIME_FACTS
from studio_installer.model.installed import Dist
from studio_installer.model.tables import Cause, Tables
from studio_installer.model.torch import Build
from studio_installer.pipeline.plan import Plan, tries_gpu
from studio_installer.pipeline.situation import Situation
from studio_installer.policy.causes import cause_of_doubt, recognise
from studio_installer.probe.runner import ProbeOutput, Step, StepFailure, Target, run_steps
from studio_installer.util.tasks import Task
from studio_installer.venv.distributions import top_level_modules

TORCH_STEPS = (
    Step("torch", package="torch", title="importing torch"),
    Step("device", package="torch", title="running a kernel"),
)
_CAPABILITIES = (
    Step("inductor", title="listing Inductor's options"),
    Step("triton", title="asking Triton"),
)
_ONLY_FACTS = ("inductor", "triton", "compile", "amd_kernel")
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


class Report(NamedTuple):
    observed: dict[str, Any]
    accepted_options: tuple[str, ...]
    failures: tuple[StepFailure, ...]
    """Those that keep the run from succeeding."""
    device_archs: tuple[str, ...]
    summary: str


def observed_facts(facts: Mapping[str, Any], build: Build, tables: Tables) -> dict[str, Any]:
    observed = {name: facts[name] for name in RUNTIME_FACTS if facts.get(name) is not None}
    if "torch.backend" in observed:
        plain = build.stands_in or (build.backend == "cpu" and observed["torch.backend"] == "mps")
        backend = "cpu" if plain else observed["torch.backend"]
        observed["torch.device_type"] = tables.backend_named(backend).device_type
    return observed


def target_for(
    situation: Situation, build: Build | None, env: Mapping[str, str], *, read_only: bool = False
) -> Target:
    assert situation.venv is not None
    environ, selection = situation.run.environ, situation.selection
    backend = situation.tables.backend_named(build.backend if build else "cpu")
    mask = backend.masks[-1].variables if backend.masks else ()
    variables = {name: value for name, value in env.items() if name not in environ}
    on_gpu = tries_gpu(build, selection)
    if not on_gpu and mask and backend.masks[-1].hide_all:
        # A driver that is wedged, or a card that this build is not for, must not be touched.
        variables[mask[0]] = backend.masks[-1].hide_all

    def isolate(index: int) -> dict[str, str]:
        shown = next((environ[name].split(",") for name in mask if name in environ), [])
        return {mask[0]: shown[index] if index < len(shown) else str(index)} if mask else {}

    earlier = situation.state.resolution.wanted.env if situation.state else {}
    return Target(
        situation.venv.python,
        backend.device_type if on_gpu else "cpu",
        selection.archs if selection else (),
        # An adopted torch may be an editable checkout.
        None
        if build
        and build.provenance == "adopted"
        and not (situation.venv.root / situation.site / "torch").is_dir()
        else situation.venv.root,
        variables,
        tuple(name for name in earlier if name not in environ),
        isolate,
        read_only,
    )


def _imports(plan: Plan, dists: Mapping[str, Dist], tables: Tables) -> Iterator[Step]:
    """What was asked for, and whatever else in the venv the stack knows how to import."""
    keys = {need.key for need in plan.wanted.direct if need.verify}
    asked = [p.name for p in plan.packages if p.name in keys or p.asked_as in keys]
    known = {package.name: package.imports for package in tables.packages}
    for name in dict.fromkeys([*(name for name in known if name in dists), *asked]):
        modules = known.get(name)
        for module in top_level_modules(dists[name]) if modules is None else modules:
            if name != "torch":
                yield Step("import", module, name, f"importing {module}")


def verify(
    situation: Situation, plan: Plan, dists: Mapping[str, Dist], *, read_only: bool = False
) -> Report:
    run, tables, build = situation.run, situation.tables, plan.build
    target = target_for(situation, build, plan.wanted.env, read_only=read_only)
    smokes = [
        smoke
        for smoke in tables.smokes
        if all(name in dists for name in smoke.needs) and (build or "torch" not in smoke.needs)
    ]
    steps = [
        *_imports(plan, dists, tables),
        *(Step("smoke", smoke.script, None, smoke.id) for smoke in smokes),
    ]
    compiling: Task[ProbeOutput] | None = None
    if build is not None:
        run.events.stage("probe")
        steps = [*TORCH_STEPS, *steps, *_CAPABILITIES]
        if run.options.deep or (target.device != "cpu" and "compile.works" not in plan.observed):
            slow = [*TORCH_STEPS, Step("compile", title="torch.compile")]
            if build.backend == "rocm" and target.device != "cpu":
                slow.append(Step("amd_kernel", title="an AMD Triton kernel"))
            compiling = Task(lambda: run_steps(run, target, slow))

    def announce(step: Step) -> None:
        if step not in TORCH_STEPS:
            run.events.stage("verify")
            run.events.advance(steps.index(step) / len(steps))

    findings = run_steps(run, target, steps, announce)
    if compiling is not None:
        more = compiling.result(run.cancel)
        findings.facts.update(
            {name: value for name, value in more.facts.items() if name.startswith("compile.")}
        )
        findings.failures.extend(
            failure for failure in more.failures if failure.step.kind in _ONLY_FACTS
        )
    failures = [failure for failure in findings.failures if _matters(failure, plan, situation)]
    observed = _observed(findings.facts, plan, tables)
    device = "the CPU" if target.device == "cpu" else "the GPU"
    passed = ", ".join(smoke.id for smoke in smokes)
    summary = f"test training ran on {device} ({passed})" if smokes else "its packages import"
    archs = tuple(filter(None, findings.facts.get("device.archs", ())))
    return Report(
        observed, tuple(findings.facts.get("inductor.options", ())), tuple(failures), archs, summary
    )


def _observed(facts: Mapping[str, Any], plan: Plan, tables: Tables) -> dict[str, Any]:
    if plan.build is None:
        return {}
    observed = observed_facts(facts, plan.build, tables)
    # The slow facts are not observed on every run. They hold while nothing that they rest on moves.
    steady = all(
        observed.get(name) == plan.observed.get(name)
        for name in ("torch.version", "triton.version", "compile.triton_key")
    )
    return {**plan.observed, **observed} if steady or "torch.version" not in observed else observed


def _matters(failure: StepFailure, plan: Plan, situation: Situation) -> bool:
    """What only torch.compile needs, or what nobody asked for, is a warning."""
    report, step = situation.run.events, failure.step
    if step.kind in _ONLY_FACTS:
        cause = cause_of(failure, situation)
        detail = f"{cause.message} {cause.fix}" if cause else failure.error.splitlines()[0][:300]
        report.warning(f"{step.title} failed; training does not depend on it. {detail}")
        return False
    if step.kind != "import":
        return True
    if plan.build is None and re.search(r"No module named 'torch|PyTorch", failure.error):
        return False
    keys = {need.key for need in plan.wanted.without(plan.given_up).requirements}
    package = next((p for p in plan.packages if p.name == step.package), None)
    if step.package in situation.tables.companions or (
        package and keys & {package.name, package.asked_as}
    ):
        return True
    report.warning(
        f"{step.package} is installed but fails at import: {failure.error.splitlines()[0][:300]}"
    )
    return False


def cause_of(failure: StepFailure, situation: Situation) -> Cause | None:
    doubts = situation.host.doubts if failure.step.kind == "device" else ()
    suspected = next(filter(None, (cause_of_doubt(d, situation.tables) for d in doubts)), None)
    # Not a traceback's source lines, which mention causes that did not occur.
    evidence = (
        failure.error
        + "\n"
        + "\n".join(line for line in failure.trace.splitlines() if not line.startswith(" "))
    )
    return suspected or recognise(evidence, situation.tables)


def packages_in(failure: StepFailure, dists: Mapping[str, Dist]) -> list[str]:
    """Those that its traceback passes through, innermost first."""
    owners = {module: name for name, dist in dists.items() for module in top_level_modules(dist)}
    modules = re.findall(r"site-packages[/\\](\w+)", failure.trace)
    order = modules if "most recent call first" in failure.trace else modules[::-1]
    return list(dict.fromkeys(owners[module] for module in order if module in owners))


def error_for(
    failures: list[StepFailure], situation: Situation, dists: Mapping[str, Dist]
) -> VerificationError:
    lines = []
    for failure in failures[:6]:
        names = list(
            dict.fromkeys(filter(None, (failure.step.package, *packages_in(failure, dists)[:4])))
        )
        inside = ", ".join(f"{name} {dists[name].version}" for name in names if name in dists)
        lines.append(
            f"  {failure.step.title}{f' ({inside})' if inside else ''}: "
            f"{' '.join(failure.error.split())[:400]}"
        )
    cause = next(filter(None, (cause_of(failure, situation) for failure in failures)), None)
    message = "\n".join(
        [
            f"Verification failed, and nothing was changed.{f' {cause.message}' if cause else ''}",
            *lines,
        ]
    )
    stray = [name for name in _LOADER_VARIABLES if situation.run.environ.get(name)]
    if cause is not None:
        fix = cause.fix
    elif any(failure.timed_out for failure in failures):
        fix = (
            "A GPU driver may be stuck: reboot. If this machine is just slow, raise "
            "--probe-timeout."
        )
    elif failures[0].step.kind == "device":
        fix = (
            "Update the GPU's driver, or choose another build with --backend or --torch; "
            "--backend cpu always runs."
        )
    else:
        fix = (
            "Ask for another version of the package named above, with --add 'NAME<VERSION', or "
            "try --upgrade."
        )
    return VerificationError(
        message, fix + (f" Also try without {' and '.join(stray)}." if stray and not cause else "")
    )

"""The fields of the result event, and the decisions and warnings that go with a final plan."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from studio_installer.model.facts import RUNTIME_FACTS
from studio_installer.model.installed import Problem
from studio_installer.model.requirements import Skip
from studio_installer.pipeline import findings
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import Situation
from studio_installer.venv import runtime_package


def _all_problems(planner: Planner) -> list[Problem]:
    now, state = planner.situation, planner.situation.state
    problems = list(now.inventory.problems)
    if state is None:
        return problems
    build, observed = planner.standing or (state.resolution.build, state.observed)
    if (
        now.selection
        and build
        and not planner.standing
        and not now.run.options.given.keys() & {"backend", "torch", "gpus"}
        and now.request == state.resolution.request
    ):
        problems.append(
            Problem(
                "wrong-build",
                "torch",
                f"{build.version} no longer suits this machine or the request",
            )
        )
    if not now.request.no_torch:
        problems += findings.stray_problems(now, now.inventory, planner.wanted(build, observed))
    if runtime_package.NAME not in now.inventory.dists:
        problems.append(Problem("missing-package", runtime_package.NAME, "it is not installed"))
    return problems


def problems_of(planner: Planner) -> tuple[list[Problem], list[Problem]]:
    """What is wrong with the venv, and what earlier repairs have found that they cannot mend."""
    problems, state = _all_problems(planner), planner.situation.state
    tolerated = [problem for problem in problems if state and problem.key in state.tolerated]
    return [problem for problem in problems if problem not in tolerated], tolerated


def tolerate(now: Situation, problems: Iterable[Problem]) -> None:
    for problem in problems:
        hint = f" `--add {problem.package}` resolves it with the rest." * (
            problem.kind == "unmet-dependency"
        )
        now.run.events.warning(
            f"{problem.package} is not in the lock, and could not be mended: "
            f"{problem.detail}.{hint}"
        )


def skipped_in(plan: Plan, now: Situation) -> list[Skip]:
    """What was left out that someone would have expected: not every name that a rule mentions."""
    stack = {
        p.name
        for p in now.tables.packages
        if (
            p.group in now.request.group_names
            if p.group
            else not now.inputs.replaces_stack and not p.when.keys() - {"no_torch"}
        )
    }
    asked = {need.name for need in now.inputs.requirements + now.inputs.no_deps}
    expected = (
        stack
        | asked
        | now.inventory.dists.keys()
        | (
            set()
            if now.request.no_torch
            else {p.name for p in now.tables.packages if not p.group and not p.when}
        )
    )
    skips = [skip for skip in plan.wanted.skips if skip.name in expected]
    lost = [
        Skip(
            key.partition(" @ ")[0] if key.partition(" @ ")[0] not in plan.versions else key,
            "optional",
            reason,
        )
        for key, reason in plan.given_up.items()
        if not key.startswith("rule ") and key not in plan.versions
    ]
    return skips + lost


def fields_for(
    now: Situation,
    plan: Plan,
    *,
    changed: Collection[str],
    problems: Iterable[Problem],
    packages: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    build, report, skipped = plan.build, now.run.events, skipped_in(plan, now)
    for skip in skipped:
        if skip.rule == "optional":
            report.warning(f"{skip.name} is left out. {skip.reason} (--upgrade tries again.)")
        elif not now.request.no_torch:
            verb = "removed" if skip.name in now.inventory.dists else "left out"
            report.decision("rule", f"{skip.name} is {verb}: {skip.reason}", rule=skip.rule)
    versions = plan.versions if packages is None else packages
    for need in plan.wanted.constraints + plan.wanted.overrides:
        if need.rule and need.name in versions and need.key in plan.given_up:
            report.warning(f"{need.line} could not be met, though asked for by {need.origin}.")
        elif (
            need.rule
            and need.name in versions
            and any(sign in need.specifier for sign in ("<", "=="))
        ):
            report.decision(
                "rule", f"{need.name} is held at {need.specifier} by {need.origin}.", rule=need.rule
            )
    dists = now.inventory.dists
    if moved := [
        f"{n} {dists[n].version} -> {v}"
        for n, v in plan.versions.items()
        if n in dists and n in changed and v != dists[n].version
    ]:
        report.decision("change", f"Replace: {', '.join(moved)}")
    for warning in () if now.run.options.host else findings.shell_warnings(now):
        report.warning(warning)
    fields = {
        "backend": build and build.backend,
        "variant": build and build.shown_variant,
        "torch": build and build.version,
        "serves": sorted(build.serves) if build else [],
        "packages": {**plan.versions, runtime_package.NAME: runtime_package.VERSION}
        if packages is None
        else dict(packages),
        "skipped": [
            {"name": skip.name, "rule": skip.rule, "reason": skip.reason} for skip in skipped
        ],
        "changed": sorted(changed),
        "problems": [problem._asdict() for problem in problems],
        "runtime": {name: plan.observed.get(name) for name in RUNTIME_FACTS},
    }
    if now.venv is not None:
        fields |= {"venv": str(now.venv.root), "activate": now.venv.activation()}
    return fields

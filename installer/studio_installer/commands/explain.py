"""Says why a package is there, at that version, from that source, or why it is not."""

from typing import Any

from studio_installer.model.errors import did_you_mean
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.names import normalize
from studio_installer.model.packages import LockedPackage
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import Situation, gather
from studio_installer.pipeline.transaction import target
from studio_installer.policy import advice
from studio_installer.util.run import Run
from studio_installer.venv import runlock, runtime_package


def explain(run: Run) -> dict[str, Any]:
    venv = target(run)
    runlock.require_idle(venv)
    now, name = gather(run, venv), normalize(run.options.operand or "")
    if now.state is None:
        plan = Planner(now).first()
    else:
        saved = now.state.resolution
        plan = Plan(saved.build, saved.wanted, saved.packages, saved.given_up, now.state.observed)
    package = next((package for package in plan.packages if package.name == name), None)
    lines = _present(package, plan, now) if package else _absent(name, plan, now)
    skipped = [
        {"name": s.name, "rule": s.rule, "reason": s.reason}
        for s in plan.wanted.skips
        if s.name == name
    ]
    return {
        "text": "\n  ".join(lines),
        "packages": {name: package.version} if package else {},
        "skipped": skipped,
    }


def _present(package: LockedPackage, plan: Plan, now: Situation) -> list[str]:
    name, wanted = package.name, plan.wanted.without(plan.given_up)
    lines = [f"{name} {package.version}" + ("" if now.state else " would be installed")]
    if name == "torch" and plan.build and now.selection:
        backend = now.tables.backend_named(plan.build.backend)
        lines.append(
            advice.choice(
                plan.build,
                now.selection.gpus,
                now.host,
                backend,
                kept=plan.build.provenance == "adopted",
            )
        )
        lines += advice.rejections(now.selection.rejected, plan.build, now.tables)
        asked = [*now.inputs.requirements, *now.inputs.constraints]
        lines += [
            f"Limited to {n.specifier} by {n.origin}."
            for n in asked
            if n.name == name and n.specifier
        ]
    lines += [
        f"Asked for as {n.line} by {n.origin}."
        for n in wanted.direct
        if n.name == name or n.key == package.asked_as
    ]
    lines += [
        f"Stands in for {old}, by {need.origin}."
        for old, need in wanted.swaps.items()
        if need.name == name
    ]
    if package.needed_by:
        lines.append(
            "Needed by "
            f"{', '.join(_with_limit(parent, name, now) for parent in package.needed_by)}."
        )
    lines += [
        f"Limited to {n.specifier or n.url} by {n.origin}."
        for n in wanted.constraints
        if n.name == name
    ]
    lines += [
        f"Overridden to {n.specifier or n.url} by {n.origin}."
        for n in wanted.overrides
        if n.name == name
    ]
    if package.kind == "adopted":
        return [*lines, "It was in the venv already, and no source offered it."]
    return [
        *lines,
        f"Source: {package.url}" + (f" at commit {package.commit}" if package.commit else ""),
    ]


def _with_limit(parent: str, name: str, now: Situation) -> str:
    from studio_installer.venv.distributions import read_metadata

    dist = now.inventory.dists.get(parent)
    metadata = read_metadata(now.venv.root, dist) if dist and now.venv else b""
    limits = [
        str(r.specifier)
        for r in dependencies_of(parent, metadata, now.host)
        if normalize(r.name) == name and r.specifier
    ]
    return f"{parent} ({limits[0]})" if limits else parent


def _absent(name: str, plan: Plan, now: Situation) -> list[str]:
    for skip in plan.wanted.skips:
        if skip.name == name:
            return [
                f"{name} is left out by rule '{skip.rule}'.",
                skip.reason,
                f"Because: {skip.evidence or 'the rule always applies'}.",
            ]
    if name in plan.given_up:
        return [f"{name} is optional, and is left out.", plan.given_up[name]]
    if name == runtime_package.NAME:
        return [f"{name} is made by the installer.", "It holds the facts that the probe observed."]
    if name in now.inventory.dists:
        return [
            f"{name} {now.inventory.dists[name].version} was added by something else.",
            "It is not in the lock, and it stays.",
        ]
    known = now.tables.package_named(name)
    if known is None and (guess := did_you_mean(name, plan.versions)).endswith("?"):
        return [f"{name} is not installed.", guess]
    how = f"--with {known.group}" if known and known.group else f"--add {name}"
    return [f"{name} is not installed: nothing asks for it.", f"To get it: {how}"]

"""Which rules fire on a set of facts, and what they ask for. Pure."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from studio_installer.model.arch import compute_capability
from studio_installer.model.errors import InputError
from studio_installer.model.facts import Fact, Facts
from studio_installer.model.host import NO_DRIVER, Host
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.tables import Rule, Tables
from studio_installer.model.torch import Build
from studio_installer.policy.conditions import evaluate, facts_named


def facts_for(
    host: Host, build: Build | None, archs: Iterable[str], observed: Facts, tables: Tables
) -> dict[str, Fact]:
    """Predictions from the host and the build, outranked by whatever was observed."""
    driver = host.driver_of("nvidia")
    facts: dict[str, Fact] = {
        "os": host.os,
        "arch": host.arch,
        "os_version": host.os_version,
        "wsl": host.wsl,
        "python": host.python_release,
        "glibc": host.glibc,
        "nvidia_driver": None if driver == NO_DRIVER else driver,
        "no_torch": build is None,
    }
    if build is None:
        return facts
    variant, archs = tables.variant_named(build.variant), tuple(archs)
    weakest = min(filter(None, map(compute_capability, archs)), default=None)
    facts |= {
        "variant": build.variant,
        "toolkit": variant.toolkit if variant else None,
        "gpu.archs": archs,
        "gpu.capability": f"{weakest.major}.{weakest.minor}" if weakest else None,
        "torch.requires": build.requires,
        "torch.version": build.version,
        "torch.backend": build.backend,
        "torch.device_type": tables.backend_named(build.backend).device_type,
    }
    facts |= {name: value for name, value in observed.items() if value is not None}
    facts["backend"] = build.backend if build.stands_in else facts["torch.backend"]
    return facts


def fire(tables: Tables, facts: Facts) -> list[Rule]:
    """A rule fires when `when` is true and `unless` is not. Its first true case joins it."""
    fired = []
    for rule in tables.rules:
        if evaluate(rule.when, facts) and not (rule.unless and evaluate(rule.unless, facts)):
            cases = tuple(case for case in rule.cases if evaluate(case.when, facts))[:1]
            fired.append(
                rule._replace(
                    skip=tuple(map(normalize, rule.skip)),
                    swap={normalize(name): line for name, line in rule.swap.items()},
                    pin=rule.pin + tuple(line for case in cases for line in case.pin),
                    override=rule.override
                    + tuple(line for case in cases for line in case.override),
                    cases=cases,
                )
            )
    for first, second in combinations(fired, 2):
        if subject := _contradiction(first, second):
            raise InputError(
                f"The rules '{first.id}' and '{second.id}' contradict each other about {subject}.",
                "Change one, or switch it off with `enabled = false` in a --rules file.",
            )
    return fired


def _contradiction(first: Rule, second: Rule) -> str | None:
    """A skip is no contradiction of a version: it settles that there is none to choose."""
    for ours, theirs in ((first.env, second.env), (first.swap, second.swap)):
        for key in ours.keys() & theirs.keys():
            if ours[key] != theirs[key]:
                return key
    if first.best_effort or second.best_effort:
        return None
    for line in first.pin + first.override:
        for other in second.pin + second.override:
            if (
                requirement_name(line) == requirement_name(other)
                and line != other
                and _disjoint(line, other)
            ):
                return requirement_name(line)
    return None


def _disjoint(first: str, second: str) -> bool:
    from packaging.requirements import Requirement as ParsedRequirement

    return (
        ParsedRequirement(first).specifier & ParsedRequirement(second).specifier
    ).is_unsatisfiable()


def evidence(rule: Rule, facts: Facts, observed: Facts) -> str:
    """The facts that a rule fired on."""
    conditions = [rule.when, rule.unless or {}, *(case.when for case in rule.cases)]
    words = []
    for name in dict.fromkeys(name for part in conditions for name in facts_named(part)):
        value = facts.get(name)
        seen = observed.get("torch.backend" if name == "backend" else name) is not None
        text = (
            "unknown"
            if value is None
            else ", ".join(value)
            if isinstance(value, tuple)
            else str(value).lower()
        )
        words.append(f"{name} is {text}" + (" (observed)" if seen else ""))
    return "; ".join(words)


def compile_options(tables: Tables, facts: Facts, accepted: Iterable[str]) -> dict[str, Any]:
    listed = set(accepted)
    rows = [row for row in tables.compile_options if evaluate(row.when, facts)]
    return {name: value for row in rows for name, value in row.options.items() if name in listed}

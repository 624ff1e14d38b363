"""Finds the rules that fire on a set of facts. `torch/drafting.py` applies their effects."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.requirements import Requirement as ParsedRequirement

from studio_installer.model.arch import compute_capability
from studio_installer.model.conditions import evaluate, facts_named
from studio_installer.model.errors import InputError
from studio_installer.model.facts import Fact, Facts
from studio_installer.model.host import NO_DRIVER, Host
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Rule, Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.model.versions import is_satisfiable


def facts_for(
    host: Host, build: TorchBuild | None, archs: Sequence[str], observed: Facts, tables: Tables
) -> dict[str, Fact]:
    """Returns the facts predicted from the host and the build, overridden by the observed ones."""
    facts: dict[str, Fact] = {
        "os": host.os,
        "arch": host.arch,
        "os_version": host.os_version,
        "wsl": host.wsl,
        "python": host.python_release,
        "glibc": host.glibc,
        "nvidia_driver": _driver_version(host, "nvidia"),
        "no_torch": build is None,
    }
    if build is None:
        return facts
    variant, backend = tables.variant_named(build.variant), tables.backend_named(build.backend)
    weakest = min(filter(None, map(compute_capability, archs)), default=None)
    facts |= {
        "variant": build.variant,
        "driver": _driver_version(host, backend.vendor),
        "toolkit": variant.toolkit if variant else None,
        "gpu.archs": tuple(archs),
        "gpu.capability": f"{weakest.major}.{weakest.minor}" if weakest else None,
        "torch.requires": build.requires,
        "torch.version": build.version,
        "torch.backend": build.backend,
        "torch.device_type": backend.device_type,
    }
    facts |= {name: value for name, value in observed.items() if value is not None}
    facts["backend"] = build.backend if build.stands_in else facts["torch.backend"]
    return facts


def _driver_version(host: Host, vendor: str | None) -> str | None:
    driver = host.driver_of(vendor)
    return None if driver == NO_DRIVER else driver


def fire(tables: Tables, facts: Facts) -> list[Rule]:
    """Returns the rules whose `when` is true and whose `unless` is not. Raises if two clash."""
    fired = [
        _with_first_true_case(rule, facts)
        for rule in tables.rules
        if evaluate(rule.when, facts) and not (rule.unless and evaluate(rule.unless, facts))
    ]
    _require_same_settings(fired)
    _require_compatible_versions(fired)
    return fired


def _with_first_true_case(rule: Rule, facts: Facts) -> Rule:
    """Returns a rule with normalized names, and with the effects of its first true case added."""
    rule = rule._replace(
        skip=tuple(map(normalize, rule.skip)),
        swap={normalize(name): line for name, line in rule.swap.items()},
    )
    for case in rule.cases:
        if evaluate(case.when, facts):
            return rule._replace(
                pin=rule.pin + case.pin, override=rule.override + case.override, cases=(case,)
            )
    return rule._replace(cases=())


def _require_same_settings(fired: Sequence[Rule]) -> None:
    variables: dict[str, Rule] = {}
    swaps: dict[str, Rule] = {}
    for rule in fired:
        for name, value in rule.env.items():
            if variables.setdefault(name, rule).env[name] != value:
                raise _contradiction(variables[name], rule, name)
        for name, line in rule.swap.items():
            if swaps.setdefault(name, rule).swap[name] != line:
                raise _contradiction(swaps[name], rule, name)


def _require_compatible_versions(fired: Sequence[Rule]) -> None:
    """Raises if two rules require versions of a package that exclude each other.

    A `skip` does not conflict with a pin, as it leaves no version to choose.
    """
    limits: dict[str, dict[str, Rule]] = defaultdict(dict)
    for rule in fired:
        if rule.best_effort:
            continue
        for line in rule.pin + rule.override:
            requirement = rule_requirement(line, rule)
            limits[requirement.name].setdefault(requirement.specifier, rule)
    for name, rule_of in limits.items():
        if len(rule_of) < 2 or is_satisfiable(",".join(filter(None, rule_of))):
            continue
        specifiers = list(rule_of)
        last = specifiers[_first_to_clash(specifiers)]
        for first in specifiers:
            if rule_of[first] != rule_of[last] and not is_satisfiable(f"{first},{last}"):
                raise _contradiction(rule_of[first], rule_of[last], name)


def _first_to_clash(specifiers: Sequence[str]) -> int:
    """Returns the position of the first specifier that cannot be met with those before it."""

    def clashes(position: int) -> bool:
        return not is_satisfiable(",".join(specifiers[: position + 1]))

    return bisect_left(range(len(specifiers)), True, key=clashes)


def _contradiction(first: Rule, second: Rule, subject: str) -> InputError:
    return InputError(
        f"The rules '{first.id}' and '{second.id}' contradict each other about {subject}.",
        "Change one, or switch it off with `enabled = false` in a --rules file.",
    )


def rule_requirement(line: str, rule: Rule) -> Requirement:
    """Returns one of a rule's lines as a requirement. The line has been validated already."""
    parsed = ParsedRequirement(line)
    return Requirement(
        name=normalize(parsed.name),
        origin=f"rule '{rule.id}' ({rule.reason.rstrip('.')})",
        specifier=str(parsed.specifier),
        extras=tuple(sorted(parsed.extras)),
        url=parsed.url,
        optional=rule.best_effort,
        rule=rule.id,
    )


def grounds(rule: Rule, facts: Facts, observed: Facts) -> str:
    """Describes the facts that made a rule fire, such as `os is linux; wsl is true`."""
    conditions = [rule.when, rule.unless or {}, *(case.when for case in rule.cases)]
    words = []
    for name in dict.fromkeys(name for part in conditions for name in facts_named(part)):
        was_observed = observed.get("torch.backend" if name == "backend" else name) is not None
        suffix = " (observed)" if was_observed else ""
        words.append(f"{name} is {_spelled(facts.get(name))}{suffix}")
    return "; ".join(words)


def _spelled(value: Fact) -> str:
    if value is None:
        return "unknown"
    return ", ".join(value) if isinstance(value, tuple) else str(value).lower()


def compile_options(tables: Tables, facts: Facts, accepted: Iterable[str]) -> dict[str, Any]:
    """Returns the Inductor options whose condition is true, and that this torch accepts."""
    listed = set(accepted)
    rows = [row for row in tables.compile_options if evaluate(row.when, facts)]
    options = {name: value for row in rows for name, value in row.options.items()}
    return {name: value for name, value in options.items() if name in listed}

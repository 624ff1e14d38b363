"""Evaluates conditions against facts. A result is True, False, or None for unknown."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from studio_installer.model.arch import normal_arch
from studio_installer.model.facts import FACTS, Facts
from studio_installer.model.names import normalize
from studio_installer.model.tables import Condition
from studio_installer.model.versions import release_in


def terms(condition: Condition, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each key of a condition with its value, rejoining dotted keys like `torch.version`.

    TOML reads an unquoted dotted key as a nested table.
    """
    for key, value in condition.items():
        if isinstance(value, dict) and key != "not" and not prefix:
            yield from terms(value, f"{key}.")
        else:
            yield prefix + key, value


def evaluate(condition: Condition, facts: Facts) -> bool | None:
    """Returns whether a condition is true, or None if that depends on an unknown fact."""
    return _all(_term(key, value, facts) for key, value in terms(condition))


def _term(key: str, value: Any, facts: Facts) -> bool | None:
    if key == "not":
        return _not(evaluate(value, facts))
    if key == "all":
        return _all(evaluate(part, facts) for part in value)
    if key == "any":
        return _not(_all(_not(evaluate(part, facts)) for part in value))
    fact = facts.get(key)
    choices = [normalize_fact_value(key, each) for each in as_list(value)]
    if fact is None:
        return None
    if isinstance(fact, tuple):
        return any(choice in fact for choice in choices)
    if FACTS[key] == "version":
        return any(release_in(str(fact), choice) for choice in choices)
    return fact in choices


def normalize_fact_value(fact: str, value: Any) -> Any:
    """Normalizes a condition's value for comparison with the fact: `SM90` becomes `sm_90`."""
    if fact == "gpu.archs":
        return normal_arch(value)
    if fact == "variant":
        return re.sub(r"^cu(?:da)?[ _-]?(\d+)\.?(\d)$", r"cu\1\2", value.strip().lower())
    return normalize(value) if fact == "torch.requires" else value


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: Iterable[bool | None]) -> bool | None:
    seen = set(values)
    if False in seen:
        return False
    return None if None in seen else True


def as_list(value: Any) -> list[Any]:
    """Returns a list unchanged, and wraps any other value in a list."""
    return value if isinstance(value, list) else [value]


def facts_named(condition: Condition) -> list[str]:
    """Returns the facts that a condition tests."""
    names = []
    for key, value in terms(condition):
        if key in FACTS:
            names.append(key)
        else:
            for part in as_list(value):
                names += facts_named(part)
    return names

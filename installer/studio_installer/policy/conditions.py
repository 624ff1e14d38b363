"""Typed facts, and three-valued conditions over them. None is unknown, which is not false."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.tables import Condition
from studio_installer.model.versions import is_range, release_in

Fact = str | bool | tuple[str, ...] | None
Facts = Mapping[str, Fact]
MAX_NESTING = 32

_BACKENDS = ("cpu", "cuda", "rocm", "xpu", "mps")
# A fact's type, or the words that it can be.
FACTS: Mapping[str, str | tuple[str, ...]] = {
    "os": ("linux", "windows", "macos"),
    "arch": ("x86_64", "aarch64"),
    "os_version": "version",
    "wsl": "bool",
    "python": "version",
    "glibc": "version",
    "nvidia_driver": "version",
    "backend": _BACKENDS,
    "variant": "text",
    "toolkit": "version",
    "no_torch": "bool",
    "gpu.archs": "list",
    "gpu.capability": "version",
    "torch.requires": "list",
    "torch.version": "version",
    "torch.backend": _BACKENDS,
    "torch.device_type": ("cpu", "cuda", "xpu", "mps"),
    "torch.collectives": "bool",
    "triton.installed": "bool",
    "triton.version": "version",
    "compile.triton_key": "bool",
    "compile.works": "bool",
    "compile.amd_kernel_args": "bool",
    "inductor.cutlass_options": "bool",
}


def _terms(condition: Condition, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `torch.version` as a table inside a table."""
    for key, value in condition.items():
        if isinstance(value, dict) and key != "not" and not prefix:
            yield from _terms(value, f"{key}.")
        else:
            yield prefix + key, value


def validate(condition: object, where: str, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"{where}: nested deeper than the limit of {MAX_NESTING}.", "Flatten it.")
    if not isinstance(condition, dict):
        raise InputError(f"{where}: a condition is a table.", 'Write it like { os = "linux" }.')
    for key, value in _terms(condition):
        values = value if isinstance(value, list) else [value]
        if key in ("not", "any", "all"):
            if (key == "not") == isinstance(value, list):
                raise InputError(
                    f"{where}: bad '{key}'.", "`not` takes a table; `any` and `all`, a list."
                )
            for part in values:
                validate(part, where, depth + 1)
        elif key not in FACTS:
            raise InputError(f"{where}: unknown fact '{key}'.", did_you_mean(key, FACTS))
        else:
            for item in values:
                _validate_value(key, item, where)


def _validate_value(fact: str, value: object, where: str) -> None:
    kind = FACTS[fact]
    if isinstance(kind, tuple):
        fix = None if value in kind else did_you_mean(str(value), kind)
    elif kind == "bool":
        fix = None if isinstance(value, bool) else "Use true or false, without quotes."
    elif kind == "version":
        fix = (
            None
            if isinstance(value, str) and is_range(value)
            else 'Use a range such as ">=2.8,<2.9".'
        )
    else:
        fix = None if isinstance(value, str) else "Use text in quotes."
    if fix is not None:
        raise InputError(f"{where}: {fact} cannot be {value!r:.60}.", fix)


def evaluate(condition: Condition, facts: Facts) -> bool | None:
    return _all(_term(key, value, facts) for key, value in _terms(condition))


def _term(key: str, value: Any, facts: Facts) -> bool | None:
    if key == "not":
        return _not(evaluate(value, facts))
    if key == "all":
        return _all(evaluate(part, facts) for part in value)
    if key == "any":
        return _not(_all(_not(evaluate(part, facts)) for part in value))
    fact, choices = facts.get(key), value if isinstance(value, list) else [value]
    if fact is None:
        return None
    if isinstance(fact, tuple):
        return any(choice in fact for choice in choices)
    if FACTS[key] == "version":
        return any(release_in(str(fact), choice) for choice in choices)
    return fact in choices


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: Iterable[bool | None]) -> bool | None:
    seen = set(values)
    return False if False in seen else None if None in seen else True


def facts_named(condition: Condition) -> list[str]:
    names = []
    for key, value in _terms(condition):
        if key in FACTS:
            names.append(key)
        else:
            for part in value if isinstance(value, list) else [value]:
                names += facts_named(part)
    return names

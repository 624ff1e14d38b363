"""Checks a user's constraint file beyond the types of its values."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as ParsedRequirement

from studio_installer.model.arch import parse_arch
from studio_installer.model.conditions import as_list, normalize_fact_value, terms
from studio_installer.model.credentials import in_all_text
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.facts import FACTS
from studio_installer.model.markers import SYSTEMS
from studio_installer.model.names import is_usable_variable, normalize
from studio_installer.model.tables import Rule, Tables, Variant
from studio_installer.model.urls import is_url
from studio_installer.model.versions import is_range, release_numbers
from studio_installer.model.wording import filled_in
from studio_installer.tables.lookups import backend_of_label
from studio_installer.tables.tool_rows import faults_of
from studio_installer.util.toml_files import MAX_NESTING

_NAME = r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"

_NO_EFFECTS = ("id", "reason", "when", "unless", "best_effort", "source", "enabled")
_EFFECTS = tuple(field for field in Rule._fields if field not in _NO_EFFECTS)


def validate_tables(layer: Tables, merged: Tables, path: Path) -> None:
    """Raises for the first mistake in one file, whose tables are `layer`.

    `merged` has the tables of all files up to and including this one.
    """
    for rule in layer.rules:
        if rule.enabled:
            _validate_rule(rule, merged, f"{path}: rule '{rule.id}'")
    for package in layer.packages:
        where = f"{path}: package '{package.name}'"
        validate_condition(package.when, merged, where)
        _validate_requirement(package.name + package.version, where)
        _require(is_range(package.version), where, f"'{package.version}' is no version range")
    for option in layer.compile_options:
        validate_condition(option.when, merged, f"{path}: compile_option '{option.id}'")
    for step in layer.probe_steps:
        validate_condition(step.when, merged, f"{path}: probe_step '{step.id}'")
    for smoke in layer.smokes:
        has_script = not smoke.enabled or Path(smoke.script).is_file()
        where = f"{path}: smoke '{smoke.id}'"
        _require(has_script, where, f"{smoke.script} is not a file")
        validate_condition(smoke.when, merged, where)
        validate_condition(smoke.expected, merged, where)
        for name, versions in smoke.versions.items():
            _require(name in smoke.needs, where, f"{name} is in its versions and not in its needs")
            _require(is_range(versions), where, f"'{versions}' is no version range")
    for use in layer.uses:
        where = f"{path}: use '{use.id}'"
        _require(bool(use.names) or not use.enabled, where, "it needs names")
        _validate_ranges([use.version], where)
        for name in use.names:
            is_valid = re.fullmatch(r"\w+(\.\w+)*(:\w+)?", name)
            _require(bool(is_valid), where, f"'{name}' is not `module` or `module:attribute`")
    for module in layer.modules:
        if module.enabled:
            where = f"{path}: module '{module.name}'"
            _validate_requirement(module.package + module.version, where)
    for tool in layer.tools:
        if tool.enabled:
            where = f"{path}: tool '{tool.id}'"
            validate_condition(tool.when, merged, where)
            for complaint in faults_of(tool):
                _require(False, where, complaint)
            is_proven = tool.verify or any(tool.name in smoke.tools for smoke in merged.smokes)
            _require(bool(is_proven), where, "it needs a command to verify it with")
            for line in tool.requirements:
                _validate_requirement(filled_in(line, {"toolkit": "1.0"}), where)
    _validate_patterns(layer, path)
    _validate_extensions(layer, merged, path)
    _validate_releases(layer, path)
    for variant in layer.variants:
        if variant.enabled:
            _validate_variant(variant, merged, f"{path}: variant '{variant.name}'")


def _validate_patterns(layer: Tables, path: Path) -> None:
    patterns = [
        *(cause.pattern for cause in layer.causes),
        *(gpu.names for gpu in layer.gpus),
        *(label.pattern for label in layer.labels),
        *(extension.parts for extension in layer.extensions),
        *(backend.labels for backend in layer.backends),
        *layer.known_hooks,
    ]
    for pattern in filter(None, patterns):
        try:
            re.compile(pattern)
        except re.error as error:
            _require(False, str(path), f"the pattern '{pattern}' is bad ({error})")


def _validate_extensions(layer: Tables, merged: Tables, path: Path) -> None:
    for label in layer.labels:
        where = f"{path}: label '{label.id}'"
        _require(bool(label.pattern) or not label.enabled, where, "it needs a pattern")
        groups = dict.fromkeys(re.compile(label.pattern).groupindex, "1")
        validate_condition(
            in_all_text(partial(filled_in, values=groups), label.when), merged, where
        )
    for extension in layer.extensions:
        where = f"{path}: extension '{extension.name}'"
        _require(extension.gigabytes_per_job > 0, where, "gigabytes_per_job must be above 0")
        _validate_ranges((fit.version for fit in extension.fits), where)
        _validate_ranges([extension.cpu_build.preferred] if extension.cpu_build else [], where)
        has_group = not extension.parts or "arch" in re.compile(extension.parts).groupindex
        _require(has_group, where, "the pattern of its parts needs a group named arch")
        for fit in extension.fits:
            validate_condition(fit.when, merged, where)
        for line in extension.build_requires:
            _validate_requirement(line, where)
    for host in layer.wheel_hosts:
        where = f"{path}: wheel_host '{host.name}'"
        validate_condition(host.when, merged, where)
        has_one_place = bool(host.url) != bool(host.wheel_list)
        _require(has_one_place or not host.enabled, where, "it needs either a url or a list")
        _require(is_url(host.url) or not host.url, where, f"'{host.url}' is no URL")


def _validate_releases(layer: Tables, path: Path) -> None:
    for release in layer.releases:
        where = f"{path}: release '{release.series}'"
        numbered = all(map(release_numbers, (release.series, *release.versions)))
        _require(numbered and bool(release.versions), where, "it needs versions, with dots")
        _validate_ranges((release.python, release.free_threaded), where)


def _validate_variant(variant: Variant, merged: Tables, where: str) -> None:
    _require(variant.backend in [row.name for row in merged.backends], where, "unknown backend")
    roots = [root.name for root in merged.index_roots]
    for index in filter(None, (variant.index_path, *(row.index_path for row in variant.builds))):
        known = index.partition("/")[0] in roots
        _require(known, where, f"the index '{index}' does not start with the name of an index_root")
    for row in variant.builds:
        _validate_ranges((row.torch, row.python, row.default_index, row.avoid), where)


def _validate_ranges(ranges: Iterable[str | None], where: str) -> None:
    for text in filter(None, ranges):
        _require(is_range(text), where, f"'{text}' is no version range")


def _validate_rule(rule: Rule, merged: Tables, where: str) -> None:
    _require(bool(rule.reason), where, "it needs a reason, which users will see")
    has_effect = any(getattr(rule, effect) for effect in _EFFECTS)
    _require(has_effect, where, f"it has none of {', '.join(_EFFECTS)}")
    for condition in (rule.when, rule.unless or {}, *(case.when for case in rule.cases)):
        validate_condition(condition, merged, where)
    for name in (*rule.skip, *rule.swap):
        _require(bool(re.fullmatch(_NAME, name)), where, f"'{name}' is not a package name")
        allowed = normalize(name) != "torch" or rule.when.get("no_torch") is True
        _require(allowed, where, "torch is left out with --no-torch")
    lines = [*rule.add, *rule.pin, *rule.override, *rule.swap.values()]
    for case in rule.cases:
        lines += case.pin + case.override
    for line in lines:
        _validate_requirement(line, where)
    for name, value in rule.env.items():
        valid = is_usable_variable(name, value)
        _require(valid, where, f"'{name}' is not a usable environment variable")


def _validate_requirement(line: str, where: str) -> None:
    try:
        has_marker = ParsedRequirement(line).marker is not None
        _require(not has_marker, where, f"'{line}' has a marker; use `when`")
    except InvalidRequirement:
        _require(False, where, f"'{line}' is not a requirement")


def _require(is_valid: bool, where: str, complaint: str) -> None:
    if not is_valid:
        raise InputError(
            f"{where}: {complaint}.", "Correct it; docs/rules.md describes the format."
        )


def validate_condition(condition: object, tables: Tables, where: str, depth: int = 0) -> None:
    """Raises if a condition names an unknown fact, or a value that the fact cannot have."""
    if depth > MAX_NESTING:
        raise InputError(f"{where}: nested deeper than the limit of {MAX_NESTING}.", "Flatten it.")
    if not isinstance(condition, dict):
        raise InputError(f"{where}: a condition is a table.", 'Write it like { os = "linux" }.')
    for key, value in terms(condition):
        if value == [] and key != "all":
            raise InputError(f"{where}: '{key}' is an empty list, so it is never true.", "Fill it.")
        if key in ("not", "any", "all"):
            takes_list = key != "not"
            if isinstance(value, list) != takes_list:
                fix = "`not` takes a table; `any` and `all`, a list."
                raise InputError(f"{where}: bad '{key}'.", fix)
            for part in as_list(value):
                validate_condition(part, tables, where, depth + 1)
        elif key not in FACTS:
            raise InputError(f"{where}: unknown fact '{key}'.", did_you_mean(key, FACTS))
        else:
            for item in as_list(value):
                if correction := _correction(key, item, tables):
                    raise InputError(f"{where}: {key} cannot be {item!r:.60}.", correction)


def _correction(fact: str, value: object, tables: Tables) -> str | None:
    """Returns the fix for a value that a fact cannot have, or None if it can."""
    if allowed := _allowed_values(fact, tables):
        return None if value in allowed else did_you_mean(str(value), set(allowed))
    if FACTS[fact] == "bool":
        return None if isinstance(value, bool) else "Use true or false, without quotes."
    if FACTS[fact] == "version":
        valid = isinstance(value, str) and is_range(value)
        return None if valid else 'Use a range such as ">=2.8,<2.9".'
    if not isinstance(value, str):
        return "Use text in quotes."
    word = normalize_fact_value(fact, value)
    if fact == "gpu.archs" and not parse_arch(word) and word not in {g.arch for g in tables.gpus}:
        return "Name an architecture, such as sm_90 or gfx1100. `detect` shows this machine's."
    if fact == "variant" and not (tables.variant_named(word) or backend_of_label(word, tables)):
        return did_you_mean(word, [variant.name for variant in tables.variants])
    return None


def _allowed_values(fact: str, tables: Tables) -> list[str]:
    """Returns the possible values of a fact, or an empty list if they are not a fixed set."""
    backends = [backend.name for backend in tables.backends]
    values = {
        "os": list(SYSTEMS),
        "arch": ["x86_64", "aarch64"],
        "backend": backends,
        "torch.backend": backends,
        "torch.device_type": [backend.device_type for backend in tables.backends],
    }
    return values.get(fact, [])

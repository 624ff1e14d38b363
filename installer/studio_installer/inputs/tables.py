"""Reads the constraint files, lays later ones over earlier ones, and checks them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from studio_installer.formats.tables import key_of_table, parse_tables
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.names import normalize
from studio_installer.model.tables import Rule, Tables
from studio_installer.model.versions import is_range, release_numbers
from studio_installer.policy import conditions
from studio_installer.util.files import list_folder
from studio_installer.util.text import read_text

_NAME = r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"


def load_tables(shipped: Sequence[Path], users: Sequence[str] = ()) -> Tables:
    """Shipped files get the deeper checks from the tests, and not on every run."""
    tables = Tables()
    for folder in shipped:
        for path in _toml_files(folder):
            tables = _overlay(tables, parse_tables(parse_toml(path), path), path)
    for location in map(Path, users):
        if not location.exists():
            raise InputError(
                f"--rules {location} does not exist.", "Check the path, or use --reset."
            )
        for path in _toml_files(location) if location.is_dir() else [location]:
            layer = parse_tables(parse_toml(path), path)
            tables = _overlay(tables, layer, path)
            validate(layer, tables, path)
    return tables


def files_of(location: Path, tables: Tables) -> dict[str, Path]:
    """What a copy of a user's rules must hold, by relative name."""
    folder = location if location.is_dir() else location.parent
    scripts = [
        path for smoke in tables.smokes if (path := Path(smoke.script)).is_relative_to(folder)
    ]
    files = _toml_files(folder) if location.is_dir() else [location]
    return {path.relative_to(folder).as_posix(): path for path in files + scripts}


def _toml_files(folder: Path) -> list[Path]:
    names = [
        name for name in list_folder(folder) if name.lower().endswith(".toml") and name[0] != "."
    ]
    return [folder / name for name in names]


def parse_toml(path: Path) -> dict[str, Any]:
    import tomli

    try:
        return tomli.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: {error}.", "Correct the TOML there.") from error
    except RecursionError as error:
        message = f"{path}: nested deeper than the limit of {conditions.MAX_NESTING}."
        raise InputError(message, "Flatten it.") from error


def _overlay(below: Tables, above: Tables, path: Path) -> Tables:
    merged: dict[str, Any] = {
        # The first row that fits a GPU wins, so a user's rows go first.
        "gpus": above.gpus + below.gpus,
        "unaudited": below.unaudited + above.unaudited,
        "not_installable": below.not_installable + above.not_installable,
    }
    for table in Tables._fields:
        if table not in merged and getattr(above, table):
            merged[table] = _merge_rows(
                getattr(below, table), getattr(above, table), f"{path}: {key_of_table(table)}"
            )
    return below._replace(**merged)


def _merge_rows(below: Iterable[Any], above: Iterable[Any], where: str) -> tuple[Any, ...]:
    """A row's first field is its key."""
    rows, seen = {row[0]: row for row in below}, set()
    for row in above:
        if row[0] in seen:
            raise InputError(f"{where} '{row[0]}' is defined twice.", "Keep one.")
        seen.add(row[0])
        if getattr(row, "enabled", True):
            rows[row[0]] = row
        elif rows.pop(row[0], None) is None and row == type(row)(row[0], enabled=False):
            raise InputError(
                f"{where} '{row[0]}' cannot be switched off: there is none.",
                did_you_mean(row[0], rows),
            )
    return tuple(rows.values())


def validate(layer: Tables, whole: Tables, path: Path) -> None:
    for rule in layer.rules:
        if rule.enabled:
            _validate_rule(rule, f"{path}: rule '{rule.id}'")
    for package in layer.packages:
        where = f"{path}: package '{package.name}'"
        conditions.validate(package.when, where)
        _validate_requirement(package.name + package.version, where)
        _require(is_range(package.version), where, f"'{package.version}' is no version range")
    for option in layer.compile_options:
        conditions.validate(option.when, f"{path}: compile_option '{option.id}'")
    for smoke in layer.smokes:
        found = not smoke.enabled or Path(smoke.script).is_file()
        _require(found, f"{path}: smoke '{smoke.id}'", f"{smoke.script} is not a file")
    patterns = [cause.pattern for cause in layer.causes] + [row.names for row in layer.gpus]
    for pattern in patterns + [backend.labels for backend in layer.backends]:
        try:
            re.compile(pattern or "")
        except re.error as error:
            _require(False, str(path), f"the pattern '{pattern}' is bad ({error})")
    _validate_builds(layer, whole, path)


def _validate_builds(layer: Tables, whole: Tables, path: Path) -> None:
    ranges = [text for row in layer.releases for text in (row.python, row.free_threaded)]
    for release in layer.releases:
        valid = release.versions and all(map(release_numbers, (release.series, *release.versions)))
        _require(bool(valid), f"{path}: release '{release.series}'", "it needs versions, with dots")
    for variant in (variant for variant in layer.variants if variant.enabled):
        where = f"{path}: variant '{variant.name}'"
        _require(variant.backend in [row.name for row in whole.backends], where, "unknown backend")
        for index in filter(
            None, (variant.index_path, *(row.index_path for row in variant.builds))
        ):
            known = index.partition("/")[0] in [root.name for root in whole.index_roots]
            _require(known, where, f"the index '{index}' starts with no index_root's name")
        ranges += [
            text for row in variant.builds for text in (row.torch, row.python, row.default_index)
        ]
    for text in filter(None, ranges):
        _require(is_range(text), str(path), f"'{text}' is no version range")


def _validate_rule(rule: Rule, where: str) -> None:
    _require(bool(rule.reason), where, "it needs a reason, which users will see")
    effects = (rule.skip, rule.pin, rule.override, rule.swap, rule.env, rule.warn, rule.cases)
    _require(any(effects), where, "it has none of skip, pin, override, swap, env and warn")
    for condition in (rule.when, rule.unless or {}, *(case.when for case in rule.cases)):
        conditions.validate(condition, where)
    for name in (*rule.skip, *rule.swap):
        _require(bool(re.fullmatch(_NAME, name)), where, f"'{name}' is not a package name")
        allowed = normalize(name) != "torch" or rule.when.get("no_torch") is True
        _require(allowed, where, "torch is left out with --no-torch")
    lines = [*rule.pin, *rule.override, *rule.swap.values()]
    for line in lines + [line for case in rule.cases for line in case.pin + case.override]:
        _validate_requirement(line, where)
    for name, value in rule.env.items():
        valid = re.fullmatch(r"[A-Za-z_]\w*", name) and "\0" not in value
        _require(bool(valid), where, f"'{name}' is not a usable environment variable")


def _validate_requirement(line: str, where: str) -> None:
    from packaging.requirements import InvalidRequirement
    from packaging.requirements import Requirement as ParsedRequirement

    try:
        _require(
            ParsedRequirement(line).marker is None, where, f"'{line}' has a marker; use `when`"
        )
    except InvalidRequirement:
        _require(False, where, f"'{line}' is not a requirement")


def _require(holds: bool, where: str, complaint: str) -> None:
    if not holds:
        raise InputError(
            f"{where}: {complaint}.", "Correct it; docs/rules.md describes the format."
        )

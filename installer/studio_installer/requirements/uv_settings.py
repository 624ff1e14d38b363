"""Reads uv's settings from `[tool.uv]` or a uv.toml. `uv_keys` lists how each is treated."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError, typo_of
from studio_installer.model.names import normalize
from studio_installer.model.project import BuildNeeds, ProjectIndex, Refusal, UvSettings
from studio_installer.model.sources import ALL, NamedSource, SourceOptions, is_default_index
from studio_installer.model.urls import host_of
from studio_installer.requirements import uv_keys
from studio_installer.util import schema
from studio_installer.util.files import absolute
from studio_installer.util.option_values import read_cutoff, read_strategy

_TEXTS = tuple[str, ...]
# What a build without isolation would have found in the venv.
_USUAL_BUILD_TOOLS = ("torch", "setuptools", "wheel", "packaging")
_PrereleaseMode = Literal[
    "allow", "disallow", "if-necessary", "explicit", "if-necessary-or-explicit"
]


class _Release(NamedTuple):
    name: str
    version: str = ""


class _Scoped(NamedTuple):
    """An override or an exclusion that applies to the dependencies of one package."""

    package: _Release
    dependencies: _TEXTS


class _HashedLine(NamedTuple):
    requirement: str
    hashes: _TEXTS = ()


def parse_uv_settings(uv: schema.Table, folder: Path) -> UvSettings:
    """Reads the settings that apply to an entire workspace. Paths are relative to `folder`."""
    no_sources = [ALL] if uv.get("no-sources", bool, False) else _names(uv, "no-sources-package")
    return UvSettings(
        indexes=tuple(parse_indexes(uv, folder)),
        options=_source_options(uv, folder),
        overrides=_plain_lines(uv, "override-dependencies"),
        constraints=uv.get("constraint-dependencies", _TEXTS, ()),
        excludes=tuple(map(normalize, _plain_lines(uv, "exclude-dependencies"))),
        no_sources=tuple(no_sources),
        build_constraints=tuple(_build_constraints(uv)),
        build_needs=_build_needs(uv),
        environments=schema.load(_TEXTS, as_list(uv.raw("environments", [])), uv.where),
        refusals=tuple(_refusals(uv)),
        warnings=tuple(_unknown_keys(uv)),
    )


def keys_for_the_root(uv: schema.Table) -> list[str]:
    """Returns the keys in a table that affect an install, but only at a workspace's root."""
    keys = {*uv_keys.SETTINGS.honoured, *uv_keys.SETTINGS.refused} - {*uv_keys.OF_EACH_PROJECT}
    return [key for key in uv.names if key in keys]


def parse_indexes(uv: schema.Table, folder: Path) -> Iterator[ProjectIndex]:
    """Yields the indexes in a table of uv settings, in the order in which uv queries them."""
    for entry in uv.tables("index"):
        yield _index(entry, folder)
    for url in uv.get("extra-index-url", _TEXTS, ()):
        yield ProjectIndex(absolute(url, folder).rstrip("/"), origin=uv.where)
    if url := uv.get("index-url", str, ""):
        yield ProjectIndex(absolute(url, folder).rstrip("/"), default=True, origin=uv.where)
    for entry in filter(_is_for_default_index, uv.tables("proxy-index")):
        yield _index(entry, folder)._replace(default=True)


def _index(entry: schema.Table, folder: Path) -> ProjectIndex:
    if not (url := entry.get("url", str, "")):
        raise InputError(f"{entry.where}: 'url' is missing.", "Add 'url'.")
    cutoffs = _cutoffs_by_package(entry)
    if "exclude-newer" in entry.names:
        cutoffs[ALL] = _cutoff(entry.raw("exclude-newer", False), f"{entry.where}: exclude-newer")
    return ProjectIndex(
        url=absolute(url, folder).rstrip("/"),
        name=entry.get("name", str, ""),
        explicit=entry.get("explicit", bool, False),
        default=entry.get("default", bool, False),
        is_flat=entry.get("format", str, "simple") == "flat",
        origin=entry.where,
        exclude_newer=tuple(cutoffs.items()),
        absent_statuses=entry.get("ignore-error-codes", tuple[int, ...], ()),
    )


def _is_for_default_index(proxy: schema.Table) -> bool:
    upstream = proxy.get("proxy-for", str, "")
    return upstream == "pypi" or is_default_index(upstream)


def _source_options(uv: schema.Table, folder: Path) -> SourceOptions:
    links = (absolute(url, folder) for url in uv.get("find-links", _TEXTS, ()))
    strategy = uv.get("index-strategy", str, "")
    modes = _prerelease_modes(uv)
    cutoff = _cutoff(uv.raw("exclude-newer", False), f"{uv.where}: exclude-newer")
    insecure = uv.get("allow-insecure-host", _TEXTS, ())
    return SourceOptions(
        named=tuple(NamedSource("links", url, uv.where) for url in links),
        no_index=uv.get("no-index", bool, False),
        strategy=strategy and read_strategy(strategy, f"{uv.where}: index-strategy"),
        trusted_hosts=tuple(host_of(host) or host.lower() for host in insecure),
        all_releases=tuple(name for name, mode in modes.items() if mode == "allow"),
        only_final=tuple(name for name, mode in modes.items() if mode == "disallow"),
        formats=tuple(_formats(uv)),
        require_hashes=uv.where if uv.get("require-hashes", bool, False) else "",
        exclude_newer=(cutoff,) if cutoff else (),
        exclude_newer_package=_cutoffs_by_package(uv),
        for_resolver=_for_resolver(uv, modes),
    )


def _prerelease_modes(uv: schema.Table) -> dict[str, str]:
    stored = dict(uv.get("prerelease-package", dict[str, Any], {}))
    if "prerelease" in uv.names:
        stored[ALL] = uv.raw("prerelease", "")
    modes = schema.load(dict[str, _PrereleaseMode], stored, f"{uv.where}: prerelease")
    return {normalize(name): mode for name, mode in modes.items()}


def _formats(uv: schema.Table) -> Iterator[tuple[str, str]]:
    """Yields the limits on wheels and sdists as pip options, such as ("--no-binary", name)."""
    for key, option in (
        ("no-build", "--only-binary"),
        ("only-binary", "--only-binary"),
        ("no-binary", "--no-binary"),
    ):
        # These are booleans, except in the `[pip]` table, where they can list packages.
        if isinstance(uv.raw(key, False), list):
            yield from ((option, name) for name in uv.get(key, _TEXTS, ()))
        elif uv.get(key, bool, False):
            yield option, ALL
    yield from (("--only-binary", name) for name in _names(uv, "no-build-package"))
    yield from (("--no-binary", name) for name in _names(uv, "no-binary-package"))


def _cutoff(value: object, where: str) -> str:
    return "" if value is False else read_cutoff(str(value), where)


def _cutoffs_by_package(table: schema.Table) -> dict[str, str]:
    return {
        normalize(name): _cutoff(value, f"{table.where}: exclude-newer-package: {name}")
        for name, value in table.get("exclude-newer-package", dict[str, Any], {}).items()
    }


def _for_resolver(uv: schema.Table, prerelease_modes: dict[str, str]) -> dict[str, Any]:
    """Validates and returns the settings that are passed on to uv's resolver."""
    settings: dict[str, Any] = {}
    for key in ("override-dependencies", "exclude-dependencies"):
        settings[key] = [
            item for item in uv.get(key, tuple[Any, ...], ()) if isinstance(item, dict)
        ]
        schema.load(tuple[_Scoped, ...], settings[key], f"{uv.where}: {key}")
    settings["dependency-metadata"] = list(map(_stated_metadata, uv.tables("dependency-metadata")))
    explicit = [name for name, mode in prerelease_modes.items() if mode == "explicit"]
    settings["prerelease"] = "explicit" if ALL in explicit else None
    settings["prerelease-package"] = {name: "explicit" for name in explicit if name != ALL}
    return {key: value for key, value in settings.items() if value}


def _stated_metadata(entry: schema.Table) -> dict[str, Any]:
    if not (name := entry.get("name", str, "")):
        raise InputError(f"{entry.where}: 'name' is missing.", "Add 'name'.")
    extras = entry.get("provides-extra", _TEXTS, entry.get("provides-extras", _TEXTS, ()))
    stated = {
        "name": normalize(name),
        "version": entry.get("version", str, ""),
        "requires-python": entry.get("requires-python", str, ""),
        "requires-dist": list(entry.get("requires-dist", _TEXTS, ())),
        "provides-extra": list(extras),
    }
    return {key: value for key, value in stated.items() if value}


def _plain_lines(uv: schema.Table, key: str) -> _TEXTS:
    """Returns a list's string items. Its tables, each scoped to one package, are skipped."""
    items = [item for item in uv.get(key, tuple[Any, ...], ()) if not isinstance(item, dict)]
    return schema.load(_TEXTS, items, f"{uv.where}: {key}")


def _names(uv: schema.Table, key: str) -> list[str]:
    return list(map(normalize, uv.get(key, _TEXTS, ())))


def _build_constraints(uv: schema.Table) -> Iterator[str]:
    key = "build-constraint-dependencies"
    for item in uv.get(key, tuple[Any, ...], ()):
        stored = item if isinstance(item, dict) else {"requirement": item}
        line = schema.load(_HashedLine, stored, f"{uv.where}: {key}")
        yield " --hash=".join([line.requirement, *line.hashes])


def _build_needs(uv: schema.Table) -> dict[str, BuildNeeds]:
    """Returns the additions to each package's build. Those under `:all:` apply to every build."""
    needs: dict[str, BuildNeeds] = {}

    def add(name: str, more: BuildNeeds) -> None:
        needs[normalize(name)] = needs.get(normalize(name), BuildNeeds()).plus(more)

    for name in _names(uv, "no-build-isolation-package"):
        add(name, BuildNeeds(requires=_USUAL_BUILD_TOOLS))
    for name, items in uv.get("extra-build-dependencies", dict[str, tuple[Any, ...]], {}).items():
        for item in items:
            add(name, _build_requirement(item, f"{uv.where}: extra-build-dependencies: {name}"))
    for name, variables in uv.get("extra-build-variables", dict[str, dict[str, str]], {}).items():
        add(name, BuildNeeds(variables=variables))
    for name, settings in uv.get("config-settings-package", dict[str, dict[str, Any]], {}).items():
        add(name, BuildNeeds(config_settings=settings))
    if settings := uv.get("config-settings", dict[str, Any], {}):
        add(ALL, BuildNeeds(config_settings=settings))
    return needs


def _build_requirement(item: object, where: str) -> BuildNeeds:
    entry = schema.Table(item if isinstance(item, dict) else {"requirement": item}, where)
    line = entry.get("requirement", str, "")
    if entry.get("match-runtime", bool, False) and normalize(line) != "torch":
        message = f"{where}: match-runtime can be honoured for torch alone, and not for {line}."
        return BuildNeeds(refusals=(Refusal(message, "Pin that build requirement instead."),))
    return BuildNeeds(requires=(line,))


def _refusals(uv: schema.Table) -> Iterator[Refusal]:
    for key, fix in uv_keys.SETTINGS.refused.items():
        if uv.raw(key, None) not in (None, False, [], "highest"):
            message = f"{uv.where} sets {key}, which this installer cannot honour."
            yield Refusal(message, f"Remove it there. {fix}")
    if not all(map(_is_for_default_index, uv.tables("proxy-index"))):
        message = f"{uv.where}: a proxy-index can be honoured for the default index alone."
        yield Refusal(message, "Give the proxy's address as the url of the index itself.")


def _unknown_keys(uv: schema.Table) -> Iterator[str]:
    """Yields a warning for each key that uv does not know either."""
    tables = [(uv, uv_keys.SETTINGS), *((entry, uv_keys.INDEX) for entry in uv.tables("index"))]
    for table, keys in tables:
        for key in table.names:
            if key not in keys.all:
                meant = typo_of(key, keys.all)
                guess = f" Did you mean '{meant}'?" if meant else ""
                yield f"{table.where}: uv has no setting '{key}', so it is ignored.{guess}"

"""`[tool.uv]`, as far as it changes what is installed. docs/projects.md lists the keys."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from studio_installer.formats import schema
from studio_installer.model.conditions import as_list
from studio_installer.model.errors import InputError, closest, did_you_mean
from studio_installer.model.names import normalize
from studio_installer.model.project import (
    BuildNeeds,
    Feature,
    PackageSource,
    ProjectIndex,
    UvSettings,
)
from studio_installer.model.sources import ALL, NamedSource, SourceOptions
from studio_installer.util.files import absolute, as_url
from studio_installer.util.option_values import read_cutoff, read_strategy

_TEXTS = tuple[str, ...]
SOURCE_KEYS = (
    *("index-strategy", "no-index", "no-build", "no-build-package", "no-binary-package"),
    *("prerelease", "exclude-newer", "exclude-newer-package"),
)
_HONOURED = (
    *("override-dependencies", "constraint-dependencies", "exclude-dependencies"),
    *("build-constraint-dependencies", "extra-build-dependencies", "extra-build-variables"),
    "no-build-isolation-package",
    *SOURCE_KEYS,
)
# These are read elsewhere, or say only how uv itself locks, publishes, caches or connects.
_WITHOUT_EFFECT = (
    *("index-url", "extra-index-url", "find-links"),
    *("sources", "index", "conflicts", "package", "workspace", "dev-dependencies"),
    *("default-groups", "dependency-groups", "environments", "required-environments"),
    *("required-version", "managed", "pip", "build-backend", "fork-strategy", "add-bounds"),
    *("cache-dir", "cache-keys", "no-cache", "link-mode", "compile-bytecode", "native-tls"),
    *("system-certs", "concurrent-builds", "concurrent-downloads", "concurrent-installs"),
    *("publish-url", "check-url", "trusted-publishing", "preview", "preview-features"),
    *("python-downloads", "python-preference"),
)
_INDEX_KEYS = ("name", "url", "explicit", "default", "format", "publish-url", "authenticate")
# What a build without isolation would have found in the venv.
_USUAL_BUILD_TOOLS = ("torch", "setuptools", "wheel", "packaging")


class _StoredSource(NamedTuple):
    index_name: str | None = None
    path: str | None = None
    url: str | None = None
    git: str | None = None
    workspace: bool = False
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    editable: bool | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None
    package: bool = True
    lfs: bool = False


_KEYS: schema.Keys = {
    _StoredSource: {field.removesuffix("_name"): field for field in _StoredSource._fields}
}


def parse_uv_settings(uv: schema.Table, folder: Path, members: Mapping[str, Path]) -> UvSettings:
    """Reads the table. `members` has the folders of the workspace, by name."""
    indexes = tuple(parse_indexes(uv, folder))
    stored = {
        normalize(name): schema.load(
            tuple[_StoredSource, ...], as_list(entries), f"{uv.where}: sources: {name}", _KEYS
        )
        for name, entries in uv.get("sources", dict[str, Any], {}).items()
    }
    places = _Places(folder, members, [index.name for index in indexes])
    groups = uv.raw("default-groups", None)
    return UvSettings(
        sources={
            name: tuple(_source(name, entry, places, uv.where) for entry in entries)
            for name, entries in stored.items()
        },
        indexes=indexes,
        options=_source_options(uv, folder),
        conflicts=tuple(_conflicts(uv)),
        overrides=uv.get("override-dependencies", _TEXTS, ()),
        constraints=uv.get("constraint-dependencies", _TEXTS, ()),
        excludes=tuple(map(normalize, uv.get("exclude-dependencies", _TEXTS, ()))),
        build_constraints=uv.get("build-constraint-dependencies", _TEXTS, ()),
        build_needs=_build_needs(uv),
        default_groups=() if groups == "all" else uv.get("default-groups", _TEXTS, ()),
        environments=schema.load(_TEXTS, as_list(uv.raw("environments", [])), uv.where),
        honoured=tuple(key for key in uv.names if key in _HONOURED),
        ignored=tuple(_ignored(uv, stored)),
    )


class _Places(NamedTuple):
    """What a source can refer to."""

    folder: Path
    members: Mapping[str, Path]
    indexes: list[str]


def _source(name: str, stored: _StoredSource, places: _Places, where: str) -> PackageSource:
    where = f"{where}: sources: {name}"
    kinds = (stored.index_name, stored.path, stored.url, stored.git, stored.workspace)
    if sum(map(bool, kinds)) != 1:
        fix = "Give one of index, path, url, git and workspace."
        raise InputError(f"{where} does not name one place.", fix)
    if stored.index_name and stored.index_name not in places.indexes:
        fix = did_you_mean(stored.index_name, places.indexes) if places.indexes else "Define it."
        raise InputError(f"{where}: no [[tool.uv.index]] is named '{stored.index_name}'.", fix)
    if stored.workspace and name not in places.members:
        fix = "Add its folder to [tool.uv.workspace] members, or give its path."
        raise InputError(f"{where} is no member of this project's workspace.", fix)
    kind: Literal["extra", "group"] = "extra" if stored.extra else "group"
    feature = stored.extra or stored.group
    return PackageSource(
        index_name=stored.index_name,
        url=places.members[name].as_uri() if stored.workspace else _url(stored, places.folder),
        editable=stored.workspace if stored.editable is None else stored.editable,
        marker=stored.marker,
        feature=Feature(kind, normalize(feature)) if feature else None,
    )


def _url(stored: _StoredSource, folder: Path) -> str | None:
    if stored.path:
        return as_url(absolute(stored.path.replace("\\", "/"), folder))
    url = stored.url
    if stored.git:
        revision = stored.rev or stored.tag or stored.branch
        url = f"git+{stored.git.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    return f"{url}#subdirectory={stored.subdirectory}" if url and stored.subdirectory else url


def parse_indexes(uv: schema.Table, folder: Path) -> Iterator[ProjectIndex]:
    """Yields the indexes that one of uv's tables names, in the order in which uv asks them."""
    for entry in uv.tables("index"):
        if not (url := entry.get("url", str, "")):
            raise InputError(f"{entry.where}: 'url' is missing.", "Add 'url'.")
        yield ProjectIndex(
            url=absolute(url, folder).rstrip("/"),
            name=entry.get("name", str, ""),
            explicit=entry.get("explicit", bool, False),
            default=entry.get("default", bool, False),
            is_flat=entry.get("format", str, "simple") == "flat",
            origin=entry.where,
        )
    for url in uv.get("extra-index-url", _TEXTS, ()):
        yield ProjectIndex(absolute(url, folder).rstrip("/"), origin=uv.where)
    if url := uv.get("index-url", str, ""):
        yield ProjectIndex(absolute(url, folder).rstrip("/"), default=True, origin=uv.where)


def _source_options(uv: schema.Table, folder: Path) -> SourceOptions:
    def cutoff(value: object, key: str) -> str:
        return "" if value is False else read_cutoff(str(value), f"{uv.where}: {key}")

    links = (absolute(url, folder) for url in uv.get("find-links", _TEXTS, ()))
    formats = [("--only-binary", ALL)] if uv.get("no-build", bool, False) else []
    formats += [("--only-binary", name) for name in uv.get("no-build-package", _TEXTS, ())]
    formats += [("--no-binary", name) for name in uv.get("no-binary-package", _TEXTS, ())]
    strategy, prerelease = uv.get("index-strategy", str, ""), uv.get("prerelease", str, "")
    for_all = cutoff(uv.raw("exclude-newer", False), "exclude-newer")
    return SourceOptions(
        named=tuple(NamedSource("links", url, uv.where) for url in links),
        no_index=uv.get("no-index", bool, False),
        strategy=strategy and read_strategy(strategy, f"{uv.where}: index-strategy"),
        all_releases=(ALL,) if prerelease == "allow" else (),
        only_final=(ALL,) if prerelease == "disallow" else (),
        formats=tuple(formats),
        exclude_newer=(for_all,) if for_all else (),
        exclude_newer_package={
            normalize(name): cutoff(value, f"exclude-newer-package: {name}")
            for name, value in uv.get("exclude-newer-package", dict[str, Any], {}).items()
        },
    )


def _conflicts(uv: schema.Table) -> Iterator[frozenset[Feature]]:
    """An entry that names a package alone only tells uv to lock the others apart."""
    kinds: tuple[Literal["extra", "group"], ...] = ("extra", "group")
    for items in uv.get("conflicts", tuple[tuple[dict[str, str], ...], ...], ()):
        yield frozenset(
            Feature(kind, normalize(item[kind])) for item in items for kind in kinds if kind in item
        )


def _build_needs(uv: schema.Table) -> dict[str, BuildNeeds]:
    requires: dict[str, _TEXTS] = dict.fromkeys(
        map(normalize, uv.get("no-build-isolation-package", _TEXTS, ())), _USUAL_BUILD_TOOLS
    )
    for name, line, _ in _extra_build_dependencies(uv):
        requires[name] = (*requires.get(name, ()), line)
    stored = uv.get("extra-build-variables", dict[str, dict[str, str]], {})
    variables = {normalize(name): values for name, values in stored.items()}
    return {
        name: BuildNeeds(requires.get(name, ()), variables.get(name, {}))
        for name in requires.keys() | variables.keys()
    }


def _extra_build_dependencies(uv: schema.Table) -> Iterator[tuple[str, str, bool]]:
    """Yields each package, a requirement of its build, and whether that must match the venv's."""
    for name, items in uv.get("extra-build-dependencies", dict[str, tuple[Any, ...]], {}).items():
        for item in items:
            where = f"{uv.where}: extra-build-dependencies: {name}"
            entry = schema.Table(item if isinstance(item, dict) else {"requirement": item}, where)
            line, matches = (
                entry.get("requirement", str, ""),
                entry.get("match-runtime", bool, False),
            )
            yield normalize(name), line, matches


def _ignored(uv: schema.Table, sources: Mapping[str, tuple[_StoredSource, ...]]) -> Iterator[str]:
    known = (*_HONOURED, *_WITHOUT_EFFECT)
    for key in uv.names:
        if key not in known:
            guess = closest(key, known)
            is_misspelt = guess and abs(len(guess) - len(key)) <= 2
            yield f"{key} (did you mean '{guess}'?)" if is_misspelt else key
    if uv.raw("default-groups", None) == "all":
        yield 'default-groups = "all"'
    for name, entries in sources.items():
        if any(entry.lfs or not entry.package for entry in entries):
            yield f"`lfs` or `package` in the source of {name}"
    for name, line, matches in _extra_build_dependencies(uv):
        if matches and normalize(line) != "torch":
            yield f"match-runtime of {line} for {name}"
    for entry in uv.tables("index"):
        yield from (f"an index's {key}" for key in entry.names if key not in _INDEX_KEYS)

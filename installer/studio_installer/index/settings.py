"""Merges the options, the user's files, and pip's and uv's configuration into `Settings`."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlsplit

from studio_installer.index.pip_cache import pip_cache_folder
from studio_installer.index.pip_settings import (
    ORIGIN,
    REFUSED,
    listed_in,
    pip_source_options,
    refused_settings,
)
from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.errors import InputError
from studio_installer.model.inputs import Inputs
from studio_installer.model.packages import Source
from studio_installer.model.project import BuildNeeds, Refusal, UvSettings
from studio_installer.model.request import Request
from studio_installer.model.secrets import expand, unset_variable
from studio_installer.model.sources import (
    ALL,
    DEFAULT_INDEX,
    STRATEGIES,
    NamedSource,
    SourceOptions,
    is_default_index,
)
from studio_installer.model.wording import is_true
from studio_installer.util import pip_internals
from studio_installer.util.files import as_url
from studio_installer.util.option_values import read_moment, read_span

DEFAULT_COOLDOWN = "24 hours"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class OwnIndex(NamedTuple):
    """One of the user's indexes, which owns the package names that it lists."""

    source: Source
    origin: str
    is_strict: bool
    """A project declared it, so it owns its names even if it is a folder or a mirror."""
    packages: tuple[str, ...] = ()
    """If not empty, this entry claims only these names."""


class Settings(NamedTuple):
    """Where to look for packages, and how to get there."""

    sources: tuple[Source, ...]
    general_index: Source | None
    own_indexes: tuple[OwnIndex, ...]
    """In the order in which they claim names."""
    strategy: str
    source_of: dict[str, Source]
    """The only source that each of these packages may come from."""
    only_for: dict[Source, frozenset[str]]
    """Sources that may serve only the listed packages."""
    torch_sources: frozenset[Source]
    """Sources that may serve only torch and the packages bound to it."""
    from_vendor: frozenset[str]
    """Packages that a project takes from the index of its torch."""
    origins: dict[Source, str]
    """Where each source was configured, for messages."""
    absent_statuses: dict[Source, tuple[int, ...]]
    """The HTTP statuses, besides 404, by which an index reports that it lacks a package."""
    torch_mirror: str | None
    """None means the vendors' own indexes, and "none" means no vendor index at all."""
    vendor_mirrors: dict[str, str]
    sole_torch_index: Source | None
    community_wheels: bool
    pip_cache: Path | None

    constraint_files: tuple[str, ...]
    build_constraint_files: tuple[str, ...]
    prereleases: dict[str, bool]
    """Whether pre-releases are allowed, by package name or ":all:"."""
    only_binary: frozenset[str]
    no_binary: frozenset[str]
    prefer_binary: bool
    require_hashes: str
    """Where --require-hashes was set, or an empty string if it was not."""
    exclude_newer: str | None
    """An ISO 8601 time in UTC, like the other times here."""
    exclude_newer_package: dict[str, str | None]
    exclude_newer_at: dict[tuple[str, str], str | None]
    """Cutoffs for single indexes, keyed by the index URL and a package name or ":all:"."""
    cooled_by: str | None
    """A file that was uploaded after this time is used only if nothing else fits."""
    for_resolver: Mapping[str, Any]
    """Settings that uv's resolver applies itself."""
    build_needs: Mapping[str, BuildNeeds]
    """What the user's own uv.toml adds to builds."""

    secret_urls: tuple[str, ...]
    """Every URL that was given with credentials."""
    proxy: str | None
    ignores_proxy_variables: bool
    certificates: tuple[str, ...]
    client_certificate: str | None
    trusted_hosts: tuple[str, ...]
    timeout_seconds: float
    """The network timeout, from pip's `timeout` setting."""
    retries: int

    refused: tuple[str, ...]
    """The pip settings that are switched on but not supported."""
    uv_refusals: tuple[Refusal, ...]
    without_cooldown: frozenset[str] = frozenset()
    """The packages that were named to `upgrade`, whose newest release is wanted at once."""

    def require_honoured(self, *, for_build: bool) -> None:
        """Raises for an unsupported setting that affects resolving, or building if `for_build`."""
        if self.uv_refusals and not for_build:
            raise InputError(*self.uv_refusals[0])
        for name in self.refused:
            if (name == "config-settings") == for_build:
                message = f"{ORIGIN} sets {name}, which this installer cannot honour."
                raise InputError(message, f"Unset it for this run. {REFUSED[name]}")


def settings_for(
    request: Request,
    inputs: Inputs,
    pip: Mapping[str, str],
    environ: Mapping[str, str],
    users_uv: UvSettings | None = None,
) -> Settings:
    """Merges the options, the user's files, pip's configuration and uv's, in that priority."""

    def expanded(location: str) -> str:
        return escape_userinfo(expand(location, environ))

    def with_login(source: NamedSource) -> NamedSource:
        return source._replace(url=_with_credentials(expanded(source.url), source.name, environ))

    users_uv = users_uv or UvSettings()
    from_pip, from_uv = pip_source_options(pip), users_uv.options
    options = inputs.sources.plus(from_pip).plus(from_uv)
    in_use = _in_use(request, inputs.sources, from_pip, from_uv)
    named = list(map(with_login, in_use))
    mirror = request.torch_index_url and expanded(request.torch_index_url)
    if mirror not in (None, "none"):
        named = [source for source in named if source.role != "torch"]
    sole = request.sole_torch_index
    every_url = [mirror, sole, *request.vendor_mirrors.values()]
    every_url += [with_login(source).url for source in (*in_use, *options.named)]
    every_url += [item.url for item in inputs.requirements.all]
    certificates = filter(None, [pip.get("cert"), *map(environ.get, _CERTIFICATE_VARIABLES)])
    only_binary, no_binary = _formats(from_uv.formats + from_pip.formats + inputs.sources.formats)
    moments = map(read_moment, options.exclude_newer)
    with_prereleases = (ALL, *options.all_releases) if request.pre else options.all_releases
    return Settings(
        sources=_local_first(map(_source, named)),
        general_index=next((_source(each) for each in named if each.role == "general"), None),
        own_indexes=tuple(
            OwnIndex(_source(each), each.origin, each.role == "first", each.packages)
            for each in named
            if each.role in ("first", "extra")
        ),
        strategy=request.index_strategy or options.strategy or STRATEGIES[0],
        source_of={
            each.packages[0]: _source(each)
            for each in named
            if each.role in ("bound-index", "bound-links")
        },
        only_for=_only_for(named),
        torch_sources=frozenset(_source(each) for each in named if each.role == "torch"),
        from_vendor=frozenset(options.from_vendor),
        origins={_source(each): each.origin for each in reversed(named)},
        absent_statuses={
            _source(each): each.absent_statuses for each in named if each.absent_statuses
        },
        torch_mirror=_index_url(mirror) if mirror and mirror != "none" else mirror,
        pip_cache=pip_cache_folder(pip),
        vendor_mirrors={prefix: _index_url(url) for prefix, url in request.vendor_mirrors.items()},
        sole_torch_index=Source(_index_url(sole)) if sole else None,
        community_wheels=request.community_wheels,
        constraint_files=tuple(listed_in(pip.get("constraint", ""))),
        build_constraint_files=(
            *request.build_constraints,
            *listed_in(pip.get("build-constraint", "")),
        ),
        prereleases={
            **dict.fromkeys(with_prereleases, True),
            **dict.fromkeys(options.only_final, False),
        },
        only_binary=only_binary,
        no_binary=no_binary,
        prefer_binary=options.prefer_binary,
        require_hashes=options.require_hashes,
        exclude_newer=request.exclude_newer or min(moments, default=None),
        exclude_newer_package={
            name: read_moment(text) if text else None
            for name, text in options.exclude_newer_package.items()
        },
        exclude_newer_at={
            (_source(each).url, package): read_moment(text) if text else None
            for each in named
            for package, text in each.exclude_newer
        },
        cooled_by=_cooldown_start(request.cooldown or DEFAULT_COOLDOWN),
        for_resolver=options.for_resolver,
        build_needs=users_uv.build_needs,
        secret_urls=tuple(url for url in every_url if url and without_userinfo(url) != url),
        proxy=pip.get("proxy"),
        ignores_proxy_variables=is_true(pip.get("no-proxy-env", "")),
        certificates=tuple(dict.fromkeys(map(os.path.expanduser, certificates))),
        client_certificate=pip.get("client-cert"),
        trusted_hosts=options.trusted_hosts,
        timeout_seconds=max(_number(pip, "timeout", 20.0), 0.1),
        retries=int(_number(pip, "retries", 5)),
        refused=refused_settings(pip),
        uv_refusals=users_uv.refusals,
    )


def _with_credentials(url: str, name: str, environ: Mapping[str, str]) -> str:
    """Adds to a URL the user and password from uv's or Poetry's variables for the named index."""
    if not name or without_userinfo(url) != url:
        return url
    for tool in ("UV_INDEX", "POETRY_HTTP_BASIC"):
        prefix = f"{tool}_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        user = quote(environ.get(f"{prefix}_USERNAME", ""), safe="")
        password = quote(environ.get(f"{prefix}_PASSWORD", ""), safe="")
        if user or password:
            return url.replace("://", f"://{user}:{password}@", 1)
    return url


def _in_use(
    request: Request, from_files: SourceOptions, from_pip: SourceOptions, from_uv: SourceOptions
) -> list[NamedSource]:
    """Returns the sources to use, among which there is at most one general index."""
    from_all = from_files.plus(from_pip).plus(from_uv)
    flagged = []
    if request.index_url:
        flagged.append(NamedSource("general", request.index_url, "--index-url"))
    flagged_extras = [
        NamedSource("extra", url, "--extra-index-url") for url in request.extra_index_url
    ]
    chosen = [*flagged, *reversed(from_files.with_role("general"))]
    configured = [*from_pip.with_role("general"), *from_uv.with_role("general")[:1]]
    general, *others = chosen[:1] or configured or [NamedSource("general", DEFAULT_INDEX)]
    # If pip and uv configure different indexes, uv's may be the one with the private packages.
    extras = [
        *flagged_extras,
        *from_all.with_role("extra"),
        *(each._replace(role="extra") for each in others),
    ]
    if not _is_default(general) and any(map(_is_default, extras)):
        # Many users make their private index the main one, and PyPI the extra one.
        extras.insert(0, general._replace(role="extra"))
        general = NamedSource("general", DEFAULT_INDEX)
    indexes = [general]
    for each in extras:
        if not _is_default(each) and each.url.rstrip("/") != general.url.rstrip("/"):
            indexes.append(each)
    if from_files.no_index:
        indexes = []
    elif (from_pip.no_index or from_uv.no_index) and not request.index_url:
        indexes = flagged_extras
    # When a project specifies PyPI, it means the general index, which may be a mirror.
    first = [each for each in from_files.with_role("first") if not _is_default(each)]
    bound = []
    for each in from_files.with_role("bound-index", "bound-links", "torch"):
        if not _is_default(each):
            bound.append(each)
        elif each.role == "bound-index" and indexes:
            bound.append(general._replace(role=each.role, packages=each.packages))
    links = [NamedSource("links", url, "--find-links") for url in request.find_links]
    return [*first, *links, *from_all.with_role("links"), *indexes, *bound]


def _is_default(source: NamedSource) -> bool:
    return is_default_index(source.url)


def _source(named: NamedSource) -> Source:
    if named.role == "links":
        return Source(_checked(named.url), "links")
    kind: Literal["index", "links"] = "links" if named.role == "bound-links" else "index"
    return Source(_index_url(named.url), kind, optional=named.role == "torch")


def _only_for(named: Iterable[NamedSource]) -> dict[Source, frozenset[str]]:
    """Returns the allowed packages of each source that was configured only for some packages."""
    packages: dict[Source, frozenset[str]] = {}
    for_all = set()
    for each in named:
        packages[_source(each)] = packages.get(_source(each), frozenset()).union(each.packages)
        if not each.packages:
            for_all.add(_source(each))
    return {source: names for source, names in packages.items() if source not in for_all}


def _formats(options: Iterable[tuple[str, str]]) -> tuple[frozenset[str], frozenset[str]]:
    """Returns the packages under --only-binary and those under --no-binary, by pip's rules."""
    wheels: set[str] = set()
    sources: set[str] = set()
    for option, value in options:
        own, other = (wheels, sources) if option == "--only-binary" else (sources, wheels)
        if not value.startswith("-"):
            pip_internals.apply_format_option(value.replace(" ", ""), own, other)
    return frozenset(wheels), frozenset(sources)


def _cooldown_start(cooldown: str) -> str | None:
    seconds = read_span(cooldown)
    if not seconds:
        return None
    now = datetime.now(timezone.utc)
    return (now - timedelta(seconds=min(seconds, now.timestamp()))).isoformat(timespec="seconds")


def _local_first(sources: Iterable[Source]) -> tuple[Source, ...]:
    """Removes duplicates and puts local sources first, so that a local copy of a file wins."""
    return tuple(sorted(dict.fromkeys(sources), key=lambda source: source.remote))


def _index_url(location: str) -> str:
    return _checked(location).rstrip("/")


def _checked(location: str) -> str:
    """Returns a location as a URL without credentials, or raises if it is not usable."""
    url = without_userinfo(as_url(location))
    if unset_variable(url):
        # A request to it will report the unset variable. A repair from the cache makes none.
        return url
    try:
        parts = urlsplit(url)
        valid = parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        )
    except ValueError:
        valid = False
    if not valid:
        raise InputError(
            f"'{location}' is not a usable address.", "Give an http(s):// URL or a folder."
        )
    return url


def _number(pip: Mapping[str, str], option: str, default: float) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(pip.get(option, default))) < 1e9:
            return number
    raise InputError(f"pip's `{option}` setting is not a usable number.", "Correct it.")

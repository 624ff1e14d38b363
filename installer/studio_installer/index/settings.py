"""Where packages come from and how to get there: pip's configuration, the files, and our flags."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.errors import InputError
from studio_installer.model.inputs import Inputs
from studio_installer.model.names import normalize
from studio_installer.model.packages import Source
from studio_installer.model.request import Request
from studio_installer.model.wording import is_true
from studio_installer.util.files import as_url
from studio_installer.util.locations import home_if_none
from studio_installer.util.run import Run

DEFAULT_INDEX = "https://pypi.org/simple"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Settings(NamedTuple):
    """Where to look for packages, and how to get there."""

    sources: tuple[Source, ...]
    torch_mirror: str | None
    """The vendors' own indexes if None; no vendor at all if "none"."""
    vendor_mirrors: dict[str, str]
    sole_torch_index: Source | None
    secret_urls: tuple[str, ...]
    """Every URL that was given with credentials."""
    constraint_files: tuple[str, ...]
    build_constraint_files: tuple[str, ...]
    proxy: str | None
    ignores_proxy_variables: bool
    certificates: tuple[str, ...]
    client_certificate: str | None
    trusted_hosts: tuple[str, ...]
    silence_seconds: float
    retries: int
    prereleases: dict[str, bool]
    """Whether they are allowed, for a package or for ":all:"."""
    only_binary: frozenset[str]
    no_binary: frozenset[str]
    prefer_binary: bool
    exclude_newer: str | None
    community_wheels: bool
    first_indexes: tuple[Source, ...]
    """A project's. The first of them that has a name is the only index for it."""
    source_of: dict[str, Source]
    """The one place that each of these packages may come from."""
    explicit: frozenset[Source]
    """These serve only the packages that are bound to them."""
    torch_sources: frozenset[Source]
    """These serve only torch, and what goes with it."""
    from_vendor: frozenset[str]
    """Packages that a project takes from the index of its torch."""


def pip_configuration(venv: Path | None, run: Run) -> dict[str, str]:
    """Returns the settings that `pip install` would see in a venv, whichever Python runs us.

    The bootstrap pins pip, whose loader has no public name.
    """
    with _variables_set(home_if_none(run.cache)):
        values = _load_pips_files(venv)
    return {
        key.removeprefix(section).replace("default-timeout", "timeout"): escape_userinfo(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in values.items()
        if key.startswith(section) and value
    }


def _load_pips_files(venv: Path | None) -> dict[str, str]:
    from pip._internal.configuration import CONFIG_BASENAME, Configuration, Kind
    from pip._internal.exceptions import ConfigurationError

    class InVenv(Configuration):
        def iter_config_files(self) -> Iterator[tuple[Kind, list[str]]]:
            for kind, files in super().iter_config_files():
                yield kind, [str(venv / CONFIG_BASENAME)] if venv and kind == Kind.SITE else files

    configuration = InVenv(isolated=False)
    try:
        configuration.load()
    except ConfigurationError as error:
        raise InputError(f"pip's configuration is broken: {error}", "Correct that file.") from error
    return {key: value for _, file in configuration.items() for key, value in file.items()}


@contextlib.contextmanager
def _variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets variables that are not set, for a library that reads our own environment."""
    new = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in new})
    try:
        yield
    finally:
        for name in new:
            del os.environ[name]


def _locations(text: str) -> list[str]:
    """pip splits at spaces; a whole line that is an existing path is plainly meant as one."""
    lines = [line.strip() for line in text.splitlines()]
    return [part for line in lines for part in ([line] if os.path.exists(line) else line.split())]


def settings_for(
    request: Request, inputs: Inputs, pip: Mapping[str, str], environ: Mapping[str, str]
) -> Settings:
    """Merges the flags, the requirements files' options and pip's configuration, in that order."""
    in_files: dict[str, list[str]] = defaultdict(list)
    for option, value in inputs.index_options:
        in_files[option.removeprefix("--")].append(value)

    def in_both(option: str) -> list[str]:
        return in_files[option] + _locations(pip.get(option, ""))

    def names(option: str) -> frozenset[str]:
        return frozenset(normalize(name) for text in in_files[option] for name in text.split(","))

    def own(option: str) -> list[str]:
        # A project that names the default index means whatever stands for it here.
        return [url for url in in_files[option] if url.rpartition(" ")[2] != DEFAULT_INDEX]

    mains = [request.index_url, *reversed(in_files["index-url"]), pip.get("index-url")]
    indexes = [next(filter(None, mains), DEFAULT_INDEX), *in_both("extra-index-url")]
    if in_files["no-index"] or (is_true(pip.get("no-index", "")) and not request.index_url):
        indexes = []
    links = [*request.find_links, *in_both("find-links")]
    mirror, sole = request.torch_index_url, request.sole_torch_index
    every_url = [mirror, sole, *mains, *indexes, *links, *request.vendor_mirrors.values()]
    every_url += [item.url for item in inputs.requirements.all]
    every_url += [text.rpartition(" ")[2] for _, text in inputs.index_options]
    first = tuple(Source(_index_url(url)) for url in own("first-index"))
    source_of = dict(_bound(own("index-for"), "index")) | dict(_bound(own("links-for"), "links"))
    has_mirror = mirror not in (None, "none")
    for_torch = [
        Source(_index_url(url), optional=True) for url in own("torch-source") if not has_mirror
    ]
    general = _sources([*first, *_general_sources(links, indexes)])
    certificates = filter(None, [pip.get("cert"), *map(environ.get, _CERTIFICATE_VARIABLES)])
    prereleases = {":all:": True} if in_files["pre"] or request.pre else {}
    prereleases |= dict.fromkeys(names("all-releases") - {":none:"}, True)
    prereleases |= dict.fromkeys(names("only-final") - {":none:"}, False)
    return Settings(
        sources=_sources([*general, *source_of.values(), *for_torch]),
        first_indexes=first,
        source_of=source_of,
        explicit=frozenset(source_of.values()) - set(general),
        torch_sources=frozenset(for_torch),
        from_vendor=names("from-vendor"),
        torch_mirror=_index_url(mirror) if mirror and mirror != "none" else mirror,
        vendor_mirrors={prefix: _index_url(url) for prefix, url in request.vendor_mirrors.items()},
        sole_torch_index=Source(_index_url(sole)) if sole else None,
        secret_urls=tuple(url for url in every_url if url and without_userinfo(url) != url),
        constraint_files=tuple(_locations(pip.get("constraint", ""))),
        build_constraint_files=(
            *request.build_constraints,
            *_locations(pip.get("build-constraint", "")),
        ),
        exclude_newer=request.exclude_newer or min(in_files["exclude-newer"], default=None),
        community_wheels=request.community_wheels,
        proxy=pip.get("proxy"),
        ignores_proxy_variables=is_true(pip.get("no-proxy-env", "")),
        certificates=tuple(dict.fromkeys(map(os.path.expanduser, certificates))),
        client_certificate=pip.get("client-cert"),
        trusted_hosts=tuple(host.lower() for host in in_both("trusted-host")),
        silence_seconds=max(_number(pip, "timeout", 20.0), 0.1),
        retries=int(_number(pip, "retries", 5)),
        prereleases=prereleases,
        only_binary=names("only-binary"),
        no_binary=names("no-binary"),
        prefer_binary=bool(in_files["prefer-binary"]) or is_true(pip.get("prefer-binary", "")),
    )


def _general_sources(links: Iterable[str], indexes: Iterable[str]) -> list[Source]:
    sources = [Source(_checked(link), "links") for link in links]
    return sources + [Source(_index_url(index)) for index in indexes]


def _bound(pairs: Iterable[str], kind: Literal["index", "links"]) -> Iterator[tuple[str, Source]]:
    for pair in pairs:
        name, _, url = pair.partition(" ")
        yield name, Source(_index_url(url), kind)


def _sources(sources: Iterable[Source]) -> tuple[Source, ...]:
    """Local sources come first: of two equal files, the one that needs no network is taken."""
    return tuple(sorted(dict.fromkeys(sources), key=lambda source: source.remote))


def _index_url(location: str) -> str:
    return _checked(location).rstrip("/")


def _checked(location: str) -> str:
    """Returns a location as a URL without credentials, or raises if it is not usable."""
    url = without_userinfo(as_url(location))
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

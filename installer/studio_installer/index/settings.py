"""Where packages come from and how to get there: pip's configuration, the files, and our flags."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.errors import InputError
from studio_installer.model.names import normalize
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs
from studio_installer.model.urls import local_path
from studio_installer.model.wording import is_true
from studio_installer.util.files import as_url

DEFAULT_INDEX = "https://pypi.org/simple"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Source(NamedTuple):
    url: str
    """Without credentials."""
    kind: Literal["index", "links"] = "index"

    @property
    def remote(self) -> bool:
        return not self.url.startswith("file:")

    def __str__(self) -> str:
        return str(local_path(self.url) or self.url)


class Settings(NamedTuple):
    sources: tuple[Source, ...]
    torch_mirror: str | None
    """The vendors' own indexes if None; no vendor at all if "none"."""
    index_mirrors: dict[str, str]
    secret_urls: tuple[str, ...]
    constraint_files: tuple[str, ...]
    proxy: str | None
    certificates: tuple[str, ...]
    client_certificate: str | None
    trusted_hosts: tuple[str, ...]
    silence_seconds: float
    retries: int
    prereleases: dict[str, str]
    """uv's word, allow or disallow, for a package or for ":all:"."""
    only_binary: frozenset[str]
    no_binary: frozenset[str]


def pip_configuration() -> dict[str, str]:
    """What `pip install` would see. The bootstrap pins pip, whose loader has no public name."""
    from pip._internal.configuration import Configuration
    from pip._internal.exceptions import ConfigurationError

    configuration = Configuration(isolated=False)
    try:
        configuration.load()
    except ConfigurationError as error:
        raise InputError(f"pip's configuration is broken: {error}", "Correct that file.") from error
    values = {key: value for _, file in configuration.items() for key, value in file.items()}
    return {
        key.removeprefix(section).replace("default-timeout", "timeout"): escape_userinfo(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in values.items()
        if key.startswith(section) and value
    }


def _locations(text: str) -> list[str]:
    """pip splits at spaces; a whole line that is an existing path is plainly meant as one."""
    lines = [line.strip() for line in text.splitlines()]
    return [part for line in lines for part in ([line] if os.path.exists(line) else line.split())]


def settings_for(
    request: Request, inputs: Inputs, pip: Mapping[str, str], environ: Mapping[str, str]
) -> Settings:
    def from_files(option: str) -> list[str]:
        return [value for name, value in inputs.index_options if name == f"--{option}"]

    def from_both(option: str) -> list[str]:
        return from_files(option) + _locations(pip.get(option, ""))

    def names(option: str) -> frozenset[str]:
        return frozenset(normalize(name) for text in from_files(option) for name in text.split(","))

    mains = [request.index_url, *from_files("index-url")[::-1], pip.get("index-url"), DEFAULT_INDEX]
    indexes = [next(filter(None, mains)), *from_both("extra-index-url")]
    if from_files("no-index") or (is_true(pip.get("no-index", "")) and not request.index_url):
        indexes = []
    links = [*request.find_links, *from_both("find-links")]
    mirror = request.torch_index_url
    mirrors = dict(entry.split("=", 1) for entry in request.index_mirrors)
    every_url = [*filter(None, (mirror, *mains)), *indexes, *links, *mirrors.values()]
    every_url += [
        requirement.url
        for requirement in inputs.requirements
        + inputs.no_deps
        + inputs.overrides
        + inputs.constraints
        if requirement.url
    ]
    sources = [Source(_checked(link), "links") for link in links]
    sources += [Source(_checked(index).rstrip("/")) for index in indexes]
    certificates = [pip.get("cert"), *(environ.get(name) for name in _CERTIFICATE_VARIABLES)]
    return Settings(
        # Of two equal files, the one that needs no network is taken.
        sources=tuple(sorted(dict.fromkeys(sources), key=lambda source: source.remote)),
        torch_mirror=mirror if mirror in (None, "none") else _checked(mirror or "").rstrip("/"),
        index_mirrors={prefix: _checked(url).rstrip("/") for prefix, url in mirrors.items()},
        secret_urls=tuple(url for url in every_url if without_userinfo(url) != url),
        constraint_files=tuple(_locations(pip.get("constraint", ""))),
        proxy=pip.get("proxy"),
        certificates=tuple(
            dict.fromkeys(os.path.expanduser(path) for path in certificates if path)
        ),
        client_certificate=pip.get("client-cert"),
        trusted_hosts=tuple(host.lower() for host in from_both("trusted-host")),
        silence_seconds=max(_number(pip, "timeout", 20.0), 0.1),
        retries=int(_number(pip, "retries", 5)),
        prereleases={
            **({":all:": "allow"} if from_files("pre") else {}),
            **dict.fromkeys(names("all-releases") - {":none:"}, "allow"),
            **dict.fromkeys(names("only-final") - {":none:"}, "disallow"),
        },
        only_binary=names("only-binary"),
        no_binary=names("no-binary"),
    )


def _checked(location: str) -> str:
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
    try:
        return float(pip.get(option, default))
    except ValueError as error:
        raise InputError(f"pip's `{option}` setting is not a number.", "Correct it.") from error

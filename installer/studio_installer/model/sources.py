"""Settings for where packages come from, and which of their files are acceptable."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.names import normalize

STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
"""uv's names for what happens when several indexes have a package. The first is the default."""
ALL, NONE = ":all:", ":none:"
DEFAULT_INDEX = "https://pypi.org/simple"

Role = Literal["general", "extra", "first", "links", "bound-index", "bound-links", "torch"]
"""How a source is used.

general      the package index
extra        the only index for the names that it has, unless it just mirrors the general index
first        a project's index: as in uv, the only index for the names that it has
links        a folder or a page of files, which is merged with the indexes
bound-index  the only source for its `packages`; `bound-links` is the same for a page of files
torch        used only for torch, and the packages that go with torch
"""


class NamedSource(NamedTuple):
    """A source as the user specified it."""

    role: Role
    url: str
    """A URL or a path. It may contain credentials or `${NAME}`."""
    origin: str = ""
    """Where it was specified, for messages."""
    packages: tuple[str, ...] = ()
    """If not empty, the source is used only for these packages."""
    name: str = ""
    """Its name in uv or Poetry, which is part of the names of its credential variables."""
    exclude_newer: tuple[tuple[str, str], ...] = ()
    """Its own upload cutoff for a package, or for `:all:`. "" lifts the general cutoff."""
    absent_statuses: tuple[int, ...] = ()
    """The HTTP statuses besides 404 which mean that it does not have a package."""


class SourceOptions(NamedTuple):
    """The sources and safeguards that one file, a project or pip's configuration specifies."""

    named: tuple[NamedSource, ...] = ()
    no_index: bool = False
    strategy: str = ""
    trusted_hosts: tuple[str, ...] = ()
    from_vendor: tuple[str, ...] = ()
    """Packages that a project takes from the index of its torch."""
    all_releases: tuple[str, ...] = ()
    """Packages whose pre-releases are allowed, or `:all:`."""
    only_final: tuple[str, ...] = ()
    formats: tuple[tuple[str, str], ...] = ()
    """Each `--only-binary` and `--no-binary` with its value. A later one can undo an earlier."""
    prefer_binary: bool = False
    require_hashes: str = ""
    """The origin of `--require-hashes`, or empty if it is off."""
    exclude_newer: tuple[str, ...] = ()
    """Upload cutoffs, each a time in UTC or a duration as it was written. The earliest applies."""
    exclude_newer_package: Mapping[str, str] = {}
    """Cutoffs that replace `exclude_newer` for single packages. "" means no cutoff."""
    for_resolver: Mapping[str, Any] = {}
    """Settings that uv's resolver applies itself, such as `dependency-metadata`, by uv's keys."""

    def plus(self, more: "SourceOptions") -> "SourceOptions":
        """Returns these options merged with `more`. For a single value, `more` is the fallback."""
        return SourceOptions(
            named=self.named + more.named,
            no_index=self.no_index or more.no_index,
            strategy=self.strategy or more.strategy,
            trusted_hosts=self.trusted_hosts + more.trusted_hosts,
            from_vendor=self.from_vendor + more.from_vendor,
            all_releases=self.all_releases + more.all_releases,
            only_final=self.only_final + more.only_final,
            formats=self.formats + more.formats,
            prefer_binary=self.prefer_binary or more.prefer_binary,
            require_hashes=self.require_hashes or more.require_hashes,
            exclude_newer=self.exclude_newer + more.exclude_newer,
            exclude_newer_package={**more.exclude_newer_package, **self.exclude_newer_package},
            for_resolver={**more.for_resolver, **self.for_resolver},
        )

    def with_role(self, *roles: Role) -> list[NamedSource]:
        """Returns the sources that have one of these roles, in order."""
        return [source for source in self.named if source.role in roles]

    def means_the_same_as(self, other: "SourceOptions") -> bool:
        """Whether both allow the same files, wherever they were written."""

        def comparable(options: SourceOptions) -> SourceOptions:
            options = options._replace(
                named=tuple(dict.fromkeys(map(_comparable_source, options.named))),
                require_hashes=str(bool(options.require_hashes)),
                trusted_hosts=(),
            )
            return in_all_text(without_credentials, options)

        return comparable(self) == comparable(other)


def _comparable_source(source: NamedSource) -> NamedSource:
    return source._replace(url=source.url.rstrip("/"), origin="", name="")


def is_default_index(url: str) -> bool:
    """Whether a URL is that of PyPI, the default index of pip and uv."""
    return url.rstrip("/") in (DEFAULT_INDEX, "https://pypi.python.org/simple")


def from_pip_option(option: str, value: str, origin: str) -> SourceOptions:
    """Converts one of pip's options. The result is empty if it does not affect sources."""
    names = tuple(normalize(name.strip()) for name in value.split(",") if name.strip() != NONE)
    meanings = {
        "--index-url": SourceOptions((NamedSource("general", value, origin),)),
        "--extra-index-url": SourceOptions((NamedSource("extra", value, origin),)),
        "--find-links": SourceOptions((NamedSource("links", value, origin),)),
        "--no-index": SourceOptions(no_index=True),
        "--trusted-host": SourceOptions(trusted_hosts=(value.lower(),)),
        "--pre": SourceOptions(all_releases=(ALL,)),
        "--all-releases": SourceOptions(all_releases=names),
        "--only-final": SourceOptions(only_final=names),
        "--only-binary": SourceOptions(formats=((option, value),)),
        "--no-binary": SourceOptions(formats=((option, value),)),
        "--prefer-binary": SourceOptions(prefer_binary=True),
        "--require-hashes": SourceOptions(require_hashes=origin),
    }
    return meanings.get(option, SourceOptions())


def joined(options: Sequence[SourceOptions]) -> SourceOptions:
    """Merges many sets of options, in order.

    It merges halves, because adding one at a time would take quadratic time.
    """
    if len(options) < 2:
        return options[0] if options else SourceOptions()
    middle = len(options) // 2
    return joined(options[:middle]).plus(joined(options[middle:]))

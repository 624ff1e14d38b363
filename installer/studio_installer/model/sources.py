"""What files and settings say about where packages come from, and which of their files will do."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.names import normalize

STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
"""uv's names for what happens when several indexes have a package. The first is the default."""
ALL, NONE = ":all:", ":none:"
DEFAULT_INDEX = "https://pypi.org/simple"

Role = Literal["general", "extra", "first", "links", "bound-index", "bound-links", "torch"]
"""
general      the package index
extra        a name that it has is its own, unless it only mirrors the general index's
first        a project's index: as in uv, a name that it has is its own
links        a folder or a page of files, which merges with the indexes
bound-index  the one place for its `packages`; `bound-links` is the same for a page of files
torch        it serves only torch, and what goes with torch
"""


class NamedSource(NamedTuple):
    """A source as the user named it."""

    role: Role
    url: str
    """It may be a path, and may hold credentials or `${NAME}`."""
    origin: str = ""
    """Where it was named, for messages."""
    packages: tuple[str, ...] = ()
    """If given, it serves no others."""
    name: str = ""
    """What uv or Poetry calls it. Their variables for its credentials have that name in them."""
    exclude_newer: tuple[tuple[str, str], ...] = ()
    """Its own limit for a package, or for `:all:`. Empty text lifts the general limit."""
    absent_statuses: tuple[int, ...] = ()
    """The HTTP statuses by which it says that it lacks a package, beside 404."""


class SourceOptions(NamedTuple):
    """The sources and the safeguards that one file, a project or pip's configuration names."""

    named: tuple[NamedSource, ...] = ()
    no_index: bool = False
    strategy: str = ""
    trusted_hosts: tuple[str, ...] = ()
    from_vendor: tuple[str, ...] = ()
    """Packages that a project takes from the index of its torch."""
    all_releases: tuple[str, ...] = ()
    """Packages whose pre-releases will do, or `:all:`."""
    only_final: tuple[str, ...] = ()
    formats: tuple[tuple[str, str], ...] = ()
    """Each `--only-binary` and `--no-binary` with its value. A later one can undo an earlier."""
    prefer_binary: bool = False
    require_hashes: str = ""
    """Who asks for it, if anyone does."""
    exclude_newer: tuple[str, ...] = ()
    """Each is a moment in UTC, or a span of time as it was written. The earliest counts."""
    exclude_newer_package: Mapping[str, str] = {}
    """In place of that for some packages. Empty text lifts the limit."""
    for_resolver: Mapping[str, Any] = {}
    """Settings that uv's resolver applies itself, such as `dependency-metadata`, by uv's keys."""

    def plus(self, more: "SourceOptions") -> "SourceOptions":
        """Returns these options followed by others, whose strategy counts if these have none."""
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

        def essence(options: SourceOptions) -> SourceOptions:
            options = options._replace(
                named=tuple(dict.fromkeys(map(_bare, options.named))),
                require_hashes=str(bool(options.require_hashes)),
                trusted_hosts=(),
            )
            return in_all_text(without_credentials, options)

        return essence(self) == essence(other)


def _bare(source: NamedSource) -> NamedSource:
    return source._replace(url=source.url.rstrip("/"), origin="", name="")


def is_default_index(url: str) -> bool:
    """Whether an address is that of the index which pip and uv use unless told otherwise."""
    return url.rstrip("/") in (DEFAULT_INDEX, "https://pypi.python.org/simple")


def from_pip_option(option: str, value: str, origin: str) -> SourceOptions:
    """Returns what one of pip's options says. One that has no bearing on sources says nothing."""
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
    """Returns many options as one. It joins halves, as one by one would take quadratic time."""
    if len(options) < 2:
        return options[0] if options else SourceOptions()
    middle = len(options) // 2
    return joined(options[:middle]).plus(joined(options[middle:]))

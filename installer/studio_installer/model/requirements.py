"""Requirements, and what else the user's files say."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, NamedTuple

from studio_installer.model.credentials import without_credentials
from studio_installer.model.stored import StoredAs
from studio_installer.model.urls import fragment_value

ADDED = "--add"
"""The origin of a requirement from that option."""
PROJECT = "--project"
"""The origin of the project itself."""


HASH_ALGORITHMS = ("sha512", "sha384", "sha256", "sha224", "sha1", "md5")


class Requirement(NamedTuple):
    """One requirement, after its marker has been applied."""

    name: str
    """Normalized; empty for a URL or folder whose name only a build can tell."""
    origin: str
    """Who asks for it, for messages: a file and line, a rule, the stack or a package."""
    specifier: str = ""
    extras: tuple[str, ...] = ()
    url: str | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()
    optional: bool = False
    """It is given up, with a warning, if it cannot be met."""
    rule: str | None = None
    """The rule whose pin or override it is."""
    verify: bool = True
    """Verification imports it."""
    stamp: str = ""
    """Of a local file or folder, to notice that it has changed."""
    no_deps: Annotated[bool, StoredAs("bare")] = False
    """Its dependencies are among the requirements already, so its metadata's do not count."""
    if_needed: bool = False
    """It is a limit whose URL is not looked at unless something needs the package.

    Without a URL, it stands for a project that is no package: who needs that name gets nothing.
    """

    @property
    def line(self) -> str:
        """It as a line of a requirements file, without hashes."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if self.url is None:
            return f"{self.name}{extras}{self.specifier}"
        if self.editable:
            return f"-e {self.url}{extras}"
        return f"{self.name}{extras} @ {self.url}" if self.name else f"{self.url}{extras}"

    @property
    def key(self) -> str:
        """What a lock or an exclusion knows it by: its name, or its whole line if it has a URL."""
        return without_credentials(self.line) if self.url else self.name

    @property
    def allowed_hashes(self) -> tuple[str, ...]:
        """Its `--hash` options or, as in pip, else the hash in its URL's fragment."""
        fragment = ((name, fragment_value(self.url or "", name)) for name in HASH_ALGORITHMS)
        return self.hashes or tuple(f"{name}:{value.lower()}" for name, value in fragment if value)

    def pinned_to(self, name: str, version: str) -> "Requirement":
        """Returns a requirement by URL as one for the package that was found there."""
        return self._replace(
            name=name, specifier=f"=={version}", url=None, editable=False, stamp="", no_deps=False
        )


class Requirements(NamedTuple):
    """The four kinds of requirement, as pip and uv know them."""

    install: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    no_deps: tuple[Requirement, ...] = ()

    @property
    def direct(self) -> tuple[Requirement, ...]:
        """Those that ask for a package, with or without its dependencies."""
        return self.install + self.no_deps

    @property
    def limits(self) -> tuple[Requirement, ...]:
        """Those that only say which version a package must have, if it is installed."""
        return self.constraints + self.overrides

    @property
    def all(self) -> tuple[Requirement, ...]:
        """Those of every kind."""
        return self.direct + self.limits

    @property
    def hashes_by_name(self) -> dict[str, tuple[str, ...]]:
        """The `--hash` options of each package that has some."""
        return {item.name: item.hashes for item in self.all if item.hashes}

    def changed(self, change: Callable[[Requirement], Requirement | None]) -> "Requirements":
        """Returns them with each changed, or left out where `change` returns None."""
        return Requirements(*(tuple(filter(None, map(change, group))) for group in self))

    def only(self, keep: Callable[[Requirement], bool]) -> "Requirements":
        """Returns those that pass a test."""
        return Requirements(*(tuple(filter(keep, group)) for group in self))

    def without(self, names: Collection[str]) -> "Requirements":
        """Returns those that are about other packages."""
        return self.only(lambda item: item.name not in names)

    def plus(self, more: "Requirements") -> "Requirements":
        """Returns them followed by others of each kind."""
        return Requirements(
            *(ours + preinstalled for ours, preinstalled in zip(self, more, strict=True))
        )


class Line(NamedTuple):
    """A logical line of a requirements file: continuations joined, and without its comment."""

    number: int
    text: str


FileLines = Mapping[str, tuple[Line, ...]]
"""What requirements files said, by path."""


def specifiers_by_name(requirements: Iterable[Requirement]) -> dict[str, str]:
    """Returns all that some requirements ask of each package, as one specifier."""
    clauses: dict[str, list[str]] = defaultdict(list)
    for item in requirements:
        if item.specifier:
            clauses[item.name].append(item.specifier)
    return {name: ",".join(parts) for name, parts in clauses.items()}

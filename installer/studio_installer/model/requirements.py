"""Requirements, and the lines of the files that they come from."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, NamedTuple

from studio_installer.model.credentials import without_credentials
from studio_installer.model.stored import StoredAs
from studio_installer.model.urls import fragment_value

ADDED = "--add"
"""The origin of a requirement from that option."""
DEFAULT_STACK = "the default stack"
"""The origin of the packages that a user gets who has no requirements of their own."""
PROJECT = "--project"
"""The origin of the project itself."""


HASH_ALGORITHMS = ("sha512", "sha384", "sha256", "sha224", "sha1", "md5")


class Requirement(NamedTuple):
    """One requirement, after its marker has been applied."""

    name: str
    """The normalized name. Empty for a URL or folder whose name is known only after a build."""
    origin: str
    """Where it comes from, for messages: a file and line, a rule, the stack or a package."""
    specifier: str = ""
    extras: tuple[str, ...] = ()
    url: str | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()
    optional: bool = False
    """If true and it cannot be met, it is dropped with a warning."""
    rule: str | None = None
    """The id of the rule that added this pin or override, if any."""
    verify: bool = True
    """Whether verification imports the package."""
    stamp: str = ""
    """A fingerprint of a local file or folder, to notice when it changes."""
    no_deps: Annotated[bool, StoredAs("bare")] = False
    """If true, its metadata's dependencies are ignored, as they are listed already."""
    may_move: bool = False
    """If true, this is a lock's pin that an add-on may overrule. Its hashes then do not apply."""
    if_needed: bool = False
    """If true, this is a constraint or override whose URL is read only if the package is needed.

    Without a URL, it represents a project that is not a package, so a dependency on that name
    installs nothing.
    """

    @property
    def line(self) -> str:
        """The requirement as a line of a requirements file, without hashes."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if self.url is None:
            return f"{self.name}{extras}{self.specifier}"
        if self.editable:
            return f"-e {self.url}{extras}"
        return f"{self.name}{extras} @ {self.url}" if self.name else f"{self.url}{extras}"

    @property
    def key(self) -> str:
        """Its key in locks and exclusions: its name, or its entire line if it has a URL."""
        return without_credentials(self.line) if self.url else self.name

    @property
    def allowed_hashes(self) -> tuple[str, ...]:
        """Its `--hash` options, or else the hash in its URL's fragment, as in pip."""
        if self.hashes:
            return self.hashes
        in_fragment = []
        for algorithm in HASH_ALGORITHMS:
            if value := fragment_value(self.url or "", algorithm):
                in_fragment.append(f"{algorithm}:{value.lower()}")
        return tuple(in_fragment)

    def pinned_to(self, name: str, version: str) -> "Requirement":
        """Converts a URL requirement to a pin of the name and version found at that URL."""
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
        """The requirements that install a package, with or without its dependencies."""
        return self.install + self.no_deps

    @property
    def limits(self) -> tuple[Requirement, ...]:
        """The constraints and overrides, which restrict a package but do not install it."""
        return self.constraints + self.overrides

    @property
    def all(self) -> tuple[Requirement, ...]:
        """The requirements of all four kinds."""
        return self.direct + self.limits

    @property
    def hashes_by_name(self) -> dict[str, tuple[str, ...]]:
        """The `--hash` options of each package that has some."""
        return {item.name: item.hashes for item in self.all if item.hashes}

    def changed(self, change: Callable[[Requirement], Requirement | None]) -> "Requirements":
        """Applies `change` to each requirement, and drops those for which it returns None."""
        return Requirements(*(tuple(filter(None, map(change, group))) for group in self))

    def only(self, keep: Callable[[Requirement], bool]) -> "Requirements":
        """Returns the requirements for which `keep` is true."""
        return Requirements(*(tuple(filter(keep, group)) for group in self))

    def without(self, names: Collection[str]) -> "Requirements":
        """Returns all requirements except those for the given package names."""
        return self.only(lambda item: item.name not in names)

    def plus(self, more: "Requirements") -> "Requirements":
        """Returns these requirements followed by `more`, kind by kind."""
        return Requirements(*(first + second for first, second in zip(self, more, strict=True)))


class Line(NamedTuple):
    """A logical line of a requirements file: continuations joined, and without its comment."""

    number: int
    text: str


FileLines = Mapping[str, tuple[Line, ...]]
"""The lines of each requirements file, by path."""


def specifiers_by_name(requirements: Iterable[Requirement]) -> dict[str, str]:
    """Joins the specifiers of these requirements into one specifier for each package."""
    clauses: dict[str, list[str]] = defaultdict(list)
    for item in requirements:
        if item.specifier:
            clauses[item.name].append(item.specifier)
    return {name: ",".join(parts) for name, parts in clauses.items()}


class Addon(NamedTuple):
    """One of a studio's add-ons."""

    name: str
    requirements: Requirements = Requirements()
    reason: str | None = None
    """Why it is left out. None if it is enabled."""
    tried_with: str = ""
    """A checksum of all requirements, if it is left out for as long as those stay the same."""

"""Requirements, as the user gives them and as the rules leave them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from studio_installer.model.credentials import without_credentials


class Requirement(NamedTuple):
    name: str
    """Normalized; empty for a URL or folder whose name only a build can tell."""
    origin: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    url: str | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()
    optional: bool = False
    rule: str | None = None
    verify: bool = True
    stamp: str = ""
    """Of a local file or folder, to notice that it has changed."""

    @property
    def line(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if self.url is None:
            return f"{self.name}{extras}{self.specifier}"
        if self.editable or not self.name:
            return f"{'-e ' * self.editable}{self.url}{extras}"
        return f"{self.name}{extras} @ {self.url}"

    @property
    def key(self) -> str:
        """What is remembered when an optional need has been given up."""
        if self.rule:
            return f"rule {self.rule}"
        return without_credentials(self.line) if self.url else self.name


class Line(NamedTuple):
    """A logical line of a requirements file: continuations joined, and without its comment."""

    number: int
    text: str


FileLines = Mapping[str, tuple[Line, ...]]
"""What requirements files said, by path."""


class Inputs(NamedTuple):
    """The user's files, or a profile's, with markers already applied."""

    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    no_deps: tuple[Requirement, ...] = ()
    replaces_stack: bool = False
    index_options: tuple[tuple[str, str], ...] = ()
    preferred_variant: str = ""
    files: FileLines = {}
    warnings: tuple[str, ...] = ()


class Skip(NamedTuple):
    name: str
    rule: str
    reason: str
    evidence: str = ""


class Wanted(NamedTuple):
    requirements: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    no_deps: tuple[Requirement, ...] = ()
    skips: tuple[Skip, ...] = ()
    swaps: dict[str, Requirement] = {}
    env: dict[str, str] = {}
    warnings: tuple[str, ...] = ()

    @property
    def direct(self) -> tuple[Requirement, ...]:
        return self.requirements + self.no_deps

    def fingerprint(self) -> tuple[str, ...]:
        """All that a resolution depends on. While it stays the same, so does the lock."""
        groups = {
            "r": self.requirements,
            "c": self.constraints,
            "o": self.overrides,
            "n": self.no_deps,
        }
        lines = {
            f"{kind} {without_credentials(need.line)} {' '.join(need.hashes)} {need.stamp}"
            for kind, needs in groups.items()
            for need in needs
        }
        return tuple(sorted(lines | {f"x {skip.name}" for skip in self.skips}))

    def without(self, keys: Iterable[str]) -> "Wanted":
        gone = set(keys)

        def kept(needs: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
            return tuple(need for need in needs if not (need.optional and need.key in gone))

        return self._replace(
            requirements=kept(self.requirements),
            constraints=kept(self.constraints),
            overrides=kept(self.overrides),
            no_deps=kept(self.no_deps),
            swaps={name: need for name, need in self.swaps.items() if kept((need,))},
        )

"""The environment that a venv should have, and its difference from the one that it has."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from studio_installer.model.facts import Facts
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.requirements import Addon, Requirement, Requirements
from studio_installer.model.stored import NOT_STORED, StoredAs
from studio_installer.model.tools import LockedTool
from studio_installer.model.torch import TorchBuild


class Exclusion(NamedTuple):
    """Why a package is left out."""

    name: str
    cause: Literal["rule", "unavailable", "failed", "unmet-pin"]
    """With `rule`, a rule skips the package, even as a dependency.

    The other causes drop an optional requirement: no source offers it (`unavailable`), it did not
    build or work (`failed`), or it is a rule's pin that cannot be met (`unmet-pin`).
    """
    reason: str
    rule: str | None = None
    grounds: Annotated[str, StoredAs("evidence")] = ""
    """The facts on which the rule fired."""
    key: str | None = None
    """The requirement's key, if it has a URL. The package may still come from elsewhere."""

    def gives_up(self, requirement: Requirement) -> bool:
        """Whether this exclusion drops the given optional requirement."""
        if not requirement.optional or self.cause == "rule":
            return False
        if requirement.rule or self.rule:
            return requirement.rule == self.rule
        return requirement.key == (self.key or self.name)


def give_up(
    requirement: Requirement, cause: Literal["unavailable", "failed"], reason: str
) -> Exclusion:
    """Returns the exclusion of an optional requirement, with its reason on one short line."""
    reason = " ".join(reason.split())[:400]
    if requirement.rule:
        return Exclusion(requirement.name, "unmet-pin", reason, rule=requirement.rule)
    key = requirement.key if requirement.url else None
    return Exclusion(requirement.name or requirement.key, cause, reason, key=key)


class Held(NamedTuple):
    """A package held at an older version, because its newest release failed verification."""

    name: str
    version: str
    newest: str
    reason: str


class Plan(NamedTuple):
    """A torch build, the requirements after the rules are applied, and their resolved packages.

    A draft is a plan that has no packages yet.
    """

    build: TorchBuild | None = None
    archs: tuple[str, ...] = ()
    """The architectures that the venv is for."""
    facts: Facts = {}
    """The facts that the probe has observed about this build."""
    requirements: Requirements = Requirements()
    exclusions: tuple[Exclusion, ...] = ()
    swaps: dict[str, Requirement] = {}
    """What to install wherever a skipped package would have been needed."""
    env: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    packages: tuple[LockedPackage, ...] = ()
    passed_over: tuple[str, ...] = ()
    """Why the requirements ruled out each build that ranks above this one."""
    held: tuple[Held, ...] = ()
    tools: tuple[LockedTool, ...] = ()
    missing_tools: dict[str, str] = {}
    """The native tools that the stack needs and that could not be had, each with the reason."""

    # These follow from the request, which is saved.
    verify_commands: Annotated[tuple[str, ...], NOT_STORED] = ()
    skipped_checks: Annotated[tuple[str, ...], NOT_STORED] = ()
    addons: Annotated[tuple[Addon, ...], NOT_STORED] = ()
    """All of the studio's add-ons. `requirements` includes those of the enabled ones."""

    # These apply to one run, and are not saved.
    torch_file: Annotated[PackageFile | None, NOT_STORED] = None
    evict: Annotated[frozenset[str], NOT_STORED] = frozenset()
    """Installed packages to remove unless the plan has them, whoever installed them."""
    reinstall: Annotated[frozenset[str], NOT_STORED] = frozenset()
    """Packages that are installed at the planned version, but not from the planned file."""
    own_builds: Annotated[frozenset[str], NOT_STORED] = frozenset()
    """Packages that the user installed in place of a locked one, and that no source offers."""

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package."""
        return {package.name: package.version for package in self.packages}

    @property
    def enabled_addons(self) -> list[str]:
        """The names of the add-ons that are not left out."""
        return [addon.name for addon in self.addons if addon.reason is None]

    @property
    def needed_without_addons(self) -> set[str]:
        """The packages that the studio needs by itself."""
        of_addons = {item for addon in self.addons for item in addon.requirements.direct}
        keys = {"torch", *(item.key for item in self.requirements.direct if item not in of_addons)}
        needed = {p.name for p in self.packages if not keys.isdisjoint((p.name, p.asked_as))}
        while more := {p.name for p in self.packages if needed & set(p.needed_by)} - needed:
            needed |= more
        return needed

    @property
    def skipped(self) -> dict[str, Exclusion]:
        """The packages that rules leave out."""
        return {item.name: item for item in self.exclusions if item.cause == "rule"}

    @property
    def given_up(self) -> tuple[Exclusion, ...]:
        """The optional requirements that could not be met."""
        return tuple(item for item in self.exclusions if item.cause != "rule")

    @property
    def active_requirements(self) -> Requirements:
        """The requirements that have not been given up."""
        return self.requirements.only(lambda requirement: not self.has_given_up(requirement))

    def has_given_up(self, requirement: Requirement) -> bool:
        """Whether this is an optional requirement that could not be met."""
        return requirement.optional and any(item.gives_up(requirement) for item in self.exclusions)

    def excluding(self, exclusions: Iterable[Exclusion]) -> "Plan":
        """Returns the plan with more exclusions. It must then be resolved again."""
        return self._replace(exclusions=tuple(dict.fromkeys((*self.exclusions, *exclusions))))

    def holding(self, held: Iterable[Held]) -> "Plan":
        """Returns the plan with these holds, except any whose version it does not have."""
        versions = self.versions
        return self._replace(held=tuple(h for h in held if versions.get(h.name) == h.version))

    def with_packages_of(self, resolved: "Plan") -> "Plan":
        """Fills this draft with the packages of a resolved plan for the same requirements."""
        answer = self._replace(
            packages=resolved.packages,
            passed_over=resolved.passed_over,
            held=resolved.held,
            tools=resolved.tools,
            missing_tools=resolved.missing_tools,
            torch_file=resolved.torch_file,
            evict=resolved.evict,
        )
        return answer.excluding(resolved.given_up)


class Changes(NamedTuple):
    """What must happen to the packages of a venv."""

    install: tuple[LockedPackage, ...] = ()
    repair: dict[str, set[str]] = {}
    """For each package that stays, the files to put back."""
    remove: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """Every package that changes."""
        return sorted({*(package.name for package in self.install), *self.repair, *self.remove})

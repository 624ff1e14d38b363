"""Chooses the torch build together with the stack. Among the builds it prefers, in this order:

1. all that is required resolves;
2. no package that the user named is driven back to an older release;
3. all that `--with` names is there, and requested extensions are prebuilt;
4. the default stack's optional packages are there, if that costs at most two series of torch;
5. the order of the candidates.

It resolves only where the answer is not known yet. An open resolution, in which torch may be any
of the candidates' versions, tells what none of them can do.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple, Protocol

from studio_installer.model.errors import UnresolvableError
from studio_installer.model.plan import Plan
from studio_installer.model.torch import TorchCandidate
from studio_installer.model.versions import major_minor, version_order

MAX_SERIES_FOR_OPTIONAL = 2

Versions = Mapping[str, str]
"""A release of each of some packages."""


class MissingPackages(NamedTuple):
    """What a build lacks, each in words."""

    requested: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


class Outcome(NamedTuple):
    """What a build resolves to."""

    candidate: TorchCandidate
    named: Versions = {}
    missing: MissingPackages = MissingPackages()
    plan: Plan = Plan()


class OpenOutcome(NamedTuple):
    """What the requirements resolve to when torch is free."""

    torch: str
    named: Versions


class Choice(NamedTuple):
    """The chosen build, and why each that ranks above it lost."""

    outcome: Outcome
    passed_over: tuple[str, ...]


class Trials(Protocol):
    """The resolutions that a choice can ask for."""

    def outcome_for(
        self, candidate: TorchCandidate, floors: Versions
    ) -> Outcome | UnresolvableError:
        """Resolves for one build, with no named package below its floor."""

    def open_outcome(
        self, candidates: Sequence[TorchCandidate], floors: Versions
    ) -> OpenOutcome | None:
        """Resolves for any of these builds. None means that none of them can."""

    def fewest_missing(self, candidate: TorchCandidate) -> MissingPackages:
        """Returns what listings alone show a build to lack."""

    def newest_listed(self) -> Versions | None:
        """Returns each named package's newest release, or None if that depends on the build."""

    def release_after(self, name: str, version: str) -> str | None:
        """Returns the next release that a named package may have, if a source lists one."""

    def blame(self, error: UnresolvableError) -> str:
        """Words which requirements a conflict is about."""


def choose(candidates: Iterable[TorchCandidate], trials: Trials) -> Choice:
    """Returns the best of some candidates, which come best first and are listed only as needed.

    Floors come before a free resolution, which would go back through years of releases.
    """
    search, later = _Search(trials), iter(candidates)
    top = next(later)
    if (newest := trials.newest_listed()) is not None:
        result = search.attempt(top, newest)
        if isinstance(result, Outcome):
            return search.choice(search.improved([result], _until_tier_ends(top, later), newest))
        if result.is_build:
            raise result
    for tier in _tiers(chain([top], later)):
        if outcome := search.best_in(tier):
            return search.choice(outcome)
    result = search.attempt(top, {})
    if isinstance(result, Outcome):
        return search.choice(result)
    raise result


def best_of(outcomes: Sequence[Outcome]) -> Outcome:
    """Applies the last three preferences to outcomes that are in the candidates' order."""
    fewest = min(len(outcome.missing.requested) for outcome in outcomes)
    level = [outcome for outcome in outcomes if len(outcome.missing.requested) == fewest]
    _, newest = major_minor(level[0].candidate.build.version)
    near = (
        outcome
        for outcome in level
        if newest - major_minor(outcome.candidate.build.version)[1] <= MAX_SERIES_FOR_OPTIONAL
    )
    return min(near, key=lambda outcome: len(outcome.missing.optional))


class _Search:
    """The steps of one choice, and the reason against each build that it has looked at."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._results: dict[object, Outcome | UnresolvableError] = {}
        self._reasons: dict[str, str] = {}

    def attempt(self, candidate: TorchCandidate, floors: Versions) -> Outcome | UnresolvableError:
        key = candidate.build, frozenset(floors.items())
        if key not in self._results:
            self._results[key] = self._trials.outcome_for(candidate, floors)
        result = self._results[key]
        if isinstance(result, Outcome):
            reason = _lacking(result.missing)
        elif blamed := {name: floors[name] for name in sorted(result.packages & floors.keys())}:
            reason = _held_back({}, blamed)
        else:
            reason = f"it does not go with {self._trials.blame(result)}"
        self._reasons[candidate.build.version] = reason
        return result

    def best_in(self, tier: list[TorchCandidate]) -> Outcome | None:
        """Returns the best outcome among some builds, or None if none resolves."""
        best = self._unbeaten_open_outcome(tier)
        floors = best.named if best else {}
        # The first build's failure is the reason against those that are ruled out with it.
        self.attempt(tier[0], floors)
        reason = self._reasons[tier[0].build.version]
        self._reasons |= {candidate.build.version: reason for candidate in tier}
        if best is None:
            return None
        if outcome := self.improved([], self._not_too_new(tier, floors, best), floors):
            return outcome
        # Going back to an old release would hide what the machine lacks for the new one.
        for result in self._results.values():
            if isinstance(result, UnresolvableError) and result.is_build:
                raise result
        return self._compromise(self._not_too_new(tier, {}, best))

    def _unbeaten_open_outcome(self, tier: list[TorchCandidate]) -> OpenOutcome | None:
        """Raises each named package as far as it goes: the resolver may have favoured torch."""
        best = self._trials.open_outcome(tier, {})
        for name in sorted(best.named) if best else ():
            while best and (higher := self._trials.release_after(name, best.named[name])):
                raised = self._trials.open_outcome(tier, {**best.named, name: higher})
                if raised is None:
                    break
                best = raised
        return best

    def _not_too_new(
        self, candidates: list[TorchCandidate], floors: Versions, known: OpenOutcome
    ) -> list[TorchCandidate]:
        """Leaves out the builds above the newest torch for which an open resolution succeeds."""
        ceiling = known.torch
        while newer := [each for each in candidates if _is_newer(each, ceiling)]:
            outcome = self._trials.open_outcome(newer, floors)
            if outcome is None:
                break
            ceiling = outcome.torch
        return [each for each in candidates if not _is_newer(each, ceiling)]

    def improved(
        self, outcomes: list[Outcome], rivals: Iterable[TorchCandidate], floors: Versions
    ) -> Outcome | None:
        """Returns the best outcome, after resolving for each rival that might be better."""

        def would_win(candidate: TorchCandidate, missing: MissingPackages) -> bool:
            hope = Outcome(candidate, missing=missing)
            return not outcomes or best_of([*outcomes, hope]) is hope

        remaining = iter(rivals)
        while not outcomes or any(best_of(outcomes).missing):
            candidate = next(remaining, None)
            if candidate is None or not would_win(candidate, MissingPackages()):
                break
            missing = self._trials.fewest_missing(candidate)
            if not would_win(candidate, missing):
                self._reasons[candidate.build.version] = _lacking(missing)
            elif isinstance(outcome := self.attempt(candidate, floors), Outcome):
                outcomes = [*outcomes, outcome]
        return best_of(outcomes) if outcomes else None

    def _compromise(self, candidates: Iterable[TorchCandidate]) -> Outcome | None:
        """Resolves for every build, and chooses among those that no other outdoes."""
        results = (self.attempt(candidate, {}) for candidate in candidates)
        outcomes = [result for result in results if isinstance(result, Outcome)]
        unbeaten = []
        for outcome in outcomes:
            better = (other.named for other in outcomes if _outdoes(other.named, outcome.named))
            if versions := next(better, None):
                self._reasons[outcome.candidate.build.version] = _held_back(outcome.named, versions)
            else:
                unbeaten.append(outcome)
        return best_of(unbeaten) if unbeaten else None

    def choice(self, outcome: Outcome | None) -> Choice:
        assert outcome is not None
        above = takewhile(
            lambda item: item[0] != outcome.candidate.build.version, self._reasons.items()
        )
        lines = []
        for reason, group in groupby(above, key=lambda item: item[1]):
            top, *more = (version for version, _ in group)
            others = f" and {len(more)} more" if more else ""
            lines.append(f"Not torch {top}{others}: {reason}.")
        return Choice(outcome, tuple(lines))


def _until_tier_ends(
    first: TorchCandidate, later: Iterator[TorchCandidate]
) -> Iterator[TorchCandidate]:
    candidate: TorchCandidate | None = first
    while candidate and not candidate.ends_tier:
        if candidate := next(later, None):
            yield candidate


def _tiers(candidates: Iterator[TorchCandidate]) -> Iterator[list[TorchCandidate]]:
    for first in candidates:
        yield [first, *_until_tier_ends(first, candidates)]


def _is_newer(candidate: TorchCandidate, ceiling: str) -> bool:
    return version_order(candidate.build.version) > version_order(ceiling)


def _is_below(versions: Versions, name: str, floor: str) -> bool:
    return name not in versions or version_order(versions[name]) < version_order(floor)


def _reaches(versions: Versions, floors: Versions) -> bool:
    return not any(_is_below(versions, name, floor) for name, floor in floors.items())


def _outdoes(versions: Versions, other: Versions) -> bool:
    return _reaches(versions, other) and not _reaches(other, versions)


def _held_back(versions: Versions, floors: Versions) -> str:
    held = [
        f"{name} below {floor}"
        for name, floor in floors.items()
        if _is_below(versions, name, floor)
    ]
    return f"it would hold {' and '.join(held)}"


def _lacking(missing: MissingPackages) -> str:
    return f"it has no {' and no '.join(missing.requested or missing.optional)}"

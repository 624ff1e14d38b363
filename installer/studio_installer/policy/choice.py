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
from itertools import groupby, takewhile
from typing import NamedTuple, Protocol

from studio_installer.model.errors import UnresolvableError
from studio_installer.model.plan import Plan
from studio_installer.model.torch import TorchCandidate
from studio_installer.model.versions import major_minor, version_order

MAX_SERIES_FOR_OPTIONAL = 2

Versions = Mapping[str, str]
"""A release of each of some packages."""


class Shortfall(NamedTuple):
    """What a build lacks, each in words."""

    requested: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


class Outcome(NamedTuple):
    """What a build resolves to."""

    candidate: TorchCandidate
    named: Versions = {}
    shortfall: Shortfall = Shortfall()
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

    def least_shortfall(self, candidate: TorchCandidate) -> Shortfall:
        """Returns what listings alone show a build to lack."""

    def may_lag(self, outcome: Outcome) -> bool:
        """Whether a source lists something newer, or prebuilt, of a named package."""

    def floors_from(self, outcome: Outcome, best: OpenOutcome) -> Versions:
        """Returns the releases that a build must reach, to drive nothing back."""

    def blame(self, error: UnresolvableError) -> str:
        """Words which requirements a conflict is about."""


def choose(candidates: Iterable[TorchCandidate], trials: Trials) -> Choice:
    """Returns the best of some candidates, which come best first and are listed only as needed."""
    search = _Search(trials)
    first, later = search.first_that_resolves(iter(candidates))
    rivals: Iterable[TorchCandidate] = _until_tier_ends(first.candidate, later)
    floors, best = first.named, None
    if trials.may_lag(first) and (rivals := list(rivals)):
        best = trials.open_outcome([first.candidate, *rivals], {})
        floors = trials.floors_from(first, best) if best else floors
    if _reaches(first.named, floors):
        return search.choice(search.improved([first], rivals, floors))
    everyone = [first.candidate, *rivals]
    search.note(everyone, _held_back(first.named, floors))
    hopeful = search.not_too_new(everyone, floors, best)
    return search.choice(search.improved([], hopeful, floors) or search.compromise(first, rivals))


def best_of(outcomes: Sequence[Outcome]) -> Outcome:
    """Applies the last three preferences to outcomes that are in the candidates' order."""
    fewest = min(len(outcome.shortfall.requested) for outcome in outcomes)
    level = [outcome for outcome in outcomes if len(outcome.shortfall.requested) == fewest]
    _, newest = major_minor(level[0].candidate.build.version)
    near = (
        outcome
        for outcome in level
        if newest - major_minor(outcome.candidate.build.version)[1] <= MAX_SERIES_FOR_OPTIONAL
    )
    return min(near, key=lambda outcome: len(outcome.shortfall.optional))


class _Search:
    """The steps of one choice, and the reason against each build that it has looked at."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._reasons: dict[str, str] = {}

    def note(self, candidates: Iterable[TorchCandidate], reason: str) -> None:
        self._reasons |= {candidate.build.version: reason for candidate in candidates}

    def first_that_resolves(
        self, candidates: Iterator[TorchCandidate]
    ) -> tuple[Outcome, Iterator[TorchCandidate]]:
        """Returns its outcome and the later candidates, or raises the first conflict."""
        top = next(candidates)
        result = self._resolve(top, {})
        if isinstance(result, Outcome):
            return result, candidates
        if not result.is_build:
            for tier in _tiers(candidates):
                self.note(tier, self._reasons[top.build.version])
                hopeful = iter(self.not_too_new(tier, {}, None))
                for candidate in hopeful:
                    if isinstance(outcome := self._resolve(candidate, {}), Outcome):
                        return outcome, hopeful
        raise result

    def not_too_new(
        self, candidates: list[TorchCandidate], floors: Versions, known: OpenOutcome | None
    ) -> list[TorchCandidate]:
        """Leaves out the builds above the newest torch for which an open resolution succeeds."""
        if len(candidates) < 2:
            return candidates
        ceiling = known.torch if known and _reaches(known.named, floors) else None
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

        def would_win(candidate: TorchCandidate, shortfall: Shortfall) -> bool:
            hope = Outcome(candidate, shortfall=shortfall)
            return not outcomes or best_of([*outcomes, hope]) is hope

        remaining = iter(rivals)
        while not outcomes or any(best_of(outcomes).shortfall):
            candidate = next(remaining, None)
            if candidate is None or not would_win(candidate, Shortfall()):
                break
            shortfall = self._trials.least_shortfall(candidate)
            if not would_win(candidate, shortfall):
                self.note([candidate], _lacking(shortfall))
            elif isinstance(outcome := self._resolve(candidate, floors), Outcome):
                outcomes = [*outcomes, outcome] if _reaches(outcome.named, floors) else outcomes
        return best_of(outcomes) if outcomes else None

    def compromise(self, first: Outcome, rivals: Iterable[TorchCandidate]) -> Outcome:
        """Resolves for every build, and chooses among those that no other outdoes."""
        results = (self._resolve(candidate, {}) for candidate in rivals)
        outcomes = [first, *(result for result in results if isinstance(result, Outcome))]
        unbeaten = []
        for outcome in outcomes:
            better = (other.named for other in outcomes if _outdoes(other.named, outcome.named))
            if versions := next(better, None):
                self.note([outcome.candidate], _held_back(outcome.named, versions))
            else:
                unbeaten.append(outcome)
        return best_of(unbeaten)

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

    def _resolve(self, candidate: TorchCandidate, floors: Versions) -> Outcome | UnresolvableError:
        result = self._trials.outcome_for(candidate, floors)
        if isinstance(result, Outcome):
            self.note([candidate], _lacking(result.shortfall))
        elif not floors or candidate.build.version not in self._reasons:
            self.note([candidate], f"it does not go with {self._trials.blame(result)}")
        return result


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


def _is_newer(candidate: TorchCandidate, ceiling: str | None) -> bool:
    return ceiling is None or version_order(candidate.build.version) > version_order(ceiling)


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


def _lacking(shortfall: Shortfall) -> str:
    return f"it has no {' and no '.join(shortfall.requested or shortfall.optional)}"

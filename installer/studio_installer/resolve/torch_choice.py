"""Chooses the torch build together with the stack.

It prefers, in this order, a build with which:

1. all required packages resolve;
2. no package that the user listed is held back at an older release;
3. all packages of the `--with` groups are available, and requested extensions are prebuilt;
4. the default stack's optional packages are available, if torch is at most two series older for it.

Ties go to the earlier candidate.

It resolves only where the answer is not known yet. An "open" resolution lets torch be any of the
candidates' versions, so one failure rules out all of them. "Floors" are minimum versions. A "tier"
is a group of candidates, and a later tier is tried only if nothing in the earlier ones resolves.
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
"""A version for each package name."""


class MissingPackages(NamedTuple):
    """The packages that a build lacks, each as a phrase for messages."""

    requested: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


class Outcome(NamedTuple):
    """The result of resolving for one build. `named` has the versions of the user's packages."""

    candidate: TorchCandidate
    named: Versions = {}
    missing: MissingPackages = MissingPackages()
    plan: Plan = Plan()


class OpenOutcome(NamedTuple):
    """The result of a resolution in which torch may be any of several builds."""

    torch: str
    named: Versions


class Choice(NamedTuple):
    """The chosen build, and the reasons why higher-ranked builds were rejected."""

    outcome: Outcome
    passed_over: tuple[str, ...]


class Trials(Protocol):
    """The resolutions and lookups that `choose` needs."""

    def outcome_for(
        self, candidate: TorchCandidate, floors: Versions
    ) -> Outcome | UnresolvableError:
        """Resolves for one build, with no named package below its floor."""

    def open_outcome(
        self, candidates: Sequence[TorchCandidate], floors: Versions
    ) -> OpenOutcome | None:
        """Resolves with torch as any of these builds. Returns None if none of them works."""

    def fewest_missing(self, candidate: TorchCandidate) -> MissingPackages:
        """Returns what a build is certain to lack, from index listings alone."""

    def newest_listed(self) -> Versions | None:
        """Returns each named package's newest release, or None if that depends on the build."""

    def release_after(self, name: str, version: str) -> str | None:
        """Returns the next allowed release of a named package, if a source lists one."""

    def blame(self, error: UnresolvableError) -> str:
        """Describes the requirements that are involved in a conflict."""


def choose(candidates: Iterable[TorchCandidate], trials: Trials) -> Choice:
    """Returns the best of the candidates, which come best first and are consumed lazily.

    The newest releases are tried as floors first, because a resolution without floors could
    backtrack through years of releases.
    """
    search = _Search(trials)
    later = iter(candidates)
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
    """Returns the best outcome by preferences 3 and 4. `outcomes` are in the candidates' order."""
    fewest = min(len(outcome.missing.requested) for outcome in outcomes)
    tied = [outcome for outcome in outcomes if len(outcome.missing.requested) == fewest]
    first_major, first_minor = major_minor(tied[0].candidate.build.version)
    oldest = (first_major, first_minor - MAX_SERIES_FOR_OPTIONAL)
    near = (each for each in tied if major_minor(each.candidate.build.version) >= oldest)
    return min(near, key=lambda outcome: len(outcome.missing.optional))


class _Search:
    """Runs the steps of one choice, and records why each build that it tried was rejected."""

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
            reason = _describe_missing(result.missing)
        elif blamed := {name: floors[name] for name in sorted(result.packages & floors.keys())}:
            reason = _describe_held_back({}, blamed)
        else:
            reason = f"it does not go with {self._trials.blame(result)}"
        self._reasons[candidate.build.version] = reason
        return result

    def best_in(self, tier: list[TorchCandidate]) -> Outcome | None:
        """Returns the best outcome among some builds, or None if none resolves."""
        best = self._unbeaten_open_outcome(tier)
        floors = best.named if best else {}
        # The first build's failure is also reported for the builds that are ruled out untried.
        self.attempt(tier[0], floors)
        reason = self._reasons[tier[0].build.version]
        self._reasons |= {candidate.build.version: reason for candidate in tier}
        if best is None:
            return None
        if outcome := self.improved([], self._not_too_new(tier, floors, best), floors):
            return outcome
        # Falling back to an old release would hide what the machine lacks to build the new one.
        for result in self._results.values():
            if isinstance(result, UnresolvableError) and result.is_build:
                raise result
        return self._compromise(self._not_too_new(tier, {}, best))

    def _unbeaten_open_outcome(self, tier: list[TorchCandidate]) -> OpenOutcome | None:
        """Returns an open outcome in which no named package can be newer without another older.

        Each package is upgraded in turn, as the resolver may have favoured a newer torch instead.
        """
        best = self._trials.open_outcome(tier, {})
        if best is None:
            return None
        for name in sorted(best.named):
            while higher := self._trials.release_after(name, best.named[name]):
                raised = self._trials.open_outcome(tier, {**best.named, name: higher})
                if raised is None:
                    break
                best = raised
        return best

    def _not_too_new(
        self, candidates: list[TorchCandidate], floors: Versions, known: OpenOutcome
    ) -> list[TorchCandidate]:
        """Returns the candidates up to the newest torch for which an open resolution succeeds."""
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
            best_case = Outcome(candidate, missing=missing)
            return not outcomes or best_of([*outcomes, best_case]) is best_case

        remaining = iter(rivals)
        while not outcomes or any(best_of(outcomes).missing):
            candidate = next(remaining, None)
            if candidate is None or not would_win(candidate, MissingPackages()):
                break
            missing = self._trials.fewest_missing(candidate)
            if not would_win(candidate, missing):
                self._reasons[candidate.build.version] = _describe_missing(missing)
            elif isinstance(outcome := self.attempt(candidate, floors), Outcome):
                outcomes = [*outcomes, outcome]
        return best_of(outcomes) if outcomes else None

    def _compromise(self, candidates: Iterable[TorchCandidate]) -> Outcome | None:
        """Resolves for every build, and chooses among the outcomes that no other one dominates."""
        results = (self.attempt(candidate, {}) for candidate in candidates)
        outcomes = [result for result in results if isinstance(result, Outcome)]
        unbeaten = []
        for outcome in outcomes:
            better = (other.named for other in outcomes if _dominates(other.named, outcome.named))
            if versions := next(better, None):
                self._reasons[outcome.candidate.build.version] = _describe_held_back(
                    outcome.named, versions
                )
            else:
                unbeaten.append(outcome)
        return best_of(unbeaten) if unbeaten else None

    def choice(self, outcome: Outcome | None) -> Choice:
        assert outcome is not None
        chosen = outcome.candidate.build.version
        above = takewhile(lambda item: item[0] != chosen, self._reasons.items())
        lines = []
        for reason, group in groupby(above, key=lambda item: item[1]):
            top, *more = (version for version, _ in group)
            others = f" and {len(more)} more" if more else ""
            lines.append(f"Not torch {top}{others}: {reason}.")
        return Choice(outcome, tuple(lines))


def _until_tier_ends(
    first: TorchCandidate, later: Iterator[TorchCandidate]
) -> Iterator[TorchCandidate]:
    """Yields the candidates that follow `first` in its tier."""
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


def _dominates(versions: Versions, other: Versions) -> bool:
    """Whether no package is older in `versions` than in `other`, and at least one is newer."""
    return _reaches(versions, other) and not _reaches(other, versions)


def _describe_held_back(versions: Versions, floors: Versions) -> str:
    held = [
        f"{name} below {floor}"
        for name, floor in floors.items()
        if _is_below(versions, name, floor)
    ]
    return f"it would hold {' and '.join(held)}"


def _describe_missing(missing: MissingPackages) -> str:
    return f"it has no {' and no '.join(missing.requested or missing.optional)}"

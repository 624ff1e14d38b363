"""The search for releases with which failed checks pass. In this order, it tries

1. the release that still has a module which later ones have dropped;
2. one or two guesses from the traceback;
3. the whole stack as it was when the failing package was published, and then newer releases again;
4. where no date helps, ever earlier releases of one suspect at a time.

A library that cannot be opened makes a suspect of its owner alone. A name that lacks an optional
package is tried only with the dependency that once brought that package along.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from studio_installer.model.earlier_releases import final_wheels
from studio_installer.model.evidence import Step
from studio_installer.model.goal import Goal
from studio_installer.model.names import normalize
from studio_installer.model.packages import PackageFile
from studio_installer.model.plan import Held, Plan
from studio_installer.model.versions import satisfies, version_order
from studio_installer.reconcile.coming_forward import come_forward
from studio_installer.reconcile.going_back import (
    Publication,
    plan_as_of,
    publication_behind,
    release_as_of,
)
from studio_installer.reconcile.holding import (
    dependencies_in,
    earlier_wheels,
    fixed_packages,
    has_helped,
    ladders_of,
    with_holds,
)
from studio_installer.reconcile.trials import Trial, Trials
from studio_installer.tables.causes import cause_of

MAX_TRIALS = 8
"""Coming forward has a budget of its own."""
MAX_TRIALS_FOR_A_WARNING = 3
_MAX_GUESSES = 2
_MAX_SUSPECTS = 6
_MAX_DEPENDENCIES = 24

Guess = tuple[str, str]
"""A package, and the release to hold it at."""


class Setup(NamedTuple):
    """What a search starts from."""

    goal: Goal
    steps: Sequence[Step]
    """The checks to run in each trial. The first is the one that must be mended."""
    user_installed: Set[str] = frozenset()
    last_proven: Mapping[str, str] = {}
    """The releases with which this venv last passed."""
    tried: tuple[str, ...] = ()
    """What earlier searches of this run have tried."""
    max_trials: int = MAX_TRIALS
    lacking_extras: Set[Step] = frozenset()
    """The steps that failed for want of a package which their own declares as optional."""


class Outcome(NamedTuple):
    """What a search found."""

    plan: Plan | None
    """None unless the first check passes with it."""
    tried: tuple[str, ...]


def search(start: Trial, setup: Setup, trials: Trials) -> Outcome:
    """Mends one failure after another, until the checks pass or nothing helps."""
    searcher, best = _Searcher(setup, trials), start
    while best.failure is not None and (better := searcher.mend(best)):
        best = better
    return Outcome(best.plan if setup.steps[0] in best.passed else None, tuple(searcher.tried))


class _Searcher:
    """Tries remedies, each of them once."""

    def __init__(self, setup: Setup, trials: Trials) -> None:
        self._setup, self._trials, self._tables = setup, trials, setup.goal.tables
        self.tried = list(setup.tried)

    def mend(self, failing: Trial) -> Trial | None:
        """Returns a trial that has got past this one's failure, or None."""
        assert failing.failure is not None
        if supplied := self._with_dropped_module(failing):
            return supplied
        if cause := cause_of(failing.failure, self._setup.goal.host, self._tables):
            owner = failing.blamed[:1] if cause.of_the_binary else ()
            return self._first_to_help(failing, self._earlier_releases(failing, owner))
        publication = publication_behind(failing, self._trials)
        if failing.failure.step in self._setup.lacking_extras:
            return self._first_to_help(failing, self._former_providers(failing, publication))
        if publication is None:
            return self._first_to_help(failing, self._undated_guesses(failing))

        partial = None
        for guess in self._dated_guesses(failing, publication):
            trial = self._holding(guess, failing)
            if trial and trial.failure is None:
                return trial
            if trial and failing.failure.step in trial.passed:
                partial = partial or trial
        if better := self._back_together(failing, publication) or partial:
            return better
        # The date of a newest release need not be a day on which the stack worked.
        suspects = failing.blamed if publication.is_newest else ()
        return self._first_to_help(failing, self._earlier_releases(failing, suspects))

    # Remedies

    def _with_dropped_module(self, failing: Trial) -> Trial | None:
        assert failing.failure is not None
        row = self._tables.module_named(failing.failure.missing_package or "")
        if row is None or not row.version or row.package in self._fixed(failing):
            return None
        wheels = final_wheels(self._trials.releases([row.package])[row.package])
        version = next((f.version for f in wheels if satisfies(f.version, row.version)), None)
        if version is None:
            return None
        plan = failing.plan
        if row.package not in plan.versions:
            # `for_dropped_modules` asks for each such package that a plan holds.
            reason = f"{failing.failure.step.title} needs {row.name}, which later releases lack."
            held = Held(row.package, version, wheels[0].version, reason)
            failing = failing._replace(plan=plan._replace(held=(*plan.held, held)))
        return self._first_to_help(failing, [(row.package, version)])

    def _back_together(self, failing: Trial, publication: Publication) -> Trial | None:
        assert failing.failure is not None
        name, version, day, _ = publication
        idea = f"all packages as of {day}, when {name} {version} was published"
        working, plans = None, [failing.plan.versions]
        # After a file was refused, the next resolution passes over it.
        while working is None and self._may_try(idea):
            plan = plan_as_of(day, failing.plan, self._fixed(failing), self._trials, self._tables)
            if plan is None or plan.versions in plans:
                return None
            plans.append(plan.versions)
            self._trials.say(f"{failing.failure.step.title} failed. Trying {idea}.")
            working = self._trials.run(plan, self._setup.steps, to_the_end=True)
        if working is None:
            return None
        self.tried.append(idea)
        if not {*failing.passed, failing.failure.step} <= set(working.passed):
            return None
        # A check that this does not mend is left to a later search.
        return come_forward(failing, working._replace(failure=None), self._trials)

    def _first_to_help(self, failing: Trial, guesses: Iterable[Guess]) -> Trial | None:
        for guess in guesses:
            trial = self._holding(guess, failing)
            if trial and has_helped(guess[0], failing, trial):
                return trial
        return None

    def _holding(self, guess: Guess, failing: Trial) -> Trial | None:
        """Tries the stack with one more hold. Returns None if that cannot be tried."""
        name, version = guess
        if not self._may_try(f"{name} {version}"):
            return None
        plan = self._trials.plan_within(failing.plan, {name: f"=={version}"})
        if not isinstance(plan, Plan) or name not in plan.versions:
            return None
        plan = with_holds(plan, {name: failing}, failing.plan)
        reason = next(held.reason for held in plan.held if held.name == name)
        self._trials.say(f"Trying {name} {version}. {reason}")
        trial = self._trials.run(plan, self._setup.steps)
        self.tried.append(f"{name} {version}" if trial else f"{name} {version} (not to be had)")
        return trial

    def _may_try(self, idea: str) -> bool:
        is_new = not {idea, f"{idea} (not to be had)"} & set(self.tried)
        return is_new and len(self.tried) < self._setup.max_trials

    # Guesses

    def _dated_guesses(self, failing: Trial, publication: Publication) -> list[Guess]:
        """Returns the few holds that are likely to be enough by themselves."""
        earlier = self._earlier_wheels(failing, failing.blamed)
        # The tables' set says nothing of a package that is older than it.
        in_tables = self._tables.proven.get(publication.name, publication.version)
        is_recent = version_order(publication.version) >= version_order(in_tables)
        guesses = self._proven(earlier, with_tables=is_recent and publication.is_newest)
        for name, wheels in list(earlier.items())[:1]:
            release = release_as_of(publication.day, wheels)
            if release and name != publication.name:
                guesses.append((name, release))
        return list(dict.fromkeys(guesses))[:_MAX_GUESSES]

    def _former_providers(self, failing: Trial, publication: Publication | None) -> list[Guess]:
        """Returns the dependencies that brought a missing package on the day of a publication."""
        assert failing.failure is not None
        missing, now = normalize(failing.failure.missing_package or ""), failing.plan
        if publication is None or publication.is_newest or missing in now.versions:
            return []
        then = plan_as_of(publication.day, now, self._fixed(failing), self._trials, self._tables)
        if then is None or missing not in then.versions:
            return []
        providers = next(each.needed_by for each in then.packages if each.name == missing)
        return [(name, then.versions[name]) for name in providers if name in now.versions]

    def _undated_guesses(self, failing: Trial) -> Iterator[Guess]:
        assert failing.failure is not None
        suspects = [*failing.blamed, *dependencies_in(failing.plan, failing.blamed[:1])]
        earlier = self._earlier_wheels(failing, suspects[:_MAX_DEPENDENCIES])
        # Packages often rely on one that a dependency brought along, and no longer does.
        if missing := normalize(failing.failure.missing_package or ""):
            for name, version in [*self._proven(earlier), *ladders_of(earlier)]:
                if any(item.name == missing for item in self._trials.dependencies(name, version)):
                    yield name, version
        yield from self._earlier_releases(failing, list(earlier)[:_MAX_SUSPECTS])

    def _earlier_releases(self, failing: Trial, suspects: Iterable[str]) -> list[Guess]:
        earlier = self._earlier_wheels(failing, suspects)
        return [*self._proven(earlier), *ladders_of(earlier)]

    def _proven(
        self, earlier: Mapping[str, Sequence[PackageFile]], *, with_tables: bool = True
    ) -> list[Guess]:
        """Returns the releases among these that this venv, or else the tables, last proved."""
        proven = {**(self._tables.proven if with_tables else {}), **self._setup.last_proven}
        return [
            (name, file.version)
            for name, wheels in earlier.items()
            for file in wheels
            if file.version == proven.get(name)
        ]

    def _earlier_wheels(self, failing: Trial, names: Iterable[str]) -> dict[str, list[PackageFile]]:
        """Returns the earlier releases of those suspects that may be held, and that have some."""
        plan = failing.plan
        movable = plan.versions.keys() - self._fixed(failing) - {held.name for held in plan.held}
        files = self._trials.releases(name for name in dict.fromkeys(names) if name in movable)
        earlier = {name: earlier_wheels(name, files[name], plan) for name in files}
        return {name: wheels for name, wheels in earlier.items() if wheels}

    def _fixed(self, failing: Trial) -> frozenset[str]:
        assert failing.failure is not None
        user_installed = self._setup.user_installed
        return fixed_packages(failing.failure, failing.plan, user_installed, self._tables)

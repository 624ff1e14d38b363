"""Searches for releases with which the failed checks pass. It tries, in this order:

1. the release that still has a module which later ones have dropped;
2. one or two guesses from the traceback;
3. the whole stack as it was when the failing package was published, and then newer releases again;
4. if no date helps, older and older releases of one suspect at a time.

If a shared library cannot be loaded, the only suspect is the package that owns it. If a name fails
to load because an optional package is missing, the only thing tried is an older release of a
dependency that still required that package.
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
from studio_installer.reconcile.coming_forward import minimize_holds
from studio_installer.reconcile.going_back import (
    Publication,
    plan_as_of,
    publication_behind,
    release_as_of,
)
from studio_installer.reconcile.holding import (
    dependencies_in,
    earlier_wheels,
    has_helped,
    ladders_of,
    unholdable_packages,
    with_holds,
)
from studio_installer.reconcile.trials import Trial, Trials
from studio_installer.tables.causes import cause_of

MAX_TRIALS = 8
"""This does not include the trials of `minimize_holds`, which has a separate limit."""
MAX_TRIALS_FOR_A_WARNING = 3
_MAX_GUESSES = 2
_MAX_SUSPECTS = 6
_MAX_DEPENDENCIES = 24
_UNAVAILABLE = "(could not be fetched)"

Guess = tuple[str, str]
"""A package, and the release to hold it at."""


class Setup(NamedTuple):
    """What a search starts from."""

    goal: Goal
    steps: Sequence[Step]
    """The checks to run in each trial. The search succeeds only if the first one passes."""
    user_installed: Set[str] = frozenset()
    last_proven: Mapping[str, str] = {}
    """The releases with which this venv last passed."""
    tried: tuple[str, ...] = ()
    """What earlier searches of this run have tried."""
    max_trials: int = MAX_TRIALS
    lacking_extras: Set[Step] = frozenset()
    """The steps that failed because an optional dependency of their package is missing."""


class Outcome(NamedTuple):
    """What a search found."""

    plan: Plan | None
    """The plan with which the first check passes, or None if none was found."""
    tried: tuple[str, ...]


def search(start: Trial, setup: Setup, trials: Trials) -> Outcome:
    """Fixes one failure after another, until the checks pass or nothing helps."""
    searcher = _Searcher(setup, trials)
    best = start
    while best.failure is not None and (better := searcher.fix(best)):
        best = better
    return Outcome(best.plan if setup.steps[0] in best.passed else None, tuple(searcher.tried))


class _Searcher:
    """Tries remedies, each of them once."""

    def __init__(self, setup: Setup, trials: Trials) -> None:
        self._setup, self._trials, self._tables = setup, trials, setup.goal.tables
        self.tried = list(setup.tried)

    def fix(self, failing: Trial) -> Trial | None:
        """Returns a trial that gets past the failure of `failing`, or None if nothing helps."""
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
            trial = self._try_hold(guess, failing)
            if trial and trial.failure is None:
                return trial
            if trial and failing.failure.step in trial.passed:
                partial = partial or trial
        if better := self._back_together(failing, publication) or partial:
            return better
        # If the release is the package's newest, the stack may not have worked on its date either.
        suspects = failing.blamed if publication.is_newest else ()
        return self._first_to_help(failing, self._earlier_releases(failing, suspects))

    # Remedies

    def _with_dropped_module(self, failing: Trial) -> Trial | None:
        """Tries the newest release that has a missing module, such as `pkg_resources`."""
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
            # Recording a hold makes `for_dropped_modules` add a requirement for the package.
            reason = f"{failing.failure.step.title} needs {row.name}, which later releases lack."
            held = Held(row.package, version, wheels[0].version, reason)
            failing = failing._replace(plan=plan._replace(held=(*plan.held, held)))
        return self._first_to_help(failing, [(row.package, version)])

    def _back_together(self, failing: Trial, publication: Publication) -> Trial | None:
        """Tries the whole stack as of a publication's date, then removes the needless holds."""
        assert failing.failure is not None
        name, version, day, _ = publication
        idea = f"all packages as of {day}, when {name} {version} was published"
        working, plans = None, [failing.plan.versions]
        # If a file could not be fetched, resolve again: the next resolution skips it.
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
        # A check that still fails is left to a later search.
        return minimize_holds(failing, working._replace(failure=None), self._trials)

    def _first_to_help(self, failing: Trial, guesses: Iterable[Guess]) -> Trial | None:
        for guess in guesses:
            trial = self._try_hold(guess, failing)
            if trial and has_helped(guess[0], failing, trial):
                return trial
        return None

    def _try_hold(self, guess: Guess, failing: Trial) -> Trial | None:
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
        self.tried.append(f"{name} {version}" if trial else f"{name} {version} {_UNAVAILABLE}")
        return trial

    def _may_try(self, idea: str) -> bool:
        is_new = not {idea, f"{idea} {_UNAVAILABLE}"} & set(self.tried)
        return is_new and len(self.tried) < self._setup.max_trials

    # Guesses

    def _dated_guesses(self, failing: Trial, publication: Publication) -> list[Guess]:
        """Returns the few single holds that are most likely to fix the failure."""
        earlier = self._earlier_wheels(failing, failing.blamed)
        # The proven versions in the tables are no guide for a release that is older than they are.
        in_tables = self._tables.proven.get(publication.name, publication.version)
        is_recent = version_order(publication.version) >= version_order(in_tables)
        guesses = self._proven(earlier, with_tables=is_recent and publication.is_newest)
        if earlier:
            name, wheels = next(iter(earlier.items()))
            release = release_as_of(publication.day, wheels)
            if release and name != publication.name:
                guesses.append((name, release))
        return list(dict.fromkeys(guesses))[:_MAX_GUESSES]

    def _former_providers(self, failing: Trial, publication: Publication | None) -> list[Guess]:
        """Returns the releases that depended on the missing package on a publication's date."""
        assert failing.failure is not None
        missing = normalize(failing.failure.missing_package or "")
        now = failing.plan
        if publication is None or publication.is_newest or missing in now.versions:
            return []
        then = plan_as_of(publication.day, now, self._fixed(failing), self._trials, self._tables)
        if then is None or missing not in then.versions:
            return []
        providers = next(each.needed_by for each in then.packages if each.name == missing)
        return [(name, then.versions[name]) for name in providers if name in now.versions]

    def _undated_guesses(self, failing: Trial) -> Iterator[Guess]:
        """Yields the holds to try when there is no date to go back to."""
        assert failing.failure is not None
        suspects = [*failing.blamed, *dependencies_in(failing.plan, failing.blamed[:1])]
        earlier = self._earlier_wheels(failing, suspects[:_MAX_DEPENDENCIES])
        # Packages often import something undeclared, which only older releases of one of their
        # dependencies required.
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
        """Picks the releases that last passed in this venv, or else are proven in the tables."""
        proven = {**(self._tables.proven if with_tables else {}), **self._setup.last_proven}
        return [
            (name, file.version)
            for name, wheels in earlier.items()
            for file in wheels
            if file.version == proven.get(name)
        ]

    def _earlier_wheels(self, failing: Trial, names: Iterable[str]) -> dict[str, list[PackageFile]]:
        """Returns the older wheels of each package in `names` that has any and may be held."""
        plan = failing.plan
        movable = plan.versions.keys() - self._fixed(failing) - {held.name for held in plan.held}
        files = self._trials.releases(name for name in dict.fromkeys(names) if name in movable)
        earlier = {name: earlier_wheels(name, files[name], plan) for name in files}
        return {name: wheels for name, wheels in earlier.items() if wheels}

    def _fixed(self, failing: Trial) -> frozenset[str]:
        assert failing.failure is not None
        user_installed = self._setup.user_installed
        return unholdable_packages(failing.failure, failing.plan, user_installed, self._tables)

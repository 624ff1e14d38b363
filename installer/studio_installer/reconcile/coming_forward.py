"""Removes as many holds as possible, once the stack of an earlier date is known to work."""

from collections.abc import Set

from studio_installer.model.plan import Plan
from studio_installer.model.versions import at_least, version_order
from studio_installer.reconcile.holding import dependencies_in, with_holds
from studio_installer.reconcile.trials import Trial, Trials

MAX_FORWARD_TRIALS = 7


def minimize_holds(failing: Trial, working: Trial, trials: Trials) -> Trial:
    """Returns the passing trial with the fewest holds found, with those holds listed in its plan.

    `failing` has the newest releases, and `working` has the releases of the earlier date.
    """
    forward = _Forward(failing, working, trials)
    forward.follow_tracebacks()
    forward.release_unimported()
    forward.release_in_halves()
    reasons = {name: forward.reason_for(name) for name in forward.held}
    plan = with_holds(forward.best.plan, reasons, failing.plan)
    return forward.best._replace(plan=plan)


class _Forward:
    """Tracks the smallest set of holds that is known to work, and runs trials to shrink it."""

    def __init__(self, failing: Trial, working: Trial, trials: Trials) -> None:
        self._failing, self._working, self._trials = failing, working, trials
        newest = failing.plan.versions
        self._earlier = {
            name: version
            for name, version in working.plan.versions.items()
            if name in newest and version_order(version) < version_order(newest[name])
        }
        self._outcomes = {_key(failing.plan): failing, _key(working.plan): working}
        self._trials_left = MAX_FORWARD_TRIALS
        self._suspects = self._suspects_in(failing)
        self.held = set(self._earlier)
        self.best = working

    def follow_tracebacks(self) -> None:
        """Tries holding only the packages that tracebacks blame, adding more after each failure."""
        tried: set[str] = set()
        while (suspects := self.held.intersection(self._suspects)) != tried:
            tried = suspects
            if self._works_with(suspects):
                return

    def release_unimported(self) -> None:
        """Tries without the holds on packages that the checks never imported."""
        self._works_with(self.held & {*self._working.imported, *self._suspects})

    def release_in_halves(self) -> None:
        """Tries removing half of the holds at a time, the least suspicious first."""
        groups = self._split(self.held)
        while groups:
            group = groups.pop(0)
            if not self._works_with(self.held - group) and len(group) > 1:
                groups += self._split(group)

    def reason_for(self, name: str) -> Trial:
        """Returns the failed trial that best explains a hold: the last to blame the package."""
        held_at = self.best.plan.versions.get(name)
        failed = [
            trial
            for trial in reversed(self._outcomes.values())
            if trial.failure and trial.plan.versions.get(name) != held_at
        ]
        return next((trial for trial in failed if name in self._suspects_in(trial)), self._failing)

    def _split(self, names: Set[str]) -> list[set[str]]:
        """Splits packages into unlikely and likely culprits or, if all are alike, into halves."""
        suspects = set(self._suspects)
        near = suspects.union(dependencies_in(self._working.plan, suspects))
        for likely in (near, suspects):
            if names & likely and names - likely:
                return [set(names - likely), set(names & likely)]
        ordered = sorted(names)
        halves = ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]
        return [set(half) for half in halves if half]

    def _works_with(self, held: Set[str]) -> bool:
        """Tries the stack with only these holds, and keeps them if the checks pass."""
        if held == self.held:
            return True
        if not held or not self._trials_left:
            return False
        limits = {
            name: f"=={version}" if name in held else at_least(version)
            for name, version in self._earlier.items()
        }
        plan = self._trials.plan_within(self._failing.plan, limits)
        if not isinstance(plan, Plan):
            return False
        trial = self._outcomes.get(_key(plan))
        if trial is None:
            self._trials_left -= 1
            self._trials.say(
                f"Trying newer releases again, for every package except {_listed(held)}."
            )
            trial = self._trials.run(plan, self._working.passed)
        if trial is None:
            return False
        self._outcomes[_key(plan)] = trial
        self._suspects += self._suspects_in(trial)
        if trial.failure is None:
            self.held, self.best = set(held), trial
        return trial.failure is None

    def _suspects_in(self, trial: Trial) -> list[str]:
        """Returns the packages that a trial's failure points at.

        If a package is missing, those that depended on it in the working stack are suspects too.
        """
        suspects = [*trial.blamed, *trial.nearby]
        if trial.failure and trial.failure.missing_package:
            lacking = self._working.imported - trial.plan.versions.keys()
            for package in self._working.plan.packages:
                if package.name in lacking:
                    suspects += package.needed_by
        return suspects


def _key(plan: Plan) -> frozenset[tuple[str, str]]:
    return frozenset(plan.versions.items())


def _listed(names: Set[str]) -> str:
    return ", ".join(sorted(names)) if len(names) <= 6 else f"{len(names)} packages"

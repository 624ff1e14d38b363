"""What to do after a verification: commit, try one remedy, or give up.

Each remedy can be used only so often, so the loop that asks here comes to an end.
"""

from collections.abc import Mapping, Sequence, Set

from studio_installer.model.attempt import (
    Applied,
    Attempt,
    Done,
    Fail,
    HashFiles,
    NextStep,
    Replan,
    Search,
    SetHooksAside,
    StepBack,
)
from studio_installer.model.errors import (
    InputError,
    InstallError,
    OwnBuildError,
    UnresolvableError,
    VerificationError,
)
from studio_installer.model.evidence import Evidence, StepFailure
from studio_installer.model.goal import Goal
from studio_installer.model.installed import owner_of
from studio_installer.model.plan import Exclusion, Plan, give_up
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.own_builds.rules import blamed_among
from studio_installer.tables.causes import machine_fault
from studio_installer.verify.blame import blame
from studio_installer.verify.failure_report import failure_of

# Each is gigabytes; after this many, the fault is not in the build.
MAX_BUILDS = 3
MAX_REPLANS = 12


def next_step(
    plan: Plan,
    evidence: Evidence,
    applied: Applied,
    attempt: Attempt,
    goal: Goal,
    own_builds: Set[str] = frozenset(),
) -> NextStep:
    """Returns the first of these that applies, with what this round has taught.

    `own_builds` are the user's, which this run keeps in the place of releases if they work.
    """
    failures = _latest_of_each_step(evidence.failures, attempt.failures)
    attempt = attempt._replace(plan=plan, evidence=evidence, failures=failures)

    # Rules were applied to predictions. What was observed may call for other packages.
    if evidence.facts != plan.facts:
        if attempt.replans >= MAX_REPLANS:
            return Fail(_unsettled_rules())
        return Replan(attempt._replace(replans=attempt.replans + 1))
    may_step_back = not (goal.request.no_fallback or goal.config.bundle or goal.inputs.lock)
    if not evidence.failures:
        if may_step_back and not attempt.has_tried_flaws and new_flaws(evidence, applied, goal):
            return StepBack(attempt._replace(has_tried_flaws=True))
        return Done()

    if is_shortage(evidence, goal):
        return Fail(failure_of(attempt, applied, goal))
    if blamed := blamed_among(own_builds, evidence.failures, applied.inventory.dists):
        return Fail(OwnBuildError(failure_of(attempt, applied, goal), blamed))

    culprits = _dispensable_culprits(plan, evidence, applied, attempt, goal.tables)
    # Neither a missing system library nor a timeout is damage, or the fault of a build.
    vital = [failure for failure in evidence.failures if failure.step.package not in culprits]
    if any(_is_the_machines(failure, goal) for failure in vital):
        return Fail(failure_of(attempt, applied, goal))
    if attempt.search is not None:
        return StepBack(attempt)
    if not attempt.has_hashed:
        return HashFiles(attempt._replace(has_hashed=True, failures=()))
    if plan.build and _is_fault_of_build(evidence.failures[0], plan.build):
        failed_builds = (*attempt.failed_builds, plan.build)
        if len(failed_builds) < MAX_BUILDS:
            return Replan(attempt._replace(failed_builds=failed_builds, exclusions=()))
    if culprits and not (may_step_back and _may_be_the_release(culprits, attempt, goal)):
        return Replan(_without(culprits, applied, attempt, goal.tables))
    if not culprits and not attempt.has_tried_hooks and (hooks := _unowned_hooks(applied)):
        return SetHooksAside(attempt._replace(has_tried_hooks=True), hooks)
    if not may_step_back or evidence.failures[0].step.package == "torch":
        return Fail(failure_of(attempt, applied, goal))
    if attempt.search_error:
        return _with_next_build(attempt.search_error, plan, evidence, applied, attempt, goal.tables)
    return StepBack(attempt)


def is_shortage(evidence: Evidence, goal: Goal) -> bool:
    """Whether the machine has run out of something. That is no package's fault."""
    causes = (machine_fault(failure, goal.host, goal.tables) for failure in evidence.failures)
    return any(cause and cause.shortage for cause in causes)


def new_flaws(evidence: Evidence, applied: Applied, goal: Goal) -> tuple[StepFailure, ...]:
    """Returns the flaws that this run may have brought, and then the names that lack an extra.

    For older ones, a search has been made.
    """

    def is_new(flaw: StepFailure) -> bool:
        module = goal.tables.module_named(flaw.missing_package or "")
        involved = [*blame(flaw, applied.inventory.dists), module.package if module else ""]
        return goal.upgrade.is_requested or not applied.fresh.isdisjoint(involved)

    return tuple(filter(is_new, (*evidence.flaws, *evidence.lacking_extras)))


def after_failed_search(
    search: Search, applied: Applied, attempt: Attempt, tables: Tables
) -> Replan | Fail:
    """Leaves an optional culprit out. For a required one, another build is the last resort."""
    plan, evidence = attempt.plan, attempt.evidence
    assert plan is not None and evidence is not None
    attempt = attempt._replace(search=None)
    searched = evidence._replace(failures=evidence.failures[:1])
    if culprits := _dispensable_culprits(plan, searched, applied, attempt, tables):
        return Replan(_without(culprits, applied, attempt, tables))
    return _with_next_build(_with_what_was_tried(search), plan, evidence, applied, attempt, tables)


def after_failed_build(error: UnresolvableError, plan: Plan, attempt: Attempt) -> Replan | Fail:
    """Returns a new attempt without the optional source packages that could not be built."""
    unbuilt = {package.asked_as for package in plan.packages if package.name in error.packages}
    exclusions = tuple(
        give_up(requirement, "failed", "It could not be built.")
        for requirement in plan.active_requirements.direct
        if requirement.optional and requirement.key in unbuilt
    )
    if not exclusions:
        return Fail(error)
    return Replan(
        attempt._replace(plan=plan, evidence=None, exclusions=attempt.exclusions + exclusions)
    )


def _with_what_was_tried(search: Search) -> InstallError:
    error, tried = search.first_error, "; ".join(search.tried)
    if not tried:
        return error
    message = f"{error.message}\nEarlier releases did not mend it: {tried}."
    return VerificationError(message, error.fix)


def _with_next_build(
    error: InstallError,
    plan: Plan,
    evidence: Evidence,
    applied: Applied,
    attempt: Attempt,
    tables: Tables,
) -> Replan | Fail:
    """Moves to another build if a new torch, or a new extension, is the likeliest cause."""
    blamed = blame(evidence.failures[0], applied.inventory.dists)[:1]
    is_compiled = any(map(tables.moves_with_torch, blamed))
    is_new = not applied.fresh.isdisjoint(blamed)
    if not (plan.build and is_compiled and is_new) or len(attempt.failed_builds) + 1 >= MAX_BUILDS:
        return Fail(error)
    failed_builds = (*attempt.failed_builds, plan.build)
    return Replan(attempt._replace(failed_builds=failed_builds, exclusions=(), search_error=error))


def _latest_of_each_step(
    new: Sequence[StepFailure], old: Sequence[StepFailure]
) -> tuple[StepFailure, ...]:
    steps = {failure.step for failure in new}
    return (*new, *(failure for failure in old if failure.step not in steps))


def _is_fault_of_build(failure: StepFailure, build: TorchBuild) -> bool:
    """A kernel that fails is the build's fault, and so is an import of a torch that we found."""
    if failure.step.kind == "torch":
        return build.provenance == "adopted"
    return failure.step.kind == "device"


def _is_the_machines(failure: StepFailure, goal: Goal) -> bool:
    return failure.timed_out or machine_fault(failure, goal.host, goal.tables) is not None


def _may_be_the_release(culprits: Mapping[str, StepFailure], attempt: Attempt, goal: Goal) -> bool:
    """Whether earlier releases are worth trying for optional packages. A companion has but one."""
    is_machines = any(_is_the_machines(failure, goal) for failure in culprits.values())
    return not (is_machines or attempt.search_error or culprits.keys() & goal.tables.companions)


def _dispensable_culprits(
    plan: Plan, evidence: Evidence, applied: Applied, attempt: Attempt, tables: Tables
) -> dict[str, StepFailure]:
    """Returns, for each failure, one blamed package that can be left out or fetched anew."""
    direct = plan.requirements.direct
    required = {item.name for item in direct if not item.optional}
    optional = ({item.name for item in direct} | tables.companions) - required
    gone = {
        exclusion.name for exclusion in (*plan.given_up, *attempt.exclusions) if not exclusion.rule
    }
    dispensable = (optional - gone) | _refetchable(applied, attempt, tables)
    failing_alone = {failure.step.package for failure in evidence.failures}
    culprits: dict[str, StepFailure] = {}
    for failure in evidence.failures:
        if failure.step.kind not in ("import", "use", "smoke", "run"):
            continue
        blamed = [name for name in blame(failure, applied.inventory.dists) if name in dispensable]
        # A package that imports well by itself is more likely a bystander.
        blamed.sort(key=lambda name: name not in failing_alone)
        if blamed:
            culprits.setdefault(blamed[0], failure)
    return culprits


def _refetchable(applied: Applied, attempt: Attempt, tables: Tables) -> frozenset[str]:
    """A companion that was there before gets one more chance, from torch's own source."""
    return tables.companions - applied.fresh - attempt.distrusted


def _without(
    culprits: Mapping[str, StepFailure], applied: Applied, attempt: Attempt, tables: Tables
) -> Attempt:
    exclusions = tuple(
        Exclusion(name, "failed", f"It failed at {failure.step.title}: {failure.headline}")
        for name, failure in culprits.items()
        if name not in _refetchable(applied, attempt, tables)
    )
    return attempt._replace(
        exclusions=attempt.exclusions + exclusions, distrusted=attempt.distrusted.union(culprits)
    )


def _unowned_hooks(applied: Applied) -> tuple[str, ...]:
    inventory = applied.inventory
    unowned = (path for path in inventory.hooks if owner_of(path, inventory.dists) is None)
    return tuple(path for path in unowned if path not in applied.written)


def _unsettled_rules() -> InputError:
    return InputError(
        "The rules do not settle: each round's outcome changes the facts that they fire on.",
        "Look for a rule whose effect undoes its own condition; the log shows each round.",
    )

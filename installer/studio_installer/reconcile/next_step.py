"""Decides what to do after a verification: commit, try a remedy, or give up.

Each remedy can be used only a limited number of times, so the main loop always ends. The limits
are here, except for the search for older releases, which counts its trials in `search.py`.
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
from studio_installer.model.tools import is_tool
from studio_installer.model.torch import TorchBuild
from studio_installer.own_builds.rules import blamed_among
from studio_installer.tables.causes import machine_fault
from studio_installer.verify.blame import blame
from studio_installer.verify.failure_report import failure_of

# Each torch build is gigabytes to download. If this many fail, the build is not the cause.
MAX_BUILDS = 3
MAX_FACT_REPLANS = 12


def next_step(
    plan: Plan,
    evidence: Evidence,
    applied: Applied,
    attempt: Attempt,
    goal: Goal,
    own_builds: Set[str] = frozenset(),
) -> NextStep:
    """Returns the first action that applies, with the attempt updated from this round.

    `own_builds` are packages that the user built, which this run keeps in place of the published
    releases if they work.
    """
    failures = _latest_of_each_step(evidence.failures, attempt.failures)
    attempt = attempt._replace(plan=plan, evidence=evidence, failures=failures)

    # The rules were applied to predicted facts. The observed ones may require other packages.
    if evidence.facts != plan.facts:
        if attempt.replans >= MAX_FACT_REPLANS:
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
    of_needed_packages = [
        failure for failure in evidence.failures if failure.step.package not in culprits
    ]
    # A missing system library or a timeout is not fixed by a repair, or by another torch build.
    if any(_is_fault_of_machine(failure, goal) for failure in of_needed_packages):
        return Fail(failure_of(attempt, applied, goal))
    # A search that has fixed one check goes on to the next.
    if attempt.search is not None:
        return StepBack(attempt)
    # The remedies follow, cheapest first: hidden damage, another torch build, doing without an
    # optional package, doing without start-up hooks, and older releases.
    if not attempt.has_hashed:
        return HashFiles(attempt._replace(has_hashed=True, failures=()))
    if plan.build and _is_fault_of_build(evidence.failures[0], plan.build):
        failed_torch_builds = (*attempt.failed_torch_builds, plan.build)
        if len(failed_torch_builds) < MAX_BUILDS:
            return Replan(attempt._replace(failed_torch_builds=failed_torch_builds, exclusions=()))
    # An optional package is tried at older releases before it is left out.
    if culprits and not (may_step_back and _older_release_may_help(culprits, attempt, goal)):
        return Replan(_without_culprits(culprits, applied, attempt, goal.tables))
    if not culprits and not attempt.has_tried_hooks and (hooks := _unowned_hooks(applied)):
        return SetHooksAside(attempt._replace(has_tried_hooks=True), hooks)
    if not may_step_back or evidence.failures[0].step.package == "torch":
        return Fail(failure_of(attempt, applied, goal))
    if attempt.search_error:
        return _with_next_build(attempt.search_error, plan, evidence, applied, attempt, goal.tables)
    return StepBack(attempt)


def is_shortage(evidence: Evidence, goal: Goal) -> bool:
    """Whether the machine ran out of a resource, such as memory. No package is to blame then."""
    causes = (machine_fault(failure, goal.host, goal.tables) for failure in evidence.failures)
    return any(cause and cause.shortage for cause in causes)


def new_flaws(evidence: Evidence, applied: Applied, goal: Goal) -> tuple[StepFailure, ...]:
    """Returns the failed checks that cost only a warning, and that this run may have caused.

    Those that merely lack an optional dependency come last. Older ones are left out, because an
    earlier run has already searched for a fix.
    """

    def is_new(flaw: StepFailure) -> bool:
        module = goal.tables.module_named(flaw.missing_package or "")
        involved = [*blame(flaw, applied.inventory.dists), module.package if module else ""]
        return goal.upgrade.is_requested or not applied.fresh.isdisjoint(involved)

    return tuple(filter(is_new, (*evidence.flaws, *evidence.lacking_extras)))


def after_failed_search(
    search: Search, applied: Applied, attempt: Attempt, tables: Tables
) -> Replan | Fail:
    """Returns the next action after a search has found no releases that work.

    An optional package at fault is left out. For a required one, the last resort is another torch
    build.
    """
    plan, evidence = attempt.plan, attempt.evidence
    assert plan is not None and evidence is not None
    attempt = attempt._replace(search=None)
    searched = evidence._replace(failures=evidence.failures[:1])
    if culprits := _dispensable_culprits(plan, searched, applied, attempt, tables):
        return Replan(_without_culprits(culprits, applied, attempt, tables))
    return _with_next_build(_with_what_was_tried(search), plan, evidence, applied, attempt, tables)


def after_failed_source_build(
    error: UnresolvableError, plan: Plan, attempt: Attempt
) -> Replan | Fail:
    """Replans without the optional packages that failed to build. Fails if there are none."""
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
    return VerificationError(message, error.fix, error.packages)


def _with_next_build(
    error: InstallError,
    plan: Plan,
    evidence: Evidence,
    applied: Applied,
    attempt: Attempt,
    tables: Tables,
) -> Replan | Fail:
    """Replans with another torch build if a new torch or extension is the likeliest cause.

    Fails with `error` if something else is blamed first, or if enough builds have been tried.
    """
    blamed = blame(evidence.failures[0], applied.inventory.dists)[:1]
    is_tied_to_torch = any(map(tables.moves_with_torch, blamed))
    is_new = not applied.fresh.isdisjoint(blamed)
    if plan.enabled_addons and plan.needed_without_addons.isdisjoint(blamed):
        # torch never moves for an add-on.
        return Fail(error)
    if (
        not (plan.build and is_tied_to_torch and is_new)
        or len(attempt.failed_torch_builds) + 1 >= MAX_BUILDS
    ):
        return Fail(error)
    failed_torch_builds = (*attempt.failed_torch_builds, plan.build)
    return Replan(
        attempt._replace(failed_torch_builds=failed_torch_builds, exclusions=(), search_error=error)
    )


def _latest_of_each_step(
    new: Sequence[StepFailure], old: Sequence[StepFailure]
) -> tuple[StepFailure, ...]:
    steps = {failure.step for failure in new}
    return (*new, *(failure for failure in old if failure.step not in steps))


def _is_fault_of_build(failure: StepFailure, build: TorchBuild) -> bool:
    """Whether the torch build is at fault: a kernel failed, or an adopted torch cannot import."""
    if failure.step.kind == "torch":
        return build.provenance == "adopted"
    return failure.step.kind == "device"


def _is_fault_of_machine(failure: StepFailure, goal: Goal) -> bool:
    return failure.timed_out or machine_fault(failure, goal.host, goal.tables) is not None


def _older_release_may_help(
    culprits: Mapping[str, StepFailure], attempt: Attempt, goal: Goal
) -> bool:
    """Whether older releases of these optional packages are worth trying.

    For a companion they are not, as only one of its releases fits each torch.
    """
    machine_failed = any(_is_fault_of_machine(failure, goal) for failure in culprits.values())
    return not (machine_failed or attempt.search_error or culprits.keys() & goal.tables.companions)


def _dispensable_culprits(
    plan: Plan, evidence: Evidence, applied: Applied, attempt: Attempt, tables: Tables
) -> dict[str, StepFailure]:
    """Picks for each failure one blamed package that can be left out or reinstalled, if any."""
    direct = plan.requirements.direct
    required = {item.name for item in direct if not item.optional}
    optional = ({item.name for item in direct} | tables.companions) - required
    # An exclusion with a rule gives up only that rule's pin, and its package is still there.
    left_out_already = {
        exclusion.name for exclusion in (*plan.given_up, *attempt.exclusions) if not exclusion.rule
    }
    dispensable = (optional - left_out_already) | _refetchable(applied, attempt, tables)
    failed_own_check = {failure.step.package for failure in evidence.failures}
    culprits: dict[str, StepFailure] = {}
    for failure in evidence.failures:
        # The other kinds test torch itself, or a project, and neither can be left out.
        if failure.step.kind not in ("import", "use", "smoke", "run"):
            continue
        blamed = [name for name in blame(failure, applied.inventory.dists) if name in dispensable]
        # Prefer a package whose own check failed. One that works alone is less likely the cause.
        blamed.sort(key=lambda name: name not in failed_own_check)
        if blamed:
            culprits.setdefault(blamed[0], failure)
    return culprits


def _refetchable(applied: Applied, attempt: Attempt, tables: Tables) -> frozenset[str]:
    """Returns the companions that get one more chance, by a reinstall from torch's index.

    These are the ones that this run has neither installed nor already distrusted.
    """
    return tables.companions - applied.fresh - attempt.distrusted


def _without_culprits(
    culprits: Mapping[str, StepFailure], applied: Applied, attempt: Attempt, tables: Tables
) -> Attempt:
    """Returns the attempt with the culprits distrusted and, unless refetchable, excluded."""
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
    tools = {name: dist for name, dist in inventory.components.items() if is_tool(dist)}
    owners = inventory.dists | tools
    unowned = (path for path in inventory.hooks if owner_of(path, owners) is None)
    return tuple(path for path in unowned if path not in applied.written)


def _unsettled_rules() -> InputError:
    return InputError(
        "The rules do not settle: each round changes the facts that their conditions test.",
        "Look for a rule whose effect undoes its own condition; the log shows each round.",
    )

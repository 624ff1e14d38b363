"""The plan stage: decides which torch build and which packages the venv should have."""

from collections.abc import Iterable, Iterator

from studio_installer.addons.resolving import plan_with_addons
from studio_installer.index import Index, package_file, pip_constraints
from studio_installer.locks.planning import plan_from_lock
from studio_installer.model.attempt import Applied, Attempt, before_changes
from studio_installer.model.errors import ConflictError, NetworkError, UnresolvableError
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.plan import Plan, give_up
from studio_installer.model.requirements import Requirement
from studio_installer.model.torch import Selection, TorchCandidate
from studio_installer.model.versions import major_minor
from studio_installer.own_builds.keeping import with_users_work_kept
from studio_installer.resolve.one_build import ResolveContext, resolve
from studio_installer.resolve.outdated import upgrade_or_explain_outdated
from studio_installer.resolve.provenance import with_provenance_checked
from studio_installer.resolve.torch_search import TorchSearch
from studio_installer.resolve.torch_trials import choose_and_resolve
from studio_installer.stages.outcome import announce_plan, require_usable_torch
from studio_installer.state.digests import resolution_digest
from studio_installer.torch.candidates import alternatives, is_upgrade
from studio_installer.torch.drafting import draft_for_lock, draft_plan, requirements_excluding_build
from studio_installer.torch.goal_torch import torch_url
from studio_installer.torch.selection import select
from studio_installer.util.run import Run
from studio_installer.verify.failure_report import failure_of


def first_plan(goal: Goal, current: CurrentState, work: Work, index: Index, run: Run) -> Plan:
    """Returns the saved plan if it is still valid, or else one from a lock file or a resolution."""
    context = ResolveContext(goal, current, current.inventory, Attempt(), index, run)
    if work.locked is not None and not work.resolve:
        plan = work.locked
    else:
        plan = _new_plan(context._replace(goal=goal.with_addons(())))
        if goal.inputs.addons:
            plan = plan_with_addons(plan, context)
    resolved = plan
    plan = with_users_work_kept(plan, context)
    if current.saved.state is not None and not plan.held:
        plan = plan.holding(current.saved.state.resolution.plan.held)
    # The venv's saved plan was checked when it was made.
    if work.resolve or goal.config.bundle or plan.packages != resolved.packages:
        plan = with_provenance_checked(
            plan, before_changes(current), goal, current.venv, index, run
        )
    announce_plan(plan, goal, current, run)
    return plan


def _new_plan(context: ResolveContext) -> Plan:
    if (stack := context.goal.inputs.lock) is not None:
        return plan_from_lock(draft_for_lock(stack, context.goal), stack, context)
    return upgrade_or_explain_outdated(_resolved_anew(context), context)


def _resolved_anew(context: ResolveContext) -> Plan:
    goal, current = context.goal, context.current
    try:
        if goal.selection is None:
            return resolve(draft_plan(goal, None, {}), context)
        candidates = _candidates(goal, goal.selection, current, context.sources, context.run)
        return choose_and_resolve(candidates, context)
    except UnresolvableError as error:
        if error.elsewhere and goal.config.may_change_python:
            raise error.elsewhere from error
        raise


def next_plan(
    goal: Goal, current: CurrentState, applied: Applied, attempt: Attempt, index: Index, run: Run
) -> Plan:
    """Returns a plan for another torch build if the last one failed, or else a revised plan."""
    previous = attempt.plan
    assert previous is not None
    context = ResolveContext(goal, current, applied.inventory, attempt, index, run)
    if previous.build in attempt.failed_torch_builds:
        plan = _with_another_build(previous, applied, context)
    else:
        plan = _revised(previous, context).holding(previous.held)
    plan = with_provenance_checked(plan, applied, goal, current.venv, index, run)
    announce_plan(plan, goal, current, run)
    return plan


def _revised(previous: Plan, context: ResolveContext) -> Plan:
    """Returns a plan for the same build, using the observed facts and excluding what failed."""
    goal, attempt = context.goal, context.attempt
    facts = attempt.evidence.facts if attempt.evidence else previous.facts
    draft = draft_plan(goal, previous.build, facts).with_packages_of(previous)
    draft = draft.excluding(attempt.exclusions)
    has_same_requirements = resolution_digest(draft) == resolution_digest(previous)
    has_new_culprits = (
        draft.given_up != previous.given_up or not attempt.distrusted <= previous.evict
    )
    if has_same_requirements and not has_new_culprits:
        return draft
    if goal.inputs.lock is not None:
        return plan_from_lock(draft, goal.inputs.lock, context)
    try:
        return resolve(draft, context)
    except (ConflictError, NetworkError) as error:
        allowed_now = previous.skipped.keys() - draft.skipped.keys()
        if attempt.evidence is None or attempt.evidence.failures or not allowed_now:
            raise
        # The observed facts allow packages that the rules had skipped, but those cannot be had. The
        # venv works without them, so give them up instead of failing.
        return draft.excluding(
            give_up(Requirement(name, ""), "unavailable", error.message) for name in allowed_now
        )


def _with_another_build(previous: Plan, applied: Applied, context: ResolveContext) -> Plan:
    """Returns a plan for the next build. If none is left, the verification's failure is raised."""
    goal, current, attempt = context.goal, context.current, context.attempt
    index, run = context.sources, context.run
    assert goal.selection and previous.build and attempt.evidence
    if goal.inputs.lock is not None:
        raise failure_of(attempt, applied, goal)
    # If detection could not identify the GPUs' architectures, use those that torch reported.
    selection = goal.selection._replace(archs=goal.selection.archs or attempt.evidence.device_archs)
    candidates = _candidates(goal, goal.selection, current, index, run)
    remaining = alternatives(
        candidates, attempt.failed_torch_builds, goal.host, selection, goal.tables
    )
    if attempt.search_error:
        # Compiled extensions fit one torch series in any variant, so try other series first.
        failed = {major_minor(build.version) for build in attempt.failed_torch_builds}
        remaining.sort(key=lambda candidate: major_minor(candidate.build.version) in failed)
    if not remaining:
        raise failure_of(attempt, applied, goal)
    try:
        plan = choose_and_resolve(remaining, context)
    except ConflictError as error:
        raise failure_of(attempt, applied, goal) from error
    assert plan.build is not None
    failure = attempt.evidence.failures[0]
    run.events.warning(
        "torch",
        f"torch {previous.build.version} failed {failure.step.title} ({failure.headline}); "
        f"trying {plan.build.version}.",
    )
    return plan


def _candidates(
    goal: Goal, selection: Selection, current: CurrentState, index: Index, run: Run
) -> Iterator[TorchCandidate]:
    """Yields the torch builds to try, best first, and raises if there is none.

    The existing build comes first, unless --upgrade finds a newer one.
    """
    kept = TorchCandidate(goal.kept_torch.build) if goal.kept_torch else None
    if kept is not None and not goal.upgrade.allows("torch"):
        yield kept
        if kept.build.backend != selection.backend:
            return
        kept = None
    selection = _under_pips_constraints(selection, goal, index, run)
    if goal.kept_torch is None:
        require_usable_torch(selection, goal, current, run)
    search = TorchSearch(index, selection, goal.tables, run)
    url = torch_url(goal)
    has_any = goal.kept_torch is not None
    available: Iterable[TorchCandidate] = ()
    if not selection.refusal:
        available = search.candidates(package_file(url) if url else None)
    for candidate in available:
        if requirements_excluding_build(candidate.build, goal):
            continue
        if kept is not None and index.ages.is_too_new("torch", kept.build.version):
            kept = None
        if kept is not None and not is_upgrade(candidate.build, kept.build):
            yield kept
            kept = None
        has_any = True
        yield candidate
    if kept is not None:
        yield kept
    if not has_any:
        raise search.failure()


def _under_pips_constraints(selection: Selection, goal: Goal, index: Index, run: Run) -> Selection:
    """Selects builds again if pip's configured constraints limit torch.

    They are not read before this point, so the goal's selection does not reflect them.
    """
    caps = [
        item
        for item in pip_constraints(index, goal.tables, run)
        if item.name == "torch" and item.specifier
    ]
    if not caps:
        return selection
    run.events.log(f"torch{caps[0].specifier} is from {caps[0].origin}")
    specifiers = filter(None, [selection.constraints.specifier, *(cap.specifier for cap in caps)])
    origins = (*selection.constraints.origins, *(cap.origin for cap in caps))
    constraints = selection.constraints._replace(specifier=",".join(specifiers), origins=origins)
    return select(goal.host, constraints, goal.tables)

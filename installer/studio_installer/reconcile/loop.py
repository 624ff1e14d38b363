"""The main loop, which brings a venv to its goal in one transaction."""

from functools import partial

from studio_installer.addons.sorting import may_be_addons_fault, sort_out
from studio_installer.components.publishing import with_runtime_for_studio
from studio_installer.index import Index, index_for
from studio_installer.model.attempt import (
    Applied,
    Attempt,
    Done,
    Fail,
    HashFiles,
    NextStep,
    Replan,
    SetHooksAside,
    StepBack,
    before_changes,
)
from studio_installer.model.errors import (
    InstallError,
    OwnBuildError,
    UnresolvableError,
    VerificationError,
)
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import CurrentState, Goal, Work
from studio_installer.model.plan import Changes, Plan
from studio_installer.model.results import Installed
from studio_installer.native_tools.wishes import needs_python_headers, require_rows
from studio_installer.own_builds.rules import newly_kept
from studio_installer.pythons.fetching import adopt_python
from studio_installer.pythons.headers import require_headers_if_new
from studio_installer.reconcile.next_step import after_failed_source_build, is_shortage, next_step
from studio_installer.reconcile.recheck import still_works
from studio_installer.reconcile.remedies import find_hidden_damage, set_harmful_hooks_aside
from studio_installer.reconcile.stepping_back import step_back
from studio_installer.resolve.one_build import ResolveContext
from studio_installer.resolve.source_builds import forget_failed_builds
from studio_installer.stages.commit import Committed, commit
from studio_installer.stages.diff import diff
from studio_installer.stages.notices import package_changes, request_notices, summarize
from studio_installer.stages.outcome import conclude, healthy
from studio_installer.stages.plan import first_plan, next_plan
from studio_installer.stages.prepare import prepare_venv
from studio_installer.stages.publish import publish
from studio_installer.stages.shared_files import assign_shared_files, with_collisions_named
from studio_installer.stages.stage import stage
from studio_installer.stages.tools import provide_tools
from studio_installer.stages.work import changes_nothing, work_needed
from studio_installer.studios.steps import StudioSteps, steps_of
from studio_installer.transaction.flushing import flush
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.target_venv import OwnVenv, transaction
from studio_installer.util.locations import require_programs_run
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.venv.late_hashing import refuted
from studio_installer.verify.verification import verify


def reconcile(
    goal: Goal, current: CurrentState, work: Work, run: Run, own_venv: OwnVenv
) -> Installed:
    """Installs, verifies and retries, until the venv passes or every change has been undone."""
    assert current.venv is not None
    if not work.is_needed:
        if still_works(goal, current, work, run):
            return healthy(goal, current, work, run)
        work = work._replace(unproven=True)
    own_venv()
    require_programs_run(current.venv.root, "--venv")
    adopt_python(goal.python.base, goal.config, run)
    steps = steps_of(goal.config, current.venv, current.saved)
    index = index_for(goal, current, run)
    plan = first_plan(goal, current, work, index, run)
    if changes_nothing(plan, work, goal):
        return healthy(goal, current, work, run)
    goal = goal.with_addons(plan.addons)
    require_rows(plan, goal, before_changes(current).tools)
    if package := needs_python_headers(plan, goal):
        require_headers_if_new(package, goal, current)

    try:
        return _change_venv(plan, goal, current, work, steps, index, run)
    except InstallError as error:
        if not (plan.enabled_addons and may_be_addons_fault(error)):
            raise
        run.events.decision(
            "hold", "It fails. Trying without the add-ons, in case one is at fault."
        )
        attempt = partial(_try_and_undo, current=current, steps=steps, run=run)
        attempt(goal.with_addons(()))
        goal = sort_out(goal, attempt, error)
    plan, index = _planned_again(goal, current, run)
    return _change_venv(plan, goal.with_addons(plan.addons), current, work, steps, index, run)


def _change_venv(
    plan: Plan,
    goal: Goal,
    current: CurrentState,
    work: Work,
    steps: StudioSteps,
    index: Index,
    run: Run,
) -> Installed:
    with transaction(current, run) as tx:
        verified = _install_and_verify(plan, goal, current, steps, index, tx, run)
        steps.save_with(tx)
        committed = commit(*verified, goal, current, tx, run)
    return _result(committed, work, goal, current, run)


def _try_and_undo(goal: Goal, current: CurrentState, steps: StudioSteps, run: Run) -> None:
    """Raises if the venv does not pass with a goal's add-ons. It ends as it was in any case."""
    plan, index = _planned_again(goal, current, run)
    with transaction(current, run) as tx:
        _install_and_verify(plan, goal.with_addons(plan.addons), current, steps, index, tx, run)


def _planned_again(goal: Goal, current: CurrentState, run: Run) -> tuple[Plan, Index]:
    """Plans for other add-ons, after a transaction has been undone."""
    run.cancel.resume_work()
    index = index_for(goal, current, run)
    return first_plan(goal, current, work_needed(goal, current), index, run), index


def _install_and_verify(
    plan: Plan,
    goal: Goal,
    current: CurrentState,
    steps: StudioSteps,
    index: Index,
    tx: VenvTransaction,
    run: Run,
) -> tuple[Plan, Evidence, Applied]:
    """Brings the venv to this plan, or to a remedy's, until it passes. It commits nothing."""
    applied = prepare_venv(goal, current, tx, run)
    attempt = Attempt()
    own_builds = newly_kept(plan, current)
    while True:
        changes = diff(plan, applied, goal.tables, goal.upgrade)
        _estimate_verification(plan, changes, run)
        try:
            staged = stage(changes, plan, applied, goal, index, tx, run, hashes_late=True)
        except UnresolvableError as error:
            step: NextStep = after_failed_source_build(error, plan, attempt)
        else:
            plan = staged.plan
            applied = publish(staged, applied, goal.site, goal.tables, tx, run)
            applied = assign_shared_files(plan, applied, goal, index, tx, run)
            plan, applied = provide_tools(plan, applied, goal, current, index, tx, run)
            applied = with_runtime_for_studio(plan, applied, goal, current, tx, run)
            steps.run_due(plan.env, run)
            # Flush to disk during verification, so that the commit's flush has little to wait for.
            new_files = [path for dist in staged.dists.values() for path in dist.files]
            flushing = Task(partial(flush, tx.root, new_files))
            dists = applied.inventory.dists.values()
            hashing = Task(partial(refuted, tx.root, staged.claims, dists, run.cancel))
            evidence = verify(
                plan, applied, goal, current, run, earlier=attempt.evidence, refuted=hashing
            )
            flushing.result(run.cancel)
            if corrections := hashing.result(run.cancel):
                applied = find_hidden_damage(applied.overlaid(corrections), goal, tx, run)
                if applied.inventory.damaged:
                    continue
            forget_failed_builds(plan, evidence, applied, goal, index, run)
            step = next_step(plan, evidence, applied, attempt, goal, own_builds)

        try:
            match step:
                case Done():
                    return plan, evidence, applied
                case Replan(attempt):
                    plan = next_plan(goal, current, applied, attempt, index, run)
                case HashFiles(attempt):
                    applied = find_hidden_damage(applied, goal, tx, run)
                case SetHooksAside(attempt, hooks):
                    try_venv = partial(verify, plan, applied, goal, current, run)
                    applied = set_harmful_hooks_aside(hooks, applied, tx, try_venv)
                case StepBack(attempt):
                    context = ResolveContext(goal, current, applied.inventory, attempt, index, run)
                    plan, attempt = step_back(context, applied, tx)
                case Fail(failure):
                    raise failure
        except OwnBuildError:
            raise
        except VerificationError as error:
            if own_builds and not is_shortage(evidence, goal):
                raise OwnBuildError(error, own_builds) from error
            raise with_collisions_named(
                error, evidence.failures, plan, applied, goal, tx.root
            ) from None


def _estimate_verification(plan: Plan, changes: Changes, run: Run) -> None:
    """Tells the progress bar if verification will be far quicker than for a new stack."""
    if plan.build is None:
        run.events.expect("probe", 0.0)
        run.events.expect("verify", 1.0)
    elif len(changes.names) < len(plan.packages) / 10:
        run.events.expect("verify", 4.0)


def _result(
    committed: Committed, work: Work, goal: Goal, current: CurrentState, run: Run
) -> Installed:
    state, applied = committed
    plan = state.resolution.plan
    kept = {f"drift {name}" for name in current.inventory.by_hand - applied.displaced.keys()}
    repaired = [
        problem
        for problem in work.problems + applied.problems
        if problem.key not in {*state.tolerated, *kept}
    ]
    # A package that one round added and a later one removed has not changed.
    temporary = applied.fresh - {*applied.inventory.dists, *current.inventory.dists}
    changed = (applied.changed - temporary) | applied.changed_tools
    summary = summarize(plan, goal, current, changed, repaired)
    changes = package_changes(
        current.inventory.versions, applied.inventory.versions, applied.fresh - temporary
    )
    summary = summary._replace(capabilities=state.capabilities, changes=changes)
    run.events.notify(request_notices(plan, goal, current))
    summary = conclude(summary, plan, goal, current, run, applied.inventory.dists)
    earlier = current.saved.state.capabilities if current.saved.state else None
    return Installed(summary, state.verified, earlier_capabilities=earlier)

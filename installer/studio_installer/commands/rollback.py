"""`rollback`: restores the environment from before the last change of versions."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from studio_installer.checkouts.git import Git
from studio_installer.components.publishing import remove_components, with_runtime_for_studio
from studio_installer.components.registry import with_components
from studio_installer.host.detect import for_python
from studio_installer.index import index_for
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import InputError
from studio_installer.model.evidence import Capability
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.host import Interpreter
from studio_installer.model.inputs import Inputs
from studio_installer.model.layout import LOCK_FILE, OWN_INSTALLER, RECORD_FILES, SCRIPTS, Venv
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Changes, Plan
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Installed
from studio_installer.model.state import DisplacedPackage, Generation, State
from studio_installer.model.surroundings import Surroundings
from studio_installer.model.tables import Tables
from studio_installer.model.tools import is_tool
from studio_installer.model.upgrade import Upgrade
from studio_installer.pythons.initial import python_for_new_venv, python_named
from studio_installer.pythons.limits import after_python_change
from studio_installer.stages.commit import Committed, commit
from studio_installer.stages.config import read_config
from studio_installer.stages.diff import diff
from studio_installer.stages.notices import package_changes, request_notices, summarize
from studio_installer.stages.observe import observe
from studio_installer.stages.outcome import conclude
from studio_installer.stages.prepare import prepare_venv
from studio_installer.stages.provide_python import with_python_provided
from studio_installer.stages.publish import publish
from studio_installer.stages.running_jobs import require_idle
from studio_installer.stages.shared_files import assign_shared_files
from studio_installer.stages.stage import stage
from studio_installer.stages.tools import provide_tools
from studio_installer.state.loading import is_lock_file_unchanged, load_saved
from studio_installer.studios.rollback_hold import holds_after_rollback
from studio_installer.studios.steps import run_steps_in
from studio_installer.torch.goal_torch import baseline_torch, with_existing_torch, with_selection
from studio_installer.transaction import generations
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.transaction.pending_move import begin_move, undo_pending_move
from studio_installer.transaction.target_venv import lock_and_recover, transaction
from studio_installer.util.deleting import delete_empty_folders
from studio_installer.util.files import same_folder
from studio_installer.util.run import Run
from studio_installer.verify.failure_report import verification_error
from studio_installer.verify.verification import verify


def rollback(options: RunOptions, run: Run) -> Installed:
    """Restores the previous generation. It reads none of the user's files, which may be broken."""
    with lock_and_recover(options, run) as venv:
        saved = load_saved(venv)
        generation = generations.load(venv, saved.state.previous if saved.state else None)
        if generation is None:
            raise InputError(
                f"{venv.root} has no earlier versions to go back to.",
                "They are kept from one change of versions to the next, or until `clean`.",
            )
        config = read_config(options, venv, saved, run, saved_rules=True)
        current = observe(venv, saved, config, run)
        python = _earlier_python(generation.state, config, current, run)
        if python.to_fetch or current.damaged_python:
            current = with_python_provided(python, config, current, run)
            python = _earlier_python(generation.state, config, current, run)
        current = after_python_change(current, python)
        goal = _earlier_goal(generation.state, python, config, current)
        # Use the current sources, which are needed if a kept package is damaged.
        index = index_for(goal._replace(config=config), current, run)
        plan = generation.state.resolution.plan if generation.state else Plan()

        # Restore only the local projects that the last change rebuilt. The others stay as they are.
        projects = {package.name for package in plan.packages if package.kind == "directory"}
        outdated = frozenset(projects & generation.displaced.keys())
        current = current._replace(inventory=current.inventory._replace(outdated=outdated))

        with (
            _with_earlier_code(generation, goal, venv, run) as goal,
            transaction(current, run) as tx,
        ):
            applied = prepare_venv(goal, current, tx, run)
            changes = _changes(generation, plan, applied, goal.tables)
            staged = stage(changes, plan, applied, goal, index, tx, run, _usable(generation, venv))
            applied = publish(staged, applied, goal.site, goal.tables, tx, run)
            applied = assign_shared_files(plan, applied, goal, index, tx, run)
            kept = generation.displaced
            _, applied = provide_tools(plan, applied, goal, current, index, tx, run, kept)
            if generation.state is None:
                applied = _remove_installer_files(applied, goal, current, tx)
                verified = "it has its packages from before this installer, and is unverified"
                capabilities: Mapping[str, Capability] = {}
            else:
                applied = with_runtime_for_studio(plan, applied, goal, current, tx, run)
                if move := goal.config.checkout_move:
                    run_steps_in(Path(move.folder), venv, run, plan.env)
                goal = _with_holds(goal, saved.state, generation.state)
                state, applied = _verify_and_commit(
                    staged.plan, generation, applied, goal, current, tx, run
                )
                plan, verified = state.resolution.plan, state.verified
                capabilities = state.capabilities

    summary = summarize(plan, goal, current, applied.changed | applied.changed_tools, ())
    dists = applied.inventory.dists
    versions = {name: dists[name].version for name in summary.packages if name in dists}
    summary = summary._replace(capabilities=capabilities, packages={**summary.packages, **versions})
    moved = package_changes(current.inventory.versions, applied.inventory.versions, applied.fresh)
    summary = summary._replace(changes=moved)
    run.events.notify(request_notices(plan, goal, current))
    summary = conclude(summary, plan, goal, current, run, applied.inventory.dists)
    earlier = saved.state.capabilities if saved.state else None
    return Installed(summary, verified, "rolled back", earlier)


@contextlib.contextmanager
def _with_earlier_code(generation: Generation, goal: Goal, venv: Venv, run: Run) -> Iterator[Goal]:
    """Moves the studio's code back if the last change was an update, until the block fails."""
    move = generation.checkout
    if move is None or Git(Path(move.folder), venv, run).head != move.after:
        yield goal
        return
    if not goal.config.even_if_running:
        require_idle(venv, run, goal.config.seconds_for_jobs)
    begin_move(move.reversed, venv, run, may_download=False)
    try:
        yield goal._replace(config=goal.config._replace(checkout_move=move.reversed))
    finally:
        # After a commit, there is no pending move left to undo.
        undo_pending_move(venv, run)
    run.events.decision("request", f"{move.folder} is back at {move.before[:7]}.")


def _with_holds(goal: Goal, undone: State | None, restored: State) -> Goal:
    """Returns the goal with what keeps the next start from undoing this rollback."""
    assert undone is not None
    holds = holds_after_rollback(undone, restored, goal.config.checkout_move)
    return goal._replace(config=goal.config._replace(update_holds=holds))


def _earlier_python(
    state: State | None, config: Config, current: CurrentState, run: Run
) -> Interpreter:
    """Returns the venv's Python, or one of the version that the generation was installed for."""
    python = current.existing_python or python_for_new_venv(current.machine, config, run)
    if state is None or state.resolution.python == python.short:
        return python
    return python_named(state.resolution.python, current.machine, config, run)


def _earlier_goal(
    state: State | None, python: Interpreter, config: Config, current: CurrentState
) -> Goal:
    """Returns the goal that the generation was installed for, applied to the current machine."""
    host = for_python(current.machine, python)
    if state is None:
        return Goal(config, Inputs(), python, host)
    earlier = state.resolution
    config = config._replace(request=earlier.request, bundled_inputs=earlier.bundled_inputs)
    goal = with_selection(Goal(config, earlier.inputs, python, host, baseline=earlier))
    return with_components(with_existing_torch(goal, baseline_torch(goal, state)))


def _usable(generation: Generation, venv: Venv) -> dict[str, DisplacedPackage]:
    """Returns the kept packages. If the venv has moved, it leaves out those with scripts.

    Their scripts contain the venv's old path.
    """
    if generation.state is None or same_folder(generation.state.prefix, venv.root):
        return generation.displaced
    return {
        name: kept
        for name, kept in generation.displaced.items()
        if not any(path.startswith(f"{SCRIPTS}/") for path in kept.dist.files)
    }


def _changes(generation: Generation, plan: Plan, applied: Applied, tables: Tables) -> Changes:
    installed = applied.inventory.dists
    displaced = [
        LockedPackage(name, package.dist.version, "adopted")
        for name, package in generation.displaced.items()
        if not is_tool(package.dist)
    ]
    if generation.state is None:
        added = tuple(name for name in generation.added if name in installed)
        return Changes(install=tuple(displaced), remove=added)
    # Also restore the user's own packages that the last change replaced or removed.
    preinstalled = {
        package.name: package
        for package in displaced
        if generation.displaced[package.name].is_users
        or package.name not in (*plan.versions, *installed)
    }
    changes = diff(plan, applied, tables, Upgrade())
    return Changes(
        install=(
            *(each for each in changes.install if each.name not in preinstalled),
            *preinstalled.values(),
        ),
        repair={name: paths for name, paths in changes.repair.items() if name not in preinstalled},
        remove=tuple(name for name in changes.remove if name not in preinstalled),
    )


def _verify_and_commit(
    plan: Plan,
    generation: Generation,
    applied: Applied,
    goal: Goal,
    current: CurrentState,
    tx: VenvTransaction,
    run: Run,
) -> Committed:
    evidence = verify(plan, applied, goal, current, run)
    earlier, dists = generation.state, applied.inventory.dists
    assert earlier is not None
    users_own = {name for name, kept in generation.displaced.items() if kept.is_users}
    adopted = {
        p.name for p in plan.packages if p.kind == "adopted" and p.version == dists[p.name].version
    }
    if evidence.failures and not users_own:
        error = verification_error(evidence.failures, plan, dists, goal)
        if goal.request.project not in (None, "none") and goal.config.checkout_move is None:
            error.fix = f"If the studio's code has changed too, put that back first. {error.fix}"
        raise error
    if evidence.failures:
        # The user must be able to get their own packages back, if only to fix them.
        failure = evidence.failures[0]
        run.events.warning(
            "check-failed", f"{failure.step.title} fails, as before: {failure.headline}"
        )
        summary = "it has your own packages again, and fails verification"
        evidence = evidence._replace(summary=summary, surroundings=Surroundings())
    # A rerun must see that the restored builds are older than their folders.
    code = {
        name: now._replace(built=earlier.code.get(name, now).built)
        for name, now in evidence.surroundings.code.items()
    }
    evidence = evidence._replace(surroundings=evidence.surroundings._replace(code=code))
    by_hand = (users_own & plan.versions.keys()) - adopted
    plan = plan if by_hand else plan._replace(facts=evidence.facts)
    return commit(plan, evidence, applied, goal, current, tx, run, by_hand=by_hand)


def _remove_installer_files(
    applied: Applied, goal: Goal, current: CurrentState, tx: VenvTransaction
) -> Applied:
    """Removes the installer's components and records from an adopted venv, and commits."""
    applied = remove_components(applied.inventory.components, applied, goal.site, tx)
    if not is_lock_file_unchanged(tx.venv, current.saved.state):
        tx.set_aside([LOCK_FILE])
    tx.discard([LOCK_FILE, *RECORD_FILES])
    tx.commit()
    delete_empty_folders(tx.root / OWN_INSTALLER)
    return applied

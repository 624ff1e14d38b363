"""The commit stage: saves the components, lock file and state, and ends the transaction."""

import time
import zlib
from collections.abc import Mapping, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

from studio_installer.components.protocol import ComponentInput
from studio_installer.components.publishing import publish_components
from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import Config, CurrentState, Goal
from studio_installer.model.installed import MTIME, UNKNOWN_FILE, Manifest, Problem, files_of
from studio_installer.model.layout import (
    LOCK_FILE,
    MANIFEST_FILE,
    PENDING_MOVE,
    RECORD_FILES,
    RULES_COPY,
    STATE_FILES,
    Venv,
)
from studio_installer.model.plan import Plan
from studio_installer.model.state import Generation, Resolution, State
from studio_installer.pythons.folder import home_of
from studio_installer.pythons.limits import lost_packages
from studio_installer.stages.goal import completion_files
from studio_installer.stages.notices import tolerated_notices
from studio_installer.stages.observe import with_unlocked_dependencies
from studio_installer.stages.shared_files import warn_of_collisions
from studio_installer.state.digests import verification_digest
from studio_installer.state.loading import is_lock_file_unchanged
from studio_installer.state.manifest import write_manifest
from studio_installer.state.state_file import write_state
from studio_installer.state.users import cache_register, python_register, register_venv
from studio_installer.state.venv_lock import write_lock
from studio_installer.tables.loading import files_to_copy
from studio_installer.torch.goal_torch import tries_gpu
from studio_installer.transaction import generations
from studio_installer.transaction.flushing import flush
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.deleting import delete_matching, is_folder_path
from studio_installer.util.files import walk
from studio_installer.util.hashes import record_hash_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.uv.cache import unpacked_copies
from studio_installer.venv import bytecode
from studio_installer.venv.audit import site_listing
from studio_installer.venv.bytecode import BytecodeCache
from studio_installer.venv.distributions import is_bytecode, with_current_stats
from studio_installer.venv.hooks import code_hooks
from studio_installer.venv.unlocked import unlocked_problems


class Committed(NamedTuple):
    """The state and the contents of a venv after a commit."""

    state: State
    applied: Applied


def commit(
    plan: Plan,
    evidence: Evidence,
    applied: Applied,
    goal: Goal,
    current: CurrentState,
    tx: VenvTransaction,
    run: Run,
    *,
    by_hand: Set[str] = frozenset(),
) -> Committed:
    """Saves the state of a verified venv, and makes the transaction final.

    Packages in `by_hand` are left out of the manifest, so that the next run treats them as
    installed by hand, and decides again whether they stay.
    """
    for warning in evidence.warnings:
        run.events.warning("check-failed", warning)
    run.events.stage("commit")
    applied = publish_components(
        ComponentInput(goal, plan, evidence, tx.root, run), applied, current, tx
    )
    remaining = _remaining_problems(plan, applied, goal, current, tx.venv)
    manifest = _manifest(plan.versions.keys() - by_hand, applied, current, tx.root)
    flushing = Task(partial(flush, tx.root, _new_files(manifest, current.manifest)))
    resolution = resolution_of(plan, goal)
    lock = write_lock(resolution)
    old = current.saved.state or State(resolution, prefix="")
    move = goal.config.checkout_move
    is_update = move is not None and current.saved.state is not None
    is_new_generation = is_update or _starts_new_generation(plan, applied, current)
    side_files = completion_files(goal, current, plan.versions, run)
    side_files |= _rule_copies(goal.config, tx.venv)
    state = State(
        resolution=resolution,
        prefix=str(tx.root),
        interpreter=goal.python.base,
        verified=evidence.summary,
        capabilities=evidence.capabilities,
        passed_checks=evidence.passed,
        verified_digest=verification_digest(plan, site_listing(tx.root, goal.site), goal.tables),
        verified_archs=_verified_archs(plan, evidence, applied, goal, old),
        preinstalled=_preinstalled(plan, current),
        tolerated=tuple(sorted({problem.key for problem in remaining})),
        hooks=tuple(hook.identity for hook in code_hooks(tx.root, goal.site, {}, goal.tables)),
        shells=(evidence.surroundings.shell,),
        code=evidence.surroundings.code,
        lock_checksum=zlib.crc32(lock),
        written=_written_hashes(applied, side_files),
        previous=tx.name if is_new_generation else old.previous,
        bundle=_bundle_identity(goal.config, old),
        update_holds=goal.config.update_holds,
    )

    if is_new_generation:
        added = tuple(sorted(applied.fresh - current.inventory.dists.keys()))
        generations.save(tx, Generation(current.saved.state, applied.displaced, added, move))
    if move is not None:
        tx.discard([PENDING_MOVE])
    # A lock file that the installer did not write, or that was edited, must not be deleted.
    if is_lock_file_unchanged(tx.venv, current.saved.state):
        tx.discard([*RECORD_FILES, LOCK_FILE])
    else:
        tx.discard(RECORD_FILES)
    tx.put(
        {
            **side_files,
            LOCK_FILE: lock,
            MANIFEST_FILE: write_manifest(manifest),
            **dict.fromkeys(STATE_FILES, write_state(state)),
        }
    )
    flushing.result(run.cancel)
    run.check_cancelled()
    tx.commit(state.previous, kept=applied.displaced.values())
    if is_new_generation:
        for name, kept in applied.displaced.items():
            if kept.is_users:
                run.events.warning(
                    "own-build",
                    f"Your own {name} {kept.dist.version} had to be removed, and no source is "
                    "known to offer it. `rollback` returns it.",
                )
            elif name in current.inventory.damaged or applied.problems:
                generations.restore_missing_files(tx.venv, kept, unpacked_copies(kept.dist, run))
    fresh = {name: dist for name, dist in manifest.dists.items() if name in applied.fresh}
    cache = BytecodeCache(run.cache, goal.python.short)
    cache.keep_all(plan.packages, fresh, tx.root, manifest.bytecode)
    _register(tx.root, goal, run)
    run.events.notify(tolerated_notices(remaining))
    _leave_old_python(plan, goal, current, tx.root, run)
    warn_of_collisions(plan, applied, goal, tx.root, run)
    return Committed(state, applied)


def resolution_of(plan: Plan, goal: Goal) -> Resolution:
    """Combines a goal and its plan into the `Resolution` that a venv or a bundle stores."""
    host, inputs = goal.host, goal.with_addons(plan.addons).inputs
    return Resolution(
        goal.request, inputs, plan, host.python_abi, host.platform, goal.config.bundled_inputs
    )


def _register(root: Path, goal: Goal, run: Run) -> None:
    """Records that the venv uses the cache, and its Python if the installer fetched that."""
    register_venv(root, cache_register(run.cache))
    home = home_of(goal.python.base)
    if home and python_register(home).is_dir():
        register_venv(root, python_register(home))


def _leave_old_python(plan: Plan, goal: Goal, current: CurrentState, root: Path, run: Run) -> None:
    """Warns of packages lost in a change of Python, and removes the old Python's empty folders."""
    if lost := lost_packages(current, plan):
        listed = ", ".join(f"{dist.name} {dist.version}" for dist in lost)
        run.events.warning(
            "python",
            f"These were installed by hand for the old Python, and are gone: {listed}. "
            f"--add {lost[0].name} brings one back, and `rollback` restores them all.",
        )
    for site in {dist.site for dist in current.inventory.superseded} - {goal.site}:
        delete_matching(
            (root / site).parent, lambda path: is_folder_path(path) or is_bytecode(path)
        )


def _remaining_problems(
    plan: Plan, applied: Applied, goal: Goal, current: CurrentState, venv: Venv
) -> list[Problem]:
    """Returns the problems of the user's own packages that this run could not repair."""
    unrepaired = [
        problem for problem in current.inventory.problems if problem.package in applied.unrepaired
    ]
    inventory = with_unlocked_dependencies(applied.inventory, venv, plan, plan.versions, goal.host)
    return unrepaired + unlocked_problems(plan, inventory, plan.versions, goal.tables)


def _manifest(names: Set[str], applied: Applied, current: CurrentState, root: Path) -> Manifest:
    dists = {name: applied.inventory.dists[name] for name in sorted(names)}
    dists |= applied.inventory.components
    compiled = Task(partial(bytecode.present, root, list(dists.values()), applied.bytecode))
    before = current.inventory
    untouched = frozenset() if before.times_moved else before.in_manifest - applied.changed
    # A RECORD's hash is wrong for a shared file that has another package's content.
    shared = {path for paths in before.contested.values() for path in paths}
    for name in dists.keys() - applied.fresh - untouched:
        files = dists[name].files | dict.fromkeys(shared & dists[name].files.keys(), UNKNOWN_FILE)
        dists[name] = with_current_stats(root, dists[name]._replace(files=files))
    return Manifest(dists, compiled.result(), time.time_ns())


def _new_files(manifest: Manifest, old: Manifest | None) -> list[str]:
    """Returns the files that have been written since the last commit."""
    before = files_of(old.dists.values()) | old.bytecode if old else {}
    return [
        path
        for files in (*(dist.files for dist in manifest.dists.values()), manifest.bytecode)
        for path, record in files.items()
        if before.get(path, UNKNOWN_FILE)[MTIME] != record[MTIME]
    ]


def _starts_new_generation(plan: Plan, applied: Applied, current: CurrentState) -> bool:
    """Whether this run changed packages in a way that `rollback` should undo. A repair does not."""
    if current.saved.state is None or any(each.is_users for each in applied.displaced.values()):
        return bool(applied.displaced)
    saved = current.saved.state.resolution.plan
    if plan.versions != saved.versions or current.inventory.superseded:
        return True
    if [tool.contents for tool in plan.tools] != [tool.contents for tool in saved.tools]:
        return True
    if not current.inventory.outdated.isdisjoint(applied.displaced):
        return True
    # The same version can come from another commit, or from another build of a wheel.
    contents = {(package.name, package.sha256, package.tree) for package in saved.packages}
    replaced = (package for package in plan.packages if package.name in applied.displaced)
    return any((package.name, package.sha256, package.tree) not in contents for package in replaced)


def _verified_archs(
    plan: Plan, evidence: Evidence, applied: Applied, goal: Goal, old: State
) -> tuple[str, ...] | None:
    if tries_gpu(plan.build, goal.selection):
        return goal.archs
    # Packages installed where no GPU is visible, as on a login node, are still untested on it.
    return None if applied.fresh or evidence.waits_for_gpu else old.verified_archs


def _preinstalled(plan: Plan, current: CurrentState) -> tuple[str, ...]:
    preinstalled = current.user_installed & plan.versions.keys()
    if current.saved.state is None:
        # If the state was lost, only the lock file shows which packages the installer put there.
        preinstalled -= current.saved.versions.keys()
    return tuple(sorted(preinstalled))


def _bundle_identity(config: Config, old: State) -> int | None:
    if config.bundle is not None:
        return config.bundle.identity
    return old.bundle if config.bundled_inputs else None


def _written_hashes(applied: Applied, files: Mapping[str, bytes | None]) -> dict[str, str]:
    """Returns the hashes of the installer's files that no package owns, updated with `files`."""
    earlier = {path: digest for path, digest in applied.written.items() if path not in files}
    new = {path: record_hash_of(data) for path, data in files.items() if data is not None}
    return earlier | new


def _rule_copies(config: Config, venv: Venv) -> dict[str, bytes | None]:
    """Returns copies of the user's rule files, so that they apply even if their folder is gone.

    An outdated copy has the value None, which removes it.
    """
    copies: dict[str, bytes | None] = dict.fromkeys(walk(venv.root, RULES_COPY))
    for number, folder in enumerate(config.rule_folders):
        for name, path in files_to_copy(Path(folder), config.tables).items():
            copies[f"{RULES_COPY}/{number}/{name}"] = path.read_bytes()
    return copies

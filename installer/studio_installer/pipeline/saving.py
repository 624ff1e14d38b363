"""The commit stage: the runtime's facts, the lock and the state, in the same transaction."""

import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from studio_installer.formats.lock import write_lock
from studio_installer.formats.manifest import write_manifest
from studio_installer.formats.state import write_state
from studio_installer.inputs.tables import files_to_copy
from studio_installer.model.facts import RUNTIME_FACTS
from studio_installer.model.installed import Manifest, Problem
from studio_installer.model.layout import (
    LOCK_FILE,
    MANIFEST_FILE,
    PENDING_REQUEST,
    RULES_COPY,
    STATE_FILES,
)
from studio_installer.model.state import Generation, Resolution, State
from studio_installer.pipeline import findings
from studio_installer.pipeline.applying import Workbench
from studio_installer.pipeline.plan import Plan, tries_gpu
from studio_installer.pipeline.planner import Planner
from studio_installer.pipeline.situation import Situation
from studio_installer.pipeline.verification import Report
from studio_installer.policy import rules
from studio_installer.util.files import walk, write_whole
from studio_installer.util.tasks import Task
from studio_installer.venv import bytecode, generations, runtime_package
from studio_installer.venv.audit import site_listing
from studio_installer.venv.distributions import with_current_stats
from studio_installer.venv.journal import sweep


def resolution_of(planner: Planner, plan: Plan) -> Resolution:
    now = planner.situation
    return Resolution(
        now.request,
        now.inputs,
        plan.wanted,
        plan.packages,
        now.host.python,
        now.host.platform,
        plan.build,
        planner.archs,
        plan.given_up,
        now.asked.carried,
    )


def commit(
    planner: Planner,
    bench: Workbench,
    plan: Plan,
    report: Report,
    resolution: Resolution | None = None,
) -> State:
    now, tx = planner.situation, bench.tx
    now.run.events.stage("commit")
    facts = {name: plan.observed.get(name) for name in RUNTIME_FACTS}
    options = rules.compile_options(
        now.tables, planner.facts(plan.build, plan.observed), report.accepted_options
    )
    bench.install_runtime(runtime_package.contents(facts, options, plan.wanted.env))
    manifest = _manifest(now, bench, plan)
    resolution = resolution or resolution_of(planner, plan)
    lock = write_lock(resolution)
    state = _state(planner, bench, plan, resolution)._replace(
        verified=report.summary, lock_checksum=zlib.crc32(lock)
    )
    if state.previous == tx.name:
        added = tuple(sorted(bench.fresh - now.inventory.dists.keys()))
        generations.save(tx, Generation(now.state, bench.kept, added))
    # A lock that we did not write, or that has changed since, may be somebody's work.
    if LOCK_FILE in now.saved.damaged or not now.saved.versions:
        tx.set_aside([LOCK_FILE])
    files: dict[str, bytes | Iterable[bytes] | None] = {
        **profile_records(now, plan),
        **_rule_copies(now, resolution),
        PENDING_REQUEST: None,
        LOCK_FILE: lock,
        MANIFEST_FILE: write_manifest(manifest),
        **dict.fromkeys(STATE_FILES, write_state(state)),
    }
    tx.put(files)
    now.run.check_cancelled()
    tx.commit()
    if state.previous == tx.name:
        generations.trim(tx, bench.kept)
    sweep(tx.venv, state.previous)
    _keep_bytecode(now, bench, plan, manifest)
    return state


def _state(planner: Planner, bench: Workbench, plan: Plan, resolution: Resolution) -> State:
    now, root = planner.situation, bench.tx.venv.root
    old = now.state or State(resolution, "")
    versions_moved = plan.versions != now.saved.versions if now.state else bool(bench.kept)
    verified_archs = None if "torch" in bench.fresh else old.verified_archs
    # After our state was lost, the lock alone says which packages were ours.
    ours_by_lock = set() if now.state else now.saved.versions.keys()
    theirs = findings.users_own(now, now.inventory) - ours_by_lock
    return State(
        resolution,
        prefix=str(root),
        interpreter=now.python.base,
        observed=plan.observed,
        verified_archs=planner.archs if tries_gpu(plan.build, now.selection) else verified_archs,
        theirs=tuple(sorted(theirs & plan.versions.keys())),
        tolerated=tuple(sorted({problem.key for problem in remaining_problems(now, bench, plan)})),
        site_listing=site_listing(root, now.site),
        previous=bench.tx.name if versions_moved else old.previous,
        bundle=now.bundle.identity if now.bundle else old.bundle if resolution.carried else None,
    )


def _rule_copies(now: Situation, resolution: Resolution) -> dict[str, bytes | None]:
    """So that the user's rules still hold when their folder is gone."""
    if now.venv is None or resolution.request.rules != now.request.rules:
        return {}
    copies: dict[str, bytes | None] = dict.fromkeys(walk(now.venv.root, RULES_COPY))
    for number, folder in enumerate(now.asked.rule_folders):
        files = files_to_copy(Path(folder), now.tables)
        copies |= {
            f"{RULES_COPY}/{number}/{name}": path.read_bytes() for name, path in files.items()
        }
    return copies


def remaining_problems(now: Situation, bench: Workbench, plan: Plan) -> list[Problem]:
    """Those of the user's own packages that this run could not mend."""
    unrepaired = [
        problem for problem in now.inventory.problems if problem.package in bench.unrepaired
    ]
    settled = now._replace(saved=now.saved._replace(versions=plan.versions))
    return unrepaired + findings.stray_problems(settled, bench.inventory, plan.wanted)


def profile_records(now: Situation, plan: Plan) -> dict[str, bytes | None]:
    if now.asked.profile is None or now.venv is None:
        return {}
    root = now.venv.root
    return now.asked.profile.records(
        root, root / now.site, now.request, plan.versions, now.python.version, now.run.environ
    )


def _manifest(now: Situation, bench: Workbench, plan: Plan) -> Manifest:
    root, known = bench.tx.venv.root, now.manifest.dists if now.manifest else {}
    ours = {name: bench.inventory.dists[name] for name in (*plan.versions, runtime_package.NAME)}
    compiled = Task(lambda: bytecode.present(root, ours.values(), bench.bytecode))
    shared = {path for paths in now.inventory.contested.values() for path in paths}
    for name, dist in ours.items():
        if name not in bench.fresh and (known.get(name) is not dist or now.inventory.touched):
            files = {
                path: (None,) * 4 if path in shared else entry for path, entry in dist.files.items()
            }
            ours[name] = with_current_stats(root, dist._replace(files=files))
    return Manifest(dict(ours), compiled.result(), time.time_ns())


def refresh_times(now: Situation) -> None:
    """After a copy or a restore moved every time, so that the next audit need not hash again."""
    if now.venv is not None and now.manifest is not None:
        dists = {
            name: with_current_stats(now.venv.root, dist)
            for name, dist in now.manifest.dists.items()
        }
        write_whole(
            now.venv.root / MANIFEST_FILE,
            write_manifest(now.manifest._replace(dists=dists)),
            durable=True,
        )


def _keep_bytecode(now: Situation, bench: Workbench, plan: Plan, manifest: Manifest) -> None:
    cache = bytecode.BytecodeCache(now.run.cache, now.python.short)
    by_source = {bytecode.source_of(path): path for path in manifest.bytecode}
    for package in plan.packages:
        if package.name in bench.fresh and package.sha256:
            paths = [
                by_source[source]
                for source in by_source.keys() & manifest.dists[package.name].files.keys()
            ]
            cache.keep(
                package.sha256,
                bench.tx.venv.root,
                {path: manifest.bytecode[path] for path in paths},
            )

"""`adopt`: makes what is in the venv now its request and its lock, if it verifies."""

from collections.abc import Sequence

from studio_installer.adoption.as_it_is import AsItIs, config_for_contents, take_as_it_is
from studio_installer.adoption.requests import unmet_requirements
from studio_installer.commands.install import install_into
from studio_installer.components.registry import COMPONENTS
from studio_installer.index import Catalog, CatalogLimits, index_for
from studio_installer.model.attempt import Applied, before_changes
from studio_installer.model.errors import ConflictError, InputError, VerificationError
from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.installed import Problem
from studio_installer.model.packages import LockedPackage, locked_file
from studio_installer.model.plan import Plan
from studio_installer.model.request import RunOptions
from studio_installer.model.results import Installed
from studio_installer.resolve.provenance import with_provenance_checked
from studio_installer.stages.commit import commit
from studio_installer.stages.config import read_config
from studio_installer.stages.notices import package_changes, request_notices, summarize
from studio_installer.stages.observe import observe
from studio_installer.stages.outcome import announce_plan, conclude
from studio_installer.state.loading import load_saved
from studio_installer.torch.drafting import torch_of
from studio_installer.transaction.target_venv import lock_and_recover, transaction
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel
from studio_installer.verify.failure_report import verification_error
from studio_installer.verify.verification import verify

# These differences from the lock are what `adopt` is for. Any other problem is damage.
_ADOPTABLE = ("drift", "damaged-state")
_SHOWN = 10


def adopt(options: RunOptions, run: Run) -> Installed:
    """Verifies the venv as it is, and records it. With --repair, it mends a new venv first."""
    with lock_and_recover(options, run) as venv:
        saved = load_saved(venv)
        config = read_config(options, venv, saved, run)
        current = observe(venv, saved, config, run)
        if current.existing_python is None:
            message = f"There is no venv in {venv.root}."
            raise InputError(message, "Name the one to adopt with --venv.")
        if options.repair and saved.state:
            message = (
                f"--repair is for a venv that is new to the installer, and {venv.root} is not."
            )
            raise InputError(message, "Run the installer without a command to repair it.")
        if options.repair:
            return install_into(current, config_for_contents(config, current, run), run)
        return _adopt(config, current, run)


def _adopt(config: Config, observed: CurrentState, run: Run) -> Installed:
    found = take_as_it_is(config, observed, run)
    if observed.saved.state is not None:
        saved = observed.saved.state.resolution.plan
        plan = found.plan._replace(tools=saved.tools, missing_tools=saved.missing_tools)
        found = found._replace(plan=plan)
    goal, current = found.goal, found.current
    _require_undamaged(found)
    _require_request_met(found.plan)
    announce_plan(found.plan, goal, current, run)
    applied = _without_replaced_entries(before_changes(current))
    evidence = verify(found.plan, applied, goal, current, run)
    if evidence.failures:
        error = verification_error(evidence.failures, found.plan, current.inventory.dists, goal)
        lines = [error.message, *_lines(found.conflicts)]
        raise VerificationError("\n".join(lines), f"{_how_to_repair(current)} {error.fix}")
    for problem in found.conflicts:
        message = f"{problem.package}: {problem.detail}. The next change of packages mends that."
        run.events.warning("not-repaired", message)
    plan = _with_sources(found, applied, run)._replace(facts=evidence.facts)
    with transaction(current, run) as tx:
        state, applied = commit(plan, evidence, applied, goal, current, tx, run)

    run.events.notify(request_notices(plan, goal, current))
    locked = current.saved.versions
    changes = package_changes(locked, plan.versions, current.inventory.by_hand)
    summary = summarize(plan, goal, current, changed=(), problems=())
    summary = summary._replace(capabilities=state.capabilities, changes=changes)
    earlier = current.saved.state.capabilities if current.saved.state else None
    return Installed(
        conclude(summary, plan, goal, current, run), state.verified, "adopted", earlier
    )


def _require_undamaged(found: AsItIs) -> None:
    inventory = found.current.inventory
    damage = [
        problem
        for problem in (*inventory.problems, *filter(None, [found.unsuitable_torch]))
        if problem.kind not in _ADOPTABLE and problem.package not in COMPONENTS
    ]
    if damage:
        lines = ["The venv has problems, and nothing was changed.", *_lines(damage)]
        fix = _how_to_repair(found.current)
        if found.unsuitable_torch and found.plan.build and found.plan.build.backend == "cpu":
            fix += " With --backend cpu, this torch can stay."
        raise VerificationError("\n".join(lines), fix)


def _how_to_repair(current: CurrentState) -> str:
    if current.saved.state is None:
        return "`adopt --repair` keeps its packages, and changes only what is wrong."
    return "Run the installer without a command to go back to the lock."


def _lines(problems: Sequence[Problem]) -> list[str]:
    return [f"  {problem.package or 'venv'}: {problem.detail}" for problem in problems[:_SHOWN]]


def _require_request_met(plan: Plan) -> None:
    """Raises if the user's files or the rules ask for something else, which a rerun obeys."""
    lines = [
        f"  {item.origin} asks for {item.line}, and {had}" for item, had in unmet_requirements(plan)
    ]
    lines += [
        f"  the rule '{exclusion.rule}' leaves out {name}: {exclusion.reason}"
        for name, exclusion in plan.skipped.items()
        if name in plan.versions
    ]
    if lines:
        raise ConflictError(
            "\n".join(
                [
                    "The venv differs from what is asked for, so nothing was changed.",
                    *lines[:_SHOWN],
                ]
            ),
            "Change that file or the venv, so that the two agree, and run this again.",
        )


def _without_replaced_entries(applied: Applied) -> Applied:
    """Forgets the lock's entries of the packages that another tool has replaced."""
    entries = applied.locked_as.items()
    by_hand = applied.inventory.by_hand
    return applied._replace(
        locked_as={name: entry for name, entry in entries if name not in by_hand}
    )


def _with_sources(found: AsItIs, applied: Applied, run: Run) -> Plan:
    """Gives each package the wheel that it was installed from, where a source has that wheel."""
    goal, plan = found.goal, found.plan
    run.events.stage("resolve")
    index = index_for(goal, found.current, run)
    limits = CatalogLimits(frozenset(plan.versions))
    catalog = Catalog(index, goal.tables, torch_of(plan, goal), limits=limits)

    def with_source(package: LockedPackage) -> LockedPackage:
        file = catalog.find(package.name, package.version) if package.kind == "adopted" else None
        if file and file.is_wheel and file.sha256 is None and index.is_local_file(file):
            _, file = index.fetch(file)
        if not (file and file.is_wheel and file.sha256):
            return package
        return locked_file(file)._replace(needed_by=package.needed_by)

    plan = plan._replace(packages=tuple(in_parallel(with_source, plan.packages, run.cancel)))
    for error in index.outages.values():
        run.events.warning("source-unreachable", f"{error.message} Going on without it.")
    return with_provenance_checked(plan, applied, goal, found.current.venv, index, run)

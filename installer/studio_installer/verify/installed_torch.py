"""Examines a torch that another tool installed, by reading its files and running the probe."""

from studio_installer.model.goal import CurrentState, ExistingTorch, Goal
from studio_installer.model.metadata import dependency_names
from studio_installer.model.plan import Plan
from studio_installer.model.torch import TorchBuild
from studio_installer.tables.causes import machine_fault
from studio_installer.torch.keeping import declared_build
from studio_installer.util.files import read_or_empty
from studio_installer.util.run import Run
from studio_installer.venv.distributions import read_metadata
from studio_installer.verify.probe_runner import run_steps
from studio_installer.verify.steps import probe_target, torch_steps
from studio_installer.verify.verdicts import observed_facts


def adopt_torch(goal: Goal, current: CurrentState, run: Run) -> ExistingTorch | None:
    """Returns the installed torch with its facts, or None if it cannot compute on this machine.

    There are no facts if the probe cannot be run, for example because torch is damaged.
    """
    build = _installed_build(goal, current)
    can_start = not current.scaffold.needs_rebuild and not current.scaffold.fatal_hooks
    if "torch" in current.inventory.damaged or not can_start or goal.config.no_resolve:
        return ExistingTorch(build)
    target = probe_target(Plan(build), goal, current, run.environ, read_only=True)
    output = run_steps(torch_steps(goal.tables), target, run)
    reported, failures = output.facts, output.failures
    facts = observed_facts(reported, build, goal.tables)
    build = build._replace(backend=reported.get("torch.backend") or build.backend)
    if not failures:
        archs = target.archs if target.device != "cpu" else ()
        return ExistingTorch(build._replace(serves=archs), facts)
    failure = failures[0]
    is_machines_fault = failure.timed_out or machine_fault(failure, goal.host, goal.tables)
    if failure.step.kind == "device" and not is_machines_fault:
        message = f"The installed torch {build.version} cannot compute here, and must be replaced"
        run.events.warning("torch", f"{message}: {failure.error}")
        return None
    # The import may have failed on a missing dependency, which this run may still install.
    return ExistingTorch(build, facts)


def _installed_build(goal: Goal, current: CurrentState) -> TorchBuild:
    assert current.venv is not None and goal.selection is not None
    root, dist = current.venv.root, current.inventory.dists["torch"]
    version_file = read_or_empty(root / dist.site / "torch/version.py").decode("utf-8", "replace")
    build = declared_build(
        dist.version,
        version_file,
        current.inventory.dists.keys(),
        goal.host,
        goal.selection.backend,
        goal.tables,
    )
    return build._replace(requires=dependency_names(read_metadata(root, dist), goal.host))

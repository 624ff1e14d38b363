"""Adds torch to a goal: the builds that suit the machine, and whether the existing one stays."""

from urllib.parse import unquote

from studio_installer.model.errors import NoTorchError
from studio_installer.model.goal import Config, ExistingTorch, Goal
from studio_installer.model.plan import Plan
from studio_installer.model.state import Resolution, State
from studio_installer.model.torch import Selection, TorchBuild
from studio_installer.torch.constraints import torch_constraints
from studio_installer.torch.drafting import requirements_excluding_build
from studio_installer.torch.keeping import gpu_is_undetectable, still_suits
from studio_installer.torch.selection import select, usable_build_for


def baseline_of(config: Config, state: State | None) -> Resolution | None:
    """Returns the venv's resolution or, if the venv was not made from it, the bundle's."""
    if config.bundle and not (state and state.bundle == config.bundle.identity):
        return config.bundle.resolution
    return state.resolution if state else None


def with_selection(goal: Goal) -> Goal:
    """Returns the goal with the builds that suit its host and its inputs."""
    constraints = torch_constraints(goal.request, goal.inputs, goal.tables)
    if goal.request.no_torch:
        return goal
    bundled = goal.config.bundle.resolution.plan.build if goal.config.bundle else None
    if bundled and constraints.backend == "auto":
        constraints = constraints._replace(backend=bundled.backend)
    selection = select(goal.host, constraints, goal.tables)
    goal = goal._replace(archs=selection.archs)
    builds = tuple(
        build for build in selection.builds if not requirements_excluding_build(build, goal)
    )
    if selection.builds and not builds:
        item = requirements_excluding_build(selection.builds[0], goal)[0]
        message = f"{item.origin} asks for {item.line}, and no such build suits this machine."
        raise NoTorchError(
            message, "Allow more versions in that line, or add a case for this machine."
        )
    return goal._replace(selection=selection._replace(builds=builds))


def baseline_torch(goal: Goal, state: State | None) -> ExistingTorch | None:
    """Returns the baseline's torch build, with observed facts only if the venv has that build."""
    baseline = goal.baseline
    if baseline is None or baseline.plan.build is None or not baseline.is_for_python(goal.host):
        return None
    build = baseline.plan.build
    saved = state.resolution.plan if state else Plan()
    is_installed = saved.build is not None and saved.build.version == build.version
    return ExistingTorch(build, saved.facts if is_installed else {})


def with_existing_torch(goal: Goal, existing: ExistingTorch | None) -> Goal:
    """Returns the goal with the existing torch as its `kept_torch`, if that still suits."""
    if goal.selection is None:
        return goal
    kept = _kept(existing, goal, goal.selection) if existing else None
    earlier = goal.baseline.plan if goal.baseline else Plan()
    selection = _staying_on_gpu(
        kept.build if kept else earlier.build, earlier.archs, goal, goal.selection
    )
    archs = selection.archs or (earlier.archs if kept else ())
    return goal._replace(selection=selection, kept_torch=kept, archs=archs)


def tries_gpu(build: TorchBuild | None, selection: Selection | None) -> bool:
    """Whether verification can run this build's kernels on a GPU here."""
    if build is None or selection is None or selection.unverified or selection.refusal:
        return False
    return build.backend == selection.backend != "cpu"


def torch_url(goal: Goal) -> str | None:
    """Returns the URL that the user's requirements give for torch, if they give one."""
    requirements = goal.inputs.requirements
    for item in requirements.overrides + requirements.install:
        if item.name == "torch" and item.url:
            return item.url
    return None


def _kept(existing: ExistingTorch, goal: Goal, selection: Selection) -> ExistingTorch | None:
    build = existing.build
    url = torch_url(goal)
    if not still_suits(build, goal.host, selection, goal.tables):
        return None
    if (url and build.version not in unquote(url)) or requirements_excluding_build(build, goal):
        return None
    # The GPUs that it serves may have changed since it was chosen.
    judged = usable_build_for(build.version, build.variant, goal.host, selection, goal.tables)
    if judged and judged.serves and build.backend == selection.backend and not build.stands_in:
        return existing._replace(build=build._replace(serves=judged.serves))
    return existing


def _staying_on_gpu(
    build: TorchBuild | None, archs: tuple[str, ...], goal: Goal, selection: Selection
) -> Selection:
    """Selects for the venv's earlier GPU if none is detectable.

    This keeps a GPU venv from becoming a CPU venv on a login node.
    """
    if build is None or build.backend in ("cpu", selection.backend):
        return selection
    constraints = selection.constraints
    if constraints.backend != "auto":
        return selection
    if not gpu_is_undetectable(build, goal.host, selection, goal.tables):
        return selection
    return select(goal.host, constraints._replace(backend=build.backend, archs=archs), goal.tables)

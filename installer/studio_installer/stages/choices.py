"""Lists what a wizard may offer on this machine: backends, optional groups, extras and tools."""

from collections.abc import Iterator

from studio_installer.model.errors import InstallError
from studio_installer.model.goal import Goal
from studio_installer.model.plan import Plan
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.results import Choice
from studio_installer.model.tables import Backend
from studio_installer.native_tools.wishes import candidates_for, hardware_for, no_row_error
from studio_installer.project.features import backend_features
from studio_installer.tables.tool_rows import asked_tools
from studio_installer.torch.constraints import torch_constraints
from studio_installer.torch.drafting import draft_plan
from studio_installer.torch.selection import select


def choices_for(plan: Plan, goal: Goal) -> tuple[Choice, ...]:
    """Returns every choice, with whether the plan has it and why it may not be available."""
    backends = {}
    for backend in goal.tables.backends:
        is_selected = plan.build is not None and plan.build.backend == backend.name
        reason = None if is_selected else _why_not(backend, goal)
        backends[backend.name] = Choice("backend", backend.name, is_selected, reason)
    return (*backends.values(), *_groups(plan, goal), *_extras(backends, goal), *_tools(plan, goal))


def _why_not(backend: Backend, goal: Goal) -> str | None:
    """Returns why this machine could not train with a backend, or None if it could."""
    try:
        constraints = torch_constraints(goal.request, goal.inputs, goal.tables)
        constraints = constraints._replace(backend=backend.name, archs=())
        selection = select(goal.host, constraints, goal.tables)
    except InstallError as error:
        return error.message
    if selection.unverified and not selection.gpus:
        return f"It cannot be used, as {selection.unverified}."
    return selection.refusal.message if selection.refusal else None


def _groups(plan: Plan, goal: Goal) -> Iterator[Choice]:
    """Yields each `--with` group. It is available if asking for it would install something."""
    groups = tuple(goal.tables.group_names)
    facts, _ = hardware_for(plan, goal)
    with_all = goal.config._replace(request=goal.request._replace(groups=groups))
    draft = draft_plan(goal._replace(config=with_all), plan.build, plan.facts)
    requested = {item.name for item in draft.requirements.direct}
    left_out = {item.name: item.reason for item in (*draft.exclusions, *plan.given_up)}
    for group in groups:
        names = [row.name for row in goal.tables.packages if row.group == group]
        reason = next((left_out[name] for name in names if name in left_out), None)
        tools = [need.name for need in goal.tables.tool_needs if need.group == group]
        lacks_tool = not all(candidates_for(name, facts, goal) for name in tools)
        if reason is None and (lacks_tool or (requested.isdisjoint(names) and not tools)):
            reason = "It is not made for this machine and this torch build."
        yield Choice("with", group, group in goal.request.group_names, reason)


def _extras(backends: dict[str, Choice], goal: Goal) -> Iterator[Choice]:
    """Yields each extra of the project. One that selects a backend is as available as that."""
    workspace = goal.config.workspace
    if workspace is None:
        return
    targets = backend_features(workspace, goal.tables)
    extras: list[ExtraOrGroup] = [each for each in workspace.features if each.kind == "extra"]
    for extra in sorted(extras):
        is_selected = extra in goal.inputs.features
        has_backend = extra in targets and not is_selected
        reason = backends[targets[extra].backend].reason if has_backend else None
        yield Choice("extra", extra.name, is_selected, reason)


def _tools(plan: Plan, goal: Goal) -> Iterator[Choice]:
    """Yields each native tool. It is available if one of its rows may serve this machine."""
    facts, _ = hardware_for(plan, goal)
    selected = {*asked_tools(goal), *(tool.name for tool in plan.tools)}
    for name in goal.tables.tool_names:
        is_available = bool(candidates_for(name, facts, goal))
        reason = None if is_available else no_row_error(name, facts, goal).message
        yield Choice("tool", name, name in selected, reason)

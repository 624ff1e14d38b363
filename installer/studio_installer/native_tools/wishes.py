"""Decides which native tools a venv should have, and which rows may supply each."""

from collections.abc import Iterator, Mapping

from studio_installer.model.conditions import evaluate, facts_named
from studio_installer.model.errors import InstallError, NoToolError
from studio_installer.model.facts import Facts
from studio_installer.model.goal import Goal
from studio_installer.model.installed import Inventory
from studio_installer.model.names import normalize
from studio_installer.model.plan import Plan
from studio_installer.model.tables import ToolNeed, ToolRow
from studio_installer.model.tools import NO_TOOLS, LockedTool, component_name, is_tool
from studio_installer.model.torch import Selection, TorchConstraints
from studio_installer.state.digests import checksum
from studio_installer.tables.tool_rows import asked_tools
from studio_installer.torch.drafting import facts_of
from studio_installer.torch.selection import select


def wanted_tools(plan: Plan, goal: Goal, installed: Mapping[str, LockedTool]) -> dict[str, str]:
    """Returns each tool that is asked for, with "", and each that the stack needs, with what for.

    One that is only needed is not installed if the machine's own passes its check.
    """
    wanted = dict.fromkeys(asked_tools(goal), "")
    if NO_TOOLS in goal.request.tools:
        return wanted
    if goal.inputs.lock is not None:
        wanted |= {tool.name: "" for tool in goal.offered_tools if not tool.reason}
    for need in goal.tables.tool_needs:
        if reason := _what_needs(need, plan, goal, is_installed=need.name in installed):
            wanted.setdefault(need.name, reason)
    return wanted


def _what_needs(need: ToolNeed, plan: Plan, goal: Goal, *, is_installed: bool) -> str | None:
    requested = {item.name for item in plan.active_requirements.install}
    # A plan that is not resolved yet knows only what is asked for.
    present = plan.versions.keys() if plan.packages else requested
    if need.build == "git":
        urls = (item.url or "" for item in plan.active_requirements.direct)
        has_git = any(p.kind == "vcs" for p in plan.packages) or any("git+" in url for url in urls)
        return "a git requirement" if has_git else None
    # The tool stays with what it has built, for the next build and for its runtime libraries.
    was_used = (goal.config.build_tools or {}).get(need.name) is not None
    if was_used or (need.build and is_installed and any(p.built_for for p in plan.packages)):
        return "a source build"
    users = [name for name in need.installed if name in present]
    users += [name for name in need.requested if name in requested and name in present]
    return users[0] if users else None


def needs_python_headers(plan: Plan, goal: Goal) -> str | None:
    """Returns a package of the plan that compiles against Python's headers when it runs."""
    needs = (need for need in goal.tables.tool_needs if need.python_headers)
    return next((name for need in needs for name in need.installed if name in plan.versions), None)


def hardware_for(plan: Plan, goal: Goal) -> tuple[Facts, Selection]:
    """Returns the facts that a tool's row is chosen by, and the GPUs that they describe.

    Without torch, they are those of the torch that this machine would get.
    """
    if plan.build is not None and goal.selection is not None:
        return facts_of(goal, plan.build, {}), goal.selection
    constraints = TorchConstraints(goal.request.backend, archs=goal.request.arch_names)
    try:
        selection = select(goal.host, constraints, goal.tables)
    except InstallError:
        selection = Selection("cpu", constraints)
    build = next(iter(selection.builds), None)
    facts = facts_of(goal._replace(archs=selection.archs), build, {})
    return {"backend": "cpu", **facts, "no_torch": True}, selection


def fitting_rows(name: str, facts: Facts, goal: Goal) -> list[ToolRow]:
    """Returns the rows of a tool whose condition is true, with the user's own first."""
    tables = goal.tables
    rows = [row for row in tables.tools if row.name == name and evaluate(row.when, facts)]
    return sorted(rows, key=lambda row: row.id not in tables.users_tools)


def candidates_for(name: str, facts: Facts, goal: Goal) -> list[LockedTool | ToolRow]:
    """Returns what may supply a tool, in order: the lock's or the bundle's, or else its rows."""
    offered = [tool for tool in goal.offered_tools if tool.name == name]
    if offered:
        is_bundled = goal.config.bundle is not None
        return [tool for tool in offered if is_bundled or not _switched_off(tool.row, goal)]
    return [row for row in fitting_rows(name, facts, goal) if not _switched_off(row, goal)]


def _switched_off(row: ToolRow, goal: Goal) -> str | None:
    """Returns the option by which a row is passed over, if it is."""
    if row.conda and goal.request.conda_channel == "none":
        return "--conda-channel none"
    if any(archive.url for archive in row.archives) and goal.request.tool_mirror == "none":
        return "--tool-mirror none"
    return None


def no_row_error(name: str, facts: Facts, goal: Goal) -> NoToolError:
    """Returns the error for a tool that has no candidate."""
    options = (_switched_off(row, goal) for row in fitting_rows(name, facts, goal))
    if listed := " and ".join(dict.fromkeys(filter(None, options))):
        message = f"Every source of the tool {name} is switched off by {listed}."
        return NoToolError(message, "Give that option the address of a mirror instead.")
    return NoToolError(
        f"The tool {name} has no row for this machine ({goal.host.platform}, {facts['backend']}).",
        "Install it yourself and leave it out here, or describe it in a [[tool]] row of --rules.",
    )


def require_rows(plan: Plan, goal: Goal, installed: Mapping[str, LockedTool]) -> None:
    """Raises if a tool is asked for that nothing can supply, before anything is downloaded."""
    for name, reason in wanted_tools(plan, goal, installed).items():
        if not reason and not (name in installed and may_stay(installed[name], plan, goal)):
            facts, _ = hardware_for(plan, goal)
            if not candidates_for(name, facts, goal):
                raise no_row_error(name, facts, goal)


def basis_of(row: ToolRow, plan: Plan, goal: Goal) -> str:
    """Returns a checksum of what makes an installed tool be chosen again when it changes.

    The shipped rows are no part of it, so a newer installer moves a tool only under --upgrade.
    """
    tables = goal.tables
    rows = [each for each in tables.tools if each.name == row.name]
    own = [_without_addresses(each) for each in rows if each.id in tables.users_tools]
    tested = {fact for each in rows for fact in facts_named(each.when)}
    facts = facts_of(goal, plan.build, {})
    hardware = [facts.get(fact) for fact in ("backend", "toolkit") if fact in tested]
    return checksum(own, hardware, goal.python.short if row.requirements else "")


def _without_addresses(row: ToolRow) -> ToolRow:
    return row._replace(archives=tuple(archive._replace(url="") for archive in row.archives))


def may_stay(tool: LockedTool, plan: Plan, goal: Goal) -> bool:
    """Whether an installed tool is still the right one, unless it is being upgraded."""
    offered = [each.contents for each in goal.offered_tools if each.name == tool.name]
    return tool.contents in offered if offered else tool.basis == basis_of(tool.row, plan, goal)


def is_upgraded(name: str, goal: Goal) -> bool:
    """Whether this run is to look for a newer release of a tool."""
    return goal.upgrade.allows(normalize(name))


def tools_to_change(plan: Plan, goal: Goal, inventory: Inventory) -> Iterator[str]:
    """Yields the tools of a saved plan that are to be installed, chosen again or removed."""
    installed = {tool.name: tool for tool in plan.tools}
    wanted = wanted_tools(plan, goal, installed)
    for name, reason in wanted.items():
        tool = installed.get(name)
        if tool is None:
            is_retried = goal.config.retry_optional or is_upgraded(name, goal)
            if not reason or (name in plan.missing_tools and is_retried):
                yield name
        elif component_name(name) not in inventory.components or not may_stay(tool, plan, goal):
            yield name
    expected = set(map(component_name, wanted.keys() & installed.keys()))
    for name, dist in inventory.components.items():
        if is_tool(dist) and name not in expected:
            yield name

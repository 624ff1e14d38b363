"""Words what a run says about native tools."""

from collections.abc import Iterator

from studio_installer.model.goal import Goal
from studio_installer.model.plan import Plan
from studio_installer.model.results import Caution, Decision, Notice
from studio_installer.model.tools import LockedTool
from studio_installer.model.wording import human_size


def about_new_tool(tool: LockedTool, lack: str | None, verb: str = "is") -> Decision:
    """Announces a tool with its size. `lack` says why the machine's own would not do."""
    size = f" ({human_size(tool.size)})" if tool.size else ""
    title = " ".join(filter(None, ["The tool", tool.name, tool.version])) + size
    if not tool.reason:
        return Decision("tool", f"{title} {verb} installed.")
    why = f"{tool.reason} needs it, and this machine has none that works"
    return Decision("tool", f"{title} {verb} supplied: {why}" + (f" ({lack})." if lack else "."))


def tool_notices(plan: Plan, goal: Goal, earlier: Plan) -> Iterator[Notice]:
    """Yields notices of the tools that are missing or gone, or that a lock has overruled."""
    for name, why in plan.missing_tools.items():
        yield Caution("tool", f"{name} is missing: {why} (--retry-optional tries again.)")
    names = {tool.name for tool in plan.tools}
    for tool in earlier.tools:
        if tool.name not in names:
            yield Decision("tool", f"The tool {tool.name} {tool.version} is removed.")
    for tool in plan.tools:
        if tool.name in goal.config.removal.tools:
            why = f"{tool.reason} needs it" if tool.reason else "the studio or --with asks for it"
            yield Decision("tool", f"{tool.name} stays, as {why}. `--tool none` does without it.")
    if goal.inputs.lock is None:
        return
    locked = {file.sha256 for tool in goal.offered_tools for file in tool.files}
    for row in goal.tables.tools:
        is_locked = any(tool.row.id == row.id for tool in goal.offered_tools)
        differs = not locked.issuperset(archive.sha256 for archive in row.archives)
        if row.id in goal.tables.users_tools and is_locked and differs:
            message = f"The row {row.id} has changed since {goal.inputs.lock.path} was written."
            yield Caution("lock-stale", f"{message} {row.name} is installed as it is locked.")

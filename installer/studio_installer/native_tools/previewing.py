"""Works out which native tools an install, a lock or a bundle would get. Nothing is installed."""

from collections.abc import Iterator, Sequence

from studio_installer.builds.finding_tools import find_toolchain
from studio_installer.builds.needs import has_toolkit
from studio_installer.index import Index
from studio_installer.model.errors import InstallError
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.plan import Plan
from studio_installer.model.tables import ToolRow
from studio_installer.model.tools import LockedTool
from studio_installer.native_tools import wishes
from studio_installer.native_tools.checking import failure_of_machines_own
from studio_installer.native_tools.notices import about_new_tool
from studio_installer.native_tools.providing import ROW_FAILURES
from studio_installer.native_tools.sources import ToolSources
from studio_installer.util.run import Run


def preview_tools(
    plan: Plan, goal: Goal, current: CurrentState, index: Index, run: Run
) -> tuple[Plan, int]:
    """Returns the plan with the tools that an install would try first, and their download size."""
    state = current.saved.state
    installed = {tool.name: tool for tool in state.resolution.plan.tools} if state else {}
    wanted = _for_builds(plan, goal, run) | wishes.wanted_tools(plan, goal, installed)
    sources = ToolSources(wishes.hardware_for(plan, goal)[0], goal, index, run)
    venv = current.venv if current.scaffold.python else None
    tools, missing, download = [], {}, 0
    for name, reason in wanted.items():
        old = installed.get(name)
        if old and wishes.may_stay(old, plan, goal) and not wishes.is_upgraded(name, goal):
            tools.append(old)
            continue
        lack = None
        if reason and old is None and not goal.config.host_file:
            lack = failure_of_machines_own(name, plan, goal, venv, run)
            if lack is None and not _is_for_builds(name, goal):
                continue
        try:
            tool = sources.with_sizes(next(locked_rows(name, reason, sources)))
        except InstallError as error:
            if not reason:
                raise
            missing[name] = f"{reason} needs it, and it cannot be supplied: {error.message}"
            continue
        tools.append(tool)
        if old is None or old.contents != tool.contents:
            download += sources.bytes_to_download(tool)
            run.events.notify([about_new_tool(tool, lack, "would be")])
    return plan._replace(tools=tuple(tools), missing_tools=missing), download


def locked_rows(
    name: str, reason: str, sources: ToolSources, earlier: Sequence[LockedTool] = ()
) -> Iterator[LockedTool]:
    """Yields each candidate for a tool whose files are known. Raises if there is none.

    A row of wheels or conda packages that is unchanged in `earlier` is not resolved again.
    """
    failures = []
    candidates = wishes.candidates_for(name, sources.facts, sources.goal)
    for candidate in candidates:
        try:
            same = (tool for tool in earlier if tool.row == candidate)
            tool = next(same, None) or sources.locked(candidate)
        except ROW_FAILURES as error:
            row: ToolRow = candidate.row if isinstance(candidate, LockedTool) else candidate
            sources.run.events.log(f"the row {row.id} failed: {error.message}")
            failures.append(error)
        else:
            yield tool._replace(reason=reason)
    if len(failures) == len(candidates):
        raise failures[0] if failures else wishes.no_row_error(name, sources.facts, sources.goal)


def _is_for_builds(name: str, goal: Goal) -> bool:
    return any(need.name == name and need.build == "cuda" for need in goal.tables.tool_needs)


def _for_builds(plan: Plan, goal: Goal, run: Run) -> dict[str, str]:
    """Returns the tool that a known CUDA extension's source build would need on this machine."""
    tables = goal.tables
    variant = tables.variant_named(plan.build.variant) if plan.build else None
    if variant is None or not variant.toolkit or goal.config.build_tools is None:
        return {}
    sources = (p for p in plan.packages if not (p.is_wheel or p.built_for or p.kind == "adopted"))
    rows = filter(None, (tables.extension_named(package.name) for package in sources))
    compiles = any(row.compiles for row in rows)
    if not (compiles and tables.backend_named(variant.backend).toolkit_variable):
        return {}
    if has_toolkit(variant.toolkit, find_toolchain(run.child_environment)):
        return {}
    return {need.name: "a source build" for need in tables.tool_needs if need.build == "cuda"}

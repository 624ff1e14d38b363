"""Runs a tool's `verify` command: on the venv's copy of the tool, or on the machine's own."""

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from studio_installer.model.credentials import redact
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.layout import SCRIPTS, Venv
from studio_installer.model.plan import Plan
from studio_installer.model.tables import ToolRow
from studio_installer.model.tools import LockedTool
from studio_installer.model.wording import filled_in
from studio_installer.native_tools.notices import about_new_tool
from studio_installer.native_tools.wishes import (
    candidates_for,
    fitting_rows,
    hardware_for,
    require_rows,
    wanted_tools,
)
from studio_installer.util.locations import constraints_folder
from studio_installer.util.process import describe_exit, run_process
from studio_installer.util.run import Run

_SLOW_FACTOR = 3


def waits_for_gpu(row: ToolRow, plan: Plan, goal: Goal) -> bool:
    """Whether a row's check needs a GPU that cannot be tried here, as on a login node."""
    facts, selection = hardware_for(plan, goal)
    is_gone = facts["backend"] != selection.backend
    return row.own_device and bool(is_gone or selection.unverified or selection.refusal)


def failure_of_tool(tool: LockedTool, plan: Plan, goal: Goal, venv: Venv, run: Run) -> str | None:
    """Returns why an installed tool fails its check, or None."""
    if not tool.row.verify or waits_for_gpu(tool.row, plan, goal):
        return None
    return _failure(tool.row, venv.root / tool.folder, goal, venv, run)


def failure_of_machines_own(
    name: str, plan: Plan, goal: Goal, venv: Venv | None, run: Run
) -> str | None:
    """Returns why the machine's own tool fails the check of the tool's first row, or None."""
    facts, _ = hardware_for(plan, goal)
    rows = [*fitting_rows(name, facts, goal), *(r for r in goal.tables.tools if r.name == name)]
    return _failure(rows[0], None, goal, venv, run) if rows and rows[0].verify else None


def failing_tools(plan: Plan, goal: Goal, venv: Venv, run: Run) -> Iterator[tuple[str, str]]:
    """Yields each tool of a saved plan that fails now, be it the venv's or the machine's own."""
    installed = {tool.name: tool for tool in plan.tools}
    for name in wanted_tools(plan, goal, installed):
        if name in installed:
            failure = failure_of_tool(installed[name], plan, goal, venv, run)
        elif name in plan.missing_tools:
            continue
        else:
            failure = failure_of_machines_own(name, plan, goal, venv, run)
        if failure:
            yield name, failure


def unresolved_tools(
    draft: Plan, goal: Goal, current: CurrentState, run: Run
) -> Iterator[LockedTool]:
    """Yields the first row of each tool that an install would supply, without asking any source."""
    require_rows(draft, goal, {})
    for name, reason in wanted_tools(draft, goal, {}).items():
        lack = None
        if reason and not goal.config.host_file:
            venv = current.venv if current.scaffold.python else None
            if (lack := failure_of_machines_own(name, draft, goal, venv, run)) is None:
                continue
        facts, _ = hardware_for(draft, goal)
        for first in candidates_for(name, facts, goal)[:1]:
            tool = first if isinstance(first, LockedTool) else LockedTool(first, first.version, ())
            run.events.notify([about_new_tool(tool._replace(reason=reason), lack, "would be")])
            yield tool


def _failure(
    row: ToolRow, folder: Path | None, goal: Goal, venv: Venv | None, run: Run
) -> str | None:
    run.events.working_on(f"trying {row.name}")
    values = {"tool": str(folder or ""), "checks": str(constraints_folder() / "tool_checks")}
    name, *arguments = (filled_in(word, values) for word in shlex.split(row.verify))
    env = run.child_environment | {"PYTHONDONTWRITEBYTECODE": "1"}
    if venv is not None:
        env["PATH"] = os.pathsep.join([str(venv.root / SCRIPTS), env.get("PATH", "")])
        env["VIRTUAL_ENV"] = str(venv.root)
    if name == "python":
        program: str | None = str(venv.python) if venv else goal.python.base
    else:
        program = shutil.which(name, path=env.get("PATH", ""))
    if program is None:
        return f"there is no program {name}"
    seconds = _SLOW_FACTOR * goal.config.probe_timeout
    status, output = run_process(
        [program, *arguments], env=env, cwd=run.new_folder(), cancel=run.cancel, timeout=seconds
    )
    run.events.log(f"$ {row.verify}\n{output[-20000:]}")
    if status is None:
        return f"its check did not end within {seconds:g} seconds"
    last_line = redact(output).strip().rpartition("\n")[2][:300].rstrip(".")
    return (last_line or f"its check ended with {describe_exit(status)}") if status else None

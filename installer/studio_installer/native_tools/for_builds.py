"""Supplies a tool to source builds, which run before the venv has it, or before there is a venv."""

import os
from pathlib import Path

from studio_installer.index import index_for
from studio_installer.model.errors import InstallError, NoToolError, VerificationError
from studio_installer.model.goal import CurrentState, ToolNeededError
from studio_installer.model.layout import SCRIPTS, Venv
from studio_installer.model.tools import LockedTool, component_name
from studio_installer.native_tools import wishes
from studio_installer.native_tools.checking import failure_of_tool
from studio_installer.native_tools.providing import ROW_FAILURES
from studio_installer.native_tools.sources import ToolSources
from studio_installer.native_tools.staging import stage_tool, variables_of
from studio_installer.util.files import walk
from studio_installer.util.run import Run
from studio_installer.uv.venvs import create_venv


def supply_for_builds(
    need: ToolNeededError, current: CurrentState, run: Run
) -> dict[str, str] | None:
    """Returns the variables that give builds a tool, or None, with a warning, if none can be had.

    Unless the venv has the tool, it is installed into a scratch venv, from files that the real venv
    then finds in the cache.
    """
    plan, goal, state = need.plan, need.goal, current.saved.state
    is_whole = component_name(need.name) in current.inventory.components.keys() - {
        *current.inventory.damaged
    }
    for tool in state.resolution.plan.tools if state and is_whole else ():
        if current.venv and tool.name == need.name and wishes.may_stay(tool, plan, goal):
            return _variables(tool, current.venv.root, run)
    facts, _ = wishes.hardware_for(plan, goal)
    try:
        return _from_first_row(need, ToolSources(facts, goal, index_for(goal, current, run), run))
    except (*ROW_FAILURES, NoToolError) as error:
        run.events.warning("tool", f"{need.message} It could not be supplied: {error.message}")
        return None


def _from_first_row(need: ToolNeededError, sources: ToolSources) -> dict[str, str]:
    goal, run = need.goal, sources.run
    failures: list[InstallError] = []
    for candidate in wishes.candidates_for(need.name, sources.facts, goal):
        run.events.decision("build", f"Fetching {need.name} first, as a source build needs it.")
        venv = Venv(run.new_folder())
        try:
            tool = sources.with_sizes(sources.locked(candidate))
            create_venv(venv.root, goal.python, run)
            stage_tool(tool, venv.root, venv.root, set(walk(venv.root)), sources)
            if failure := failure_of_tool(tool, need.plan, goal, venv, run):
                raise VerificationError(f"It fails its check: {failure}.", "See the log.")
        except ROW_FAILURES as error:
            failures.append(error)
        else:
            return _variables(tool, venv.root, run)
    raise failures[0] if failures else wishes.no_row_error(need.name, sources.facts, goal)


def _variables(tool: LockedTool, root: Path, run: Run) -> dict[str, str]:
    path = os.pathsep.join([str(root / SCRIPTS), run.child_environment.get("PATH", "")])
    return variables_of(tool, root) | {"PATH": path}

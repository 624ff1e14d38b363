"""Chooses the native tools that a published lock or a bundle brings to other machines."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from studio_installer.model.errors import InstallError, NoToolError
from studio_installer.model.plan import Plan
from studio_installer.model.tools import LockedTool
from studio_installer.native_tools import wishes
from studio_installer.native_tools.previewing import locked_rows
from studio_installer.native_tools.providing import ROW_FAILURES
from studio_installer.native_tools.sources import ToolSources


def tools_to_lock(
    plan: Plan, earlier: Sequence[LockedTool], sources: ToolSources
) -> Iterator[LockedTool]:
    """Yields every row that may serve a machine, as only that machine can tell which one works.

    A row keeps the files that it has in `earlier`, unless it has changed or is being upgraded.
    """
    goal = sources.goal
    for name, reason in wishes.wanted_tools(plan, goal, {}).items():
        kept = () if wishes.is_upgraded(name, goal) else earlier
        try:
            yield from locked_rows(name, reason, sources, kept)
        except (*ROW_FAILURES, NoToolError) as error:
            if not reason:
                raise
            # A machine that lacks it then takes it from the rows of its own installer.
            sources.run.events.log(f"{name} is not locked: {error.message}")


def tools_to_bundle(
    plan: Plan, tested: Sequence[LockedTool], sources: ToolSources
) -> Iterator[tuple[LockedTool, list[Path]]]:
    """Yields one row of each tool with its fetched files: the tested one, or the first to be had.

    A tool that the stack needs is included, as the other machine may lack it.
    """
    goal = sources.goal
    for name, reason in wishes.wanted_tools(plan, goal, {}).items():
        # A bundle has only wheels, so nothing is built from it.
        if reason and any(need.name == name and need.build for need in goal.tables.tool_needs):
            continue
        fitting = {row.id for row in wishes.fitting_rows(name, sources.facts, goal)}
        kept = [
            tool._replace(reason=reason)
            for tool in tested
            if tool.row.id in fitting and wishes.may_stay(tool, plan, goal)
        ]
        try:
            yield _first_to_be_had(
                [] if wishes.is_upgraded(name, goal) else kept, name, reason, sources
            )
        except (*ROW_FAILURES, NoToolError) as error:
            if not reason:
                raise
            message = f"The bundle lacks {name}, which {reason} needs on a machine without one."
            sources.run.events.warning("tool", f"{message} {error.message}")


def _first_to_be_had(
    kept: Sequence[LockedTool], name: str, reason: str, sources: ToolSources
) -> tuple[LockedTool, list[Path]]:
    failures: list[InstallError] = []
    for tool in kept or locked_rows(name, reason, sources):
        try:
            return sources.with_sizes(tool), sources.fetch(tool)
        except ROW_FAILURES as error:
            failures.append(error)
    raise failures[0]

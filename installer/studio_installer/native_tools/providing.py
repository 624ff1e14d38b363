"""Brings the native tools of a venv to what is wanted, inside its transaction."""

from collections.abc import Callable, Iterable, Mapping

from studio_installer.components.publishing import replace_component
from studio_installer.index import Index
from studio_installer.model.attempt import Applied
from studio_installer.model.errors import (
    ConflictError,
    InputError,
    InstallError,
    NetworkError,
    NoToolError,
    VerificationError,
)
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Dist, files_of
from studio_installer.model.layout import OWN_COMMAND, SCRIPTS
from studio_installer.model.plan import Plan
from studio_installer.model.state import DisplacedPackage
from studio_installer.model.tables import ToolRow
from studio_installer.model.tools import LockedTool, component_name, is_tool
from studio_installer.native_tools import wishes
from studio_installer.native_tools.checking import (
    failure_of_machines_own,
    failure_of_tool,
    waits_for_gpu,
)
from studio_installer.native_tools.notices import about_new_tool
from studio_installer.native_tools.sources import ToolSources
from studio_installer.native_tools.staging import stage_tool
from studio_installer.transaction import generations
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.files import list_folder, same_folder
from studio_installer.util.run import Run
from studio_installer.verify.recheck_rules import checks_to_repeat

ROW_FAILURES = (InputError, ConflictError, NetworkError, VerificationError)
"""After one of these, the tool's next row is tried. A full disk or a cancel ends the run."""


class ToolProvider:
    """Installs, checks, repairs and removes the tools for one plan. `applied` follows the venv."""

    def __init__(
        self,
        plan: Plan,
        applied: Applied,
        goal: Goal,
        current: CurrentState,
        index: Index,
        tx: VenvTransaction,
        run: Run,
        *,
        before_replacing: Callable[[], None],
    ) -> None:
        """`before_replacing` may raise, to keep a working tool from being taken away."""
        self.applied = applied
        self._plan, self._goal, self._current = plan, goal, current
        self._index, self._tx, self._run = index, tx, run
        self._before_replacing = before_replacing
        self._kept_for_rollback: Mapping[str, DisplacedPackage] = {}

    def provide(self) -> Plan:
        """Gives the venv the tools that are wanted, and returns the plan with them."""
        wanted = wishes.wanted_tools(self._plan, self._goal, self.applied.tools)
        self._remove_all_but(wanted)
        # A tool for builds comes before those that it may make needless, such as a C compiler.
        for name in sorted(
            wanted, key=lambda name: name not in (self._goal.config.build_tools or ())
        ):
            tool = self.applied.tools.get(name)
            is_settled = tool is None or wishes.may_stay(tool, self._plan, self._goal)
            if name not in self.applied.settled_tools or not is_settled:
                self._provide(name, wanted[name])
                self.applied = self.applied._replace(
                    settled_tools=self.applied.settled_tools | {name}
                )
        tools = (tool._replace(reason=wanted[name]) for name, tool in self.applied.tools.items())
        missing = {name: why for name, why in self.applied.missing_tools.items() if name in wanted}
        return self._plan._replace(
            tools=tuple(sorted(tools, key=lambda tool: tool.name)), missing_tools=missing
        )

    def restore(self, kept: Mapping[str, DisplacedPackage]) -> None:
        """Gives the venv exactly the plan's tools, from the copies `kept` for `rollback`."""
        self._kept_for_rollback = kept
        self._remove_all_but([tool.name for tool in self._plan.tools])
        for tool in self._plan.tools:
            self._install_and_check(tool, self._sources())
            self.applied = self.applied._replace(tools=self.applied.tools | {tool.name: tool})

    def _provide(self, name: str, reason: str) -> None:
        plan, goal, run = self._plan, self._goal, self._run
        old = self.applied.tools.get(name)
        staying = [old] if old and wishes.may_stay(old, plan, goal) else []
        lack = None
        if reason and old is None and name not in (goal.config.build_tools or ()):
            lack = failure_of_machines_own(name, plan, goal, self._tx.venv, run)
            if lack is None:
                return
        sources = self._sources()
        others = wishes.candidates_for(name, sources.facts, goal)
        in_order = [*others, *staying] if wishes.is_upgraded(name, goal) else [*staying, *others]
        try:
            tool = self._first_that_works(in_order, name, sources)
        except (*ROW_FAILURES, NoToolError) as error:
            if not reason:
                raise
            self._remove(name)
            why = f"{reason} needs it, and it could not be supplied: {error.message}"
            self.applied = self.applied._replace(
                missing_tools=self.applied.missing_tools | {name: " ".join(why.split())[:600]}
            )
            return
        if old is None or old.contents != tool.contents:
            run.events.notify([about_new_tool(tool._replace(reason=reason), lack)])
        tool = tool._replace(
            basis=wishes.basis_of(tool.row, plan, goal),
            is_unchecked=waits_for_gpu(tool.row, plan, goal),
        )
        self.applied = self.applied._replace(tools=self.applied.tools | {name: tool})

    def _first_that_works(
        self, candidates: Iterable[LockedTool | ToolRow], name: str, sources: ToolSources
    ) -> LockedTool:
        """Returns the first candidate that can be had and passes. Raises the first failure."""
        failures: list[tuple[str, InstallError]] = []
        for candidate in candidates:
            try:
                tool = self._install_and_check(sources.locked(candidate), sources)
            except ROW_FAILURES as error:
                row = candidate.row if isinstance(candidate, LockedTool) else candidate
                self._run.events.log(f"the row {row.id} failed: {error.message}")
                failures.append((row.id, error))
                continue
            for row_id, failure in failures:
                message = f"{name} comes from the row {tool.row.id}, as {row_id} failed."
                self._run.events.warning("tool", f"{message} {failure.message}")
            return tool
        raise failures[0][1] if failures else wishes.no_row_error(name, sources.facts, self._goal)

    def _install_and_check(self, tool: LockedTool, sources: ToolSources) -> LockedTool:
        is_in_place = self._is_in_place(tool)
        if is_in_place:
            tool = self.applied.tools[tool.name]
        else:
            self._run.events.stage("tools")
            tool = sources.with_sizes(tool)
            self._install(tool, sources)
        if is_in_place and not self._is_check_due(tool):
            return tool
        if failure := failure_of_tool(tool, self._plan, self._goal, self._tx.venv, self._run):
            # The next candidate is installed afresh, even if it has the same files.
            self._forget(tool.name)
            raise VerificationError(
                f"The tool {tool.name} {tool.version} fails its check: {failure}.",
                f"The log has all that `{tool.row.verify}` printed.",
            )
        return tool

    def _is_in_place(self, tool: LockedTool) -> bool:
        """Whether the venv has exactly this tool, undamaged."""
        applied, state = self.applied, self._current.saved.state
        old = applied.tools.get(tool.name)
        dist = applied.inventory.components.get(component_name(tool.name))
        if old is None or dist is None or old.contents != tool.contents:
            return False
        if tool.name in applied.changed_tools:
            return True
        # Conda packages contain the path that they were installed at.
        has_moved = bool(tool.row.conda and state and not same_folder(state.prefix, self._tx.root))
        is_overwritten = any(
            not dist.files.keys().isdisjoint(applied.inventory.dists[name].files)
            for name in applied.fresh & applied.inventory.dists.keys()
        )
        return not (dist.name in self._current.inventory.damaged or has_moved or is_overwritten)

    def _is_check_due(self, tool: LockedTool) -> bool:
        """Whether more has changed since an installed tool passed than that packages were added."""
        current, state = self._current, self._current.saved.state
        is_other_machine = state is None or checks_to_repeat(state, current.surroundings).everything
        has_changed = bool(current.inventory.problems or self.applied.displaced)
        return self._goal.config.deep or tool.is_unchecked or is_other_machine or has_changed

    def _install(self, tool: LockedTool, sources: ToolSources) -> None:
        tx, name = self._tx, component_name(tool.name)
        staging = tx.new_staging()
        kept, state = self._kept_for_rollback.get(name), self._current.saved.state
        has_moved = state is None or not same_folder(state.prefix, tx.root)
        is_usable = kept and kept.dist.site == self._goal.site and not has_moved
        dist = generations.restage(tx.venv, kept, tx.root / staging) if kept and is_usable else None
        if dist is None:
            dist = stage_tool(tool, tx.root / staging, tx.root, self._taken(name), sources)
        tx.record_own_files(dist.files, staging)
        self._swap(tool.name, [dist], staging)
        self.applied = self.applied._replace(tools=self.applied.tools | {tool.name: tool})

    def _taken(self, component: str) -> set[str]:
        """Returns the programs in the venv that a tool must leave alone: all but its own."""
        inventory = self.applied.inventory
        present = {f"{SCRIPTS}/{name}" for name in list_folder(self._tx.root / SCRIPTS)}
        own = inventory.components[component].files if component in inventory.components else {}
        return {OWN_COMMAND, *present.difference(own), *files_of(inventory.dists.values())}

    def _remove_all_but(self, wanted: Iterable[str]) -> None:
        staying = set(map(component_name, wanted))
        names = {component_name(name): name for name in self.applied.tools}
        for name, dist in self.applied.inventory.components.items():
            if is_tool(dist):
                names.setdefault(name, name.removeprefix(component_name("")))
        for name in sorted(names.keys() - staying):
            self._remove(names[name])

    def _remove(self, name: str) -> None:
        if component_name(name) in self.applied.inventory.components:
            self._swap(name, [], self._tx.new_staging())
        self._forget(name)

    def _forget(self, name: str) -> None:
        tools = {other: tool for other, tool in self.applied.tools.items() if other != name}
        self.applied = self.applied._replace(tools=tools)

    def _swap(self, name: str, arriving: list[Dist], staging: str) -> None:
        component, before = component_name(name), self.applied
        leaving = before.inventory.components.get(component)
        is_original = leaving is not None and name not in before.changed_tools
        if is_original and component not in self._current.inventory.damaged:
            self._before_replacing()
        after, folder = replace_component(
            component, arriving, staging, before, self._goal.site, self._tx
        )
        displaced = (
            {component: DisplacedPackage(folder, leaving)} if leaving and is_original else {}
        )
        self.applied = after._replace(
            revision=after.revision + 1,
            changed_tools=after.changed_tools | {name},
            displaced=displaced | after.displaced,
        )

    def _sources(self) -> ToolSources:
        facts, _ = wishes.hardware_for(self._plan, self._goal)
        return ToolSources(facts, self._goal, self._index, self._run)

"""The tools stage: gives the venv its native tools, after its packages and before verification."""

from collections.abc import Mapping

from studio_installer.index import Index
from studio_installer.model.attempt import Applied
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.plan import Plan
from studio_installer.model.state import DisplacedPackage
from studio_installer.native_tools.providing import ToolProvider
from studio_installer.stages.running_jobs import require_idle
from studio_installer.transaction.journal import VenvTransaction
from studio_installer.util.run import Run


def provide_tools(
    plan: Plan,
    applied: Applied,
    goal: Goal,
    current: CurrentState,
    index: Index,
    tx: VenvTransaction,
    run: Run,
    kept: Mapping[str, DisplacedPackage] | None = None,
) -> tuple[Plan, Applied]:
    """Returns the plan with its tools, and the venv that has them.

    `rollback` passes what the previous generation has `kept`, and gets exactly the plan's tools.
    """

    def require_no_jobs() -> None:
        if not goal.config.even_if_running:
            require_idle(tx.venv, run, goal.config.seconds_for_jobs)

    provider = ToolProvider(
        plan, applied, goal, current, index, tx, run, before_replacing=require_no_jobs
    )
    if kept is None:
        plan = provider.provide()
    else:
        provider.restore(kept)
    return plan, provider.applied

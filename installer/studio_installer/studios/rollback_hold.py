"""Keeps a rollback in force, although the studio's files still ask for what was rolled back."""

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.goal import Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request
from studio_installer.model.request_edits import with_table_options
from studio_installer.model.requirements import ADDED, Requirement, Requirements
from studio_installer.model.state import CheckoutMove, State, UpdateHolds
from studio_installer.state.digests import checksum

_WARNING = (
    "The studio's packages are rolled back, and stay so until its files change. "
    "`update` or `upgrade` takes the newer ones again."
)


def holds_after_rollback(undone: State, restored: State, move: CheckoutMove | None) -> UpdateHolds:
    """Returns the holds for a venv that goes back. `move` is that of the code, if it goes too.

    A rollback that undoes an earlier rollback, or a user's own change, makes no new hold.
    """
    if move is not None:
        undoes_rollback = undone.update_holds.commit == move.before
        return restored.update_holds if undoes_rollback else UpdateHolds(commit=move.after)
    now, before = undone.resolution, restored.resolution
    files = _asked_by_files(now.inputs, now.request)
    earlier_files = _asked_by_files(before.inputs, before.request)
    is_users_change = now.request.users_own != before.request.users_own
    if is_users_change or earlier_files in (files, undone.update_holds.files):
        return restored.update_holds
    return UpdateHolds(files=files)


def with_rollback_held(goal: Goal) -> Goal:
    """Returns the goal with the venv's own inputs, if the files ask for what was rolled back."""
    config, now, held = goal.config, goal.inputs, goal.baseline
    holds = config.update_holds
    if not holds.files:
        return goal
    is_studio = config.project is not None and config.project.table is not None
    if held is None or not is_studio or _asked_by_files(now, goal.request) != holds.files:
        return goal._replace(config=config._replace(update_holds=holds._replace(files="")))
    added = now.requirements.only(_is_added)
    inputs = held.inputs._replace(
        requirements=_of_files(held.inputs).plus(added),
        warnings=(_WARNING,),
        build_constraints=now.build_constraints,
        build_needs=now.build_needs,
    )
    request = with_table_options(goal.request.users_own, held.request.table_options, config.given)
    return goal._replace(config=config._replace(request=request), inputs=inputs)


def _asked_by_files(inputs: Inputs, request: Request) -> str:
    lines = [(item.line, item.stamp) for item in _of_files(inputs).all]
    by_build = [(when, [item.line for item in more.all]) for when, more in inputs.by_build]
    asked = (lines, by_build, inputs.tools, request.table_options)
    return checksum(in_all_text(without_credentials, asked))


def _of_files(inputs: Inputs) -> Requirements:
    return inputs.requirements.only(lambda item: not _is_added(item))


def _is_added(requirement: Requirement) -> bool:
    return requirement.origin == ADDED

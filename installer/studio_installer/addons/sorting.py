"""Decides which of a studio's add-ons are enabled. Trying them is up to the caller."""

import re
from collections.abc import Callable, Iterable, Sequence

from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import (
    IN_DETAIL,
    ConflictError,
    InputError,
    InstallError,
    NetworkError,
    NoTorchError,
    OwnBuildError,
    VerificationError,
)
from studio_installer.model.goal import Goal
from studio_installer.model.requirements import Addon, Requirements
from studio_installer.state.digests import checksum

_REASON_SHOWN = 500


def may_be_addons_fault(error: InstallError) -> bool:
    """Whether an add-on can cause this kind of failure. It cannot fill the disk, or cancel."""
    kinds = (ConflictError, InputError, NetworkError, NoTorchError, VerificationError)
    return isinstance(error, kinds) and not isinstance(error, OwnBuildError)


def sort_out(goal: Goal, attempt: Callable[[Goal], object], failure: InstallError) -> Goal:
    """Leaves out the add-ons for which `attempt` raises, finding them by halving.

    The attempt with all of them has ended in `failure`, and the one with none has succeeded.
    """
    installed = enabled_lines(goal.baseline.inputs.addons if goal.baseline else ())
    untried = [addon for addon in goal.inputs.addons if addon.reason is None]
    # Of two that exclude each other, the earlier one stays.
    untried.sort(
        key=lambda addon: (installed.get(addon.name) != _lines(addon.requirements), addon.name)
    )
    failures = {frozenset(addon.name for addon in untried): failure}

    def failure_with(addons: Sequence[Addon]) -> InstallError | None:
        names = frozenset(addon.name for addon in addons)
        if names not in failures:
            try:
                attempt(goal.with_addons(addons))
            except InstallError as error:
                if not may_be_addons_fault(error):
                    raise
                failures[names] = error
        return failures.get(names)

    kept: list[Addon] = []
    left_out: dict[str, Addon] = {}
    groups = [untried]
    while groups:
        group = groups.pop(0)
        error = failure_with([*kept, *group])
        if error is None:
            kept += group
        elif len(group) > 1:
            groups[:0] = group[: len(group) // 2], group[len(group) // 2 :]
        elif isinstance(error, NetworkError) and group[0].name in installed:
            # An outage is no reason to uninstall an add-on that works.
            raise error
        else:
            left_out[group[0].name] = _left_out(group[0], error, goal)
    return goal.with_addons(left_out.get(addon.name, addon) for addon in goal.inputs.addons)


def with_earlier_verdicts(goal: Goal) -> Goal:
    """Leaves out again the add-ons that failed in an earlier run, if nothing has changed since."""
    config = goal.config
    if (
        goal.baseline is None
        or goal.upgrade.is_requested
        or config.retry_optional
        or config.checkout_move
    ):
        return goal
    now = _all_requirements(goal)
    failed = {
        each.name: each.reason for each in goal.baseline.inputs.addons if each.tried_with == now
    }
    return goal.with_addons(
        addon._replace(reason=failed[addon.name], tried_with=now) if addon.name in failed else addon
        for addon in goal.inputs.addons
    )


def verdicts_of(addons: Iterable[Addon]) -> dict[str, bool]:
    """Returns whether each add-on is enabled."""
    return {addon.name: addon.reason is None for addon in addons}


def enabled_lines(addons: Iterable[Addon]) -> dict[str, list[str]]:
    """Returns the requirements of each add-on that is enabled."""
    return {addon.name: _lines(addon.requirements) for addon in addons if addon.reason is None}


def _left_out(addon: Addon, error: InstallError, goal: Goal) -> Addon:
    # The reason is shown at every start, so it is one line, without the resolver's explanation.
    lines = (" ".join(line.split()) for line in error.message.partition(IN_DETAIL)[0].splitlines())
    ended = (line if line.endswith((".", ":")) else f"{line};" for line in lines if line)
    reason = re.sub(";$", ".", " ".join(ended))
    if folder := goal.config.project_folder:
        reason = re.sub(rf"{re.escape(str(folder))}[/\\]", "", reason)
    # What could not be downloaded is tried again by the next run.
    tried_with = "" if isinstance(error, NetworkError) else _all_requirements(goal)
    return addon._replace(reason=reason[:_REASON_SHOWN], tried_with=tried_with)


def _all_requirements(goal: Goal) -> str:
    inputs = goal.inputs
    addons = [(addon.name, _lines(addon.requirements)) for addon in inputs.addons]
    return checksum(_lines(inputs.requirements), inputs.verify, addons, goal.host.python_abi)


def _lines(requirements: Requirements) -> list[str]:
    return [without_credentials(item.line) for item in requirements.all]

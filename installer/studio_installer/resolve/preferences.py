"""What a choice of torch weighs: the packages that the user named, and the optional ones."""

import re
from collections.abc import Mapping, Set
from typing import NamedTuple

from studio_installer.model.goal import Goal
from studio_installer.model.plan import Plan
from studio_installer.resolve.torch_choice import MissingPackages
from studio_installer.torch.drafting import is_asked_for


class TorchPreferences(NamedTuple):
    """The names that count in one choice, by the preference that each belongs to."""

    named: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    prebuilt: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()


def preferences_of(goal: Goal, preferred: Mapping[str, str]) -> TorchPreferences:
    """Returns what may move the choice. Only what is newly asked for moves a working torch."""
    tables = goal.tables
    direct = [item for item in goal.inputs.requirements.direct if item.name and not item.url]
    rows = [row for row in tables.packages if not row.required and is_asked_for(row, goal)]
    compiling = {extension.name for extension in tables.extensions if extension.compiles}
    # These have no newer release to be had: they follow torch, are pinned, or stay as they are.
    pinned = (
        item.name
        for item in goal.inputs.requirements.all
        if item.optional or re.fullmatch(r"===?[^*,]+", item.specifier)
    )
    settled = {"torch", *tables.companions, *pinned, *preferred}
    names = {item.name for item in direct}
    preferences = TorchPreferences(
        named=frozenset(name for name in names - settled if not tables.is_runtime_package(name)),
        groups=frozenset(row.name for row in rows if row.group),
        prebuilt=frozenset(names & compiling),
        optional=frozenset(row.name for row in rows if not row.group),
    )
    if goal.kept_torch is None or goal.upgrade.allows("torch"):
        return preferences
    if goal.baseline is None:
        return TorchPreferences()
    earlier = {
        item.name for item in goal.baseline.plan.requirements.direct
    } | goal.baseline.plan.skipped.keys()
    extensions = {extension.name for extension in tables.extensions}
    return TorchPreferences(
        preferences.named - earlier - extensions,
        preferences.groups - earlier,
        preferences.prebuilt - earlier,
    )


def missing_packages(
    preferences: TorchPreferences, draft: Plan, present: Set[str], compiled: Set[str]
) -> MissingPackages:
    """Returns what a build lacks, given the packages that it has and those that it must compile."""
    applying = {item.name for item in draft.requirements.direct} | draft.skipped.keys()
    requested = [f"{name}, which --with asks for" for name in sorted(preferences.groups - present)]
    requested += [f"prebuilt {name}" for name in sorted(preferences.prebuilt & compiled)]
    return MissingPackages(
        tuple(requested), tuple(sorted((preferences.optional & applying) - present))
    )

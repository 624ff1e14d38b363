"""Collects the packages that influence the choice of torch: requested ones and optional ones."""

import re
from collections.abc import Mapping, Set
from typing import NamedTuple

from studio_installer.model.goal import Goal
from studio_installer.model.plan import Plan
from studio_installer.resolve.torch_choice import MissingPackages
from studio_installer.torch.drafting import is_asked_for


class TorchPreferences(NamedTuple):
    """The package names that influence the choice of torch, grouped by what is wanted of them.

    `named` should be at their newest release, `groups` (from `--with`) and `optional` (from the
    default stack) should be available, and `prebuilt` should have a wheel.
    """

    named: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    prebuilt: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()


def preferences_of(goal: Goal, preferred: Mapping[str, str]) -> TorchPreferences:
    """Returns the packages that influence the choice of torch.

    If the venv has a suitable torch that is not being upgraded, only newly requested packages
    count.
    """
    tables = goal.tables
    direct = [item for item in goal.inputs.requirements.direct if item.name and not item.url]
    rows = [row for row in tables.packages if not row.required and is_asked_for(row, goal)]
    compiling = {extension.name for extension in tables.extensions if extension.compiles}
    # These cannot be upgraded: they follow torch, are pinned, or keep their version.
    pinned = (
        item.name
        for item in goal.inputs.requirements.all
        if item.optional or re.fullmatch(r"===?[^*,]+", item.specifier)
    )
    fixed = {"torch", *tables.companions, *pinned, *preferred}
    names = {item.name for item in direct}
    preferences = TorchPreferences(
        named=frozenset(name for name in names - fixed if not tables.is_runtime_package(name)),
        groups=frozenset(row.name for row in rows if row.group),
        prebuilt=frozenset(names & compiling),
        optional=frozenset(row.name for row in rows if not row.group),
    )
    if goal.kept_torch is None or goal.upgrade.allows("torch"):
        return preferences
    if goal.baseline is None:
        return TorchPreferences()
    baseline = goal.baseline.plan
    earlier = {item.name for item in baseline.requirements.direct} | baseline.skipped.keys()
    extensions = {extension.name for extension in tables.extensions}
    return TorchPreferences(
        preferences.named - earlier - extensions,
        preferences.groups - earlier,
        preferences.prebuilt - earlier,
    )


def missing_packages(
    preferences: TorchPreferences, draft: Plan, present: Set[str], compiled: Set[str]
) -> MissingPackages:
    """Returns what a build lacks, given the available packages and those that need compiling."""
    applicable = {item.name for item in draft.requirements.direct} | draft.skipped.keys()
    requested = [f"{name}, which --with asks for" for name in sorted(preferences.groups - present)]
    requested += [f"prebuilt {name}" for name in sorted(preferences.prebuilt & compiled)]
    return MissingPackages(
        tuple(requested), tuple(sorted((preferences.optional & applicable) - present))
    )

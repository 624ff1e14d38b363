"""Checks a project's extras and groups (features), and finds the ones that select a backend.

For example, a project may have the extras `cpu` and `cu128`, each with a different torch index.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.goal import Goal
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.project import ExtraOrGroup, Workspace
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchBuild, TorchConstraints
from studio_installer.tables.lookups import backend_of_label
from studio_installer.torch.selection import ranked


class Target(NamedTuple):
    """The backend, and perhaps the variant, of torch that an index or an extra selects."""

    backend: str
    variant: str = ""


def features_named(extras: Iterable[str], groups: Iterable[str]) -> tuple[ExtraOrGroup, ...]:
    """Parses names of extras and groups. Each value may list several, separated by commas."""

    def names(values: Iterable[str]) -> list[str]:
        return [normalize(name.strip()) for value in values for name in value.split(",")]

    features = [ExtraOrGroup("extra", name) for name in names(extras)]
    return tuple(dict.fromkeys(features + [ExtraOrGroup("group", name) for name in names(groups)]))


def require_known(
    features: Iterable[ExtraOrGroup], known: Iterable[ExtraOrGroup], where: object
) -> None:
    """Raises for an extra or a group that is not among the known ones."""
    known = set(known)
    for feature in features:
        if feature in known:
            continue
        names = [each.name for each in known if each.kind == feature.kind]
        namesake = next((each for each in known if each.name == feature.name), None)
        fix = did_you_mean(feature.name, names) if names else f"It has no {feature.kind} at all."
        message = f"{where} has no {feature.kind} '{feature.name}'."
        raise InputError(message, f"Did you mean {namesake}?" if namesake else fix)


def require_compatible(features: Iterable[ExtraOrGroup], workspace: Workspace) -> None:
    """Raises if the project declares a conflict between any of these extras and groups."""
    chosen = set(features)
    for conflict in workspace.conflicts:
        both = sorted(conflict & chosen)
        if len(both) > 1:
            message = f"{workspace.project.file} says that {' and '.join(map(str, both))} conflict."
            raise InputError(message, "Choose one of them.")


def target_of_index(url: str, tables: Tables) -> Target | None:
    """Returns the backend and variant that an index serves, if its URL shows them."""
    label = url.rstrip("/").removesuffix("/simple").rpartition("/")[2].lower()
    if backend := backend_of_label(label, tables):
        return Target(backend, label)
    roots = {root.name for root in tables.index_roots if url.startswith(f"{root.url}/")}
    backends = {v.backend for v in tables.variants if v.index_path.partition("/")[0] in roots}
    return Target(backends.pop()) if len(backends) == 1 else None


def is_vendor_index(url: str, tables: Tables) -> bool:
    """Whether an index is on a vendor's server, which --torch-index-url can replace by a mirror."""
    return any(f"{url}/".startswith(f"{root.url}/") for root in tables.index_roots)


def backend_features(workspace: Workspace, tables: Tables) -> dict[ExtraOrGroup, Target]:
    """Returns the extras and groups that select a backend, each with its target.

    They are recognised by their torch index, by the label in their torch pin, or else by name.
    """
    in_conflict = {feature for conflict in workspace.conflicts for feature in conflict}
    found = {}
    has_own_index = False
    for project in workspace.selected:
        indexes = {
            source.feature: target_of_index(source.from_index.url, tables)
            for source in project.sources.get("torch", ())
            if source.from_index
        }
        for feature, lines in project.features.items():
            torch = [
                line
                for line in lines
                if isinstance(line, str) and requirement_name(line) == "torch"
            ]
            labels = re.findall(r"\d(?:\+|%2B)([\w.]+)", " ".join(torch))
            if torch or feature in in_conflict:
                labels.append(feature.name)
            targets = (indexes.get(feature), *(_target_of_word(label, tables) for label in labels))
            if target := next(filter(None, targets), None):
                found[feature] = target
                has_own_index |= feature in indexes
    # A single extra that pins its author's torch among other packages offers no choice of backend.
    return found if len(found) > 1 or has_own_index else {}


def features_for(
    backend: str, targets: Mapping[ExtraOrGroup, Target], tables: Tables
) -> list[ExtraOrGroup]:
    """Returns the features for a backend, or else for the one that its torch also serves."""
    for name in (backend, tables.backend_named(backend).also_serves):
        if fitting := [feature for feature, target in targets.items() if target.backend == name]:
            return fitting
    return []


def best_feature(
    goals: Mapping[ExtraOrGroup, Goal],
    targets: Mapping[ExtraOrGroup, Target],
    earlier: Sequence[ExtraOrGroup],
) -> ExtraOrGroup:
    """Chooses the feature that keeps the venv's torch, or else the one with the best torch build.

    In a tie, a feature that is named after the backend wins, and then one that includes the others'
    packages. `earlier` are the features that were chosen last time.
    """

    def best_build(feature: ExtraOrGroup) -> TorchBuild | None:
        selection = goals[feature].selection
        return selection.builds[0] if selection and selection.builds else None

    any_goal = next(iter(goals.values()))
    builds = [build for build in map(best_build, goals) if build]
    order = ranked(builds, any_goal.host, TorchConstraints(), any_goal.tables)

    def merit(feature: ExtraOrGroup) -> tuple[int, ...]:
        goal = goals[feature]
        build = best_build(feature)
        variant = targets[feature].variant
        kept = None if goal.upgrade.allows("torch") else goal.kept_torch
        return (
            kept is not None and (feature in earlier or kept.build.variant == variant),
            build is not None and variant in ("", build.variant),
            build is not None,
            -order.index(build) if build else 0,
            _target_of_word(feature.name, goal.tables) is not None,
            sum(_names(other) < _names(goal) for other in goals.values()),
        )

    return max(goals, key=merit)


def _names(goal: Goal) -> set[str]:
    return {item.name for item in goal.inputs.requirements.install}


def _target_of_word(word: str, tables: Tables) -> Target | None:
    """Returns the target for a backend's name, a vendor's name or a label such as `cu128`."""
    for backend in tables.backends:
        if word in (backend.name, backend.vendor):
            return Target(backend.name)
    # An extra's name has dashes where a label has dots.
    label = word.lower().replace("-", ".")
    name = backend_of_label(label, tables)
    return Target(name, label) if name else None

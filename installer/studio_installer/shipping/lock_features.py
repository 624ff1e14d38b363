"""Locks a project's optional extras and groups, for the users who request them.

They are resolved together with the rest, so every combination of them gets the same versions.
"""

from collections.abc import Callable, Sequence

from studio_installer.locks.machines import machine_of
from studio_installer.model.errors import ConflictError, InputError, NoTorchError
from studio_installer.model.goal import Config, CurrentState
from studio_installer.model.locks import LockedFeature, LockedMachine
from studio_installer.model.project import ExtraOrGroup
from studio_installer.project.features import backend_features, features_named, require_known
from studio_installer.shipping.lock_planning import MachinePlan, resolved_again
from studio_installer.stages.goal import read_goal
from studio_installer.util.run import Run


def optional_features(config: Config) -> list[ExtraOrGroup]:
    """Returns the extras and groups in a request, except for those that select a backend."""
    workspace, request = config.workspace, config.request
    if workspace is None:
        return []
    named = features_named(request.extras, request.dependency_groups)
    if not workspace.project.is_dynamic:
        require_known(named, workspace.features, workspace.project.file)
    return [each for each in named if each not in backend_features(workspace, config.tables)]


def plan_with_features(
    config: Config,
    optional: Sequence[ExtraOrGroup],
    plan_for: Callable[[Config], MachinePlan],
    run: Run,
) -> MachinePlan:
    """Plans for one machine, with as many of the optional features as it can have together."""
    try:
        return plan_for(config)
    except (ConflictError, NoTorchError, InputError):
        if not optional:
            raise
    planned = plan_for(_with_only([], optional, config))
    taken: list[ExtraOrGroup] = []
    for feature in optional:
        try:
            planned = plan_for(_with_only([*taken, feature], optional, config))
        except (ConflictError, NoTorchError, InputError) as error:
            run.events.warning(
                "lock-incomplete",
                f"For {config.host_file}, the lock lacks {feature}. {error.message}",
            )
        else:
            taken.append(feature)
    return planned


def locked_machine(
    planned: MachinePlan, optional: Sequence[ExtraOrGroup], run: Run
) -> LockedMachine:
    """Converts a plan to a machine's part of a lock, recording what each optional feature adds."""
    complete = machine_of(planned.plan, planned.goal)
    config = planned.goal.config
    taken = _optional_among(optional, config)
    if not taken:
        return complete

    def part_with(features: Sequence[ExtraOrGroup]) -> LockedMachine:
        goal = read_goal(
            _with_only(features, optional, config), CurrentState(planned.goal.host), run
        )
        return machine_of(resolved_again(planned, goal, planned.plan.versions, run), goal)

    def names(machine: LockedMachine) -> set[str]:
        return {package.name for package in machine.packages}

    base = part_with([])
    features = {}
    for feature in taken:
        part = part_with([feature])
        features[feature] = LockedFeature(
            required=tuple(name for name in part.required if name not in base.required),
            added=tuple(sorted((names(part) - names(base)) & names(complete))),
            extras_asked=part.extras_asked or (),
        )
    return complete._replace(
        required=base.required, extras_asked=base.extras_asked, features=features
    )


def _optional_among(optional: Sequence[ExtraOrGroup], config: Config) -> list[ExtraOrGroup]:
    """Returns the optional features that are still in this machine's request."""
    named = features_named(config.request.extras, config.request.dependency_groups)
    return [feature for feature in optional if feature in named]


def _with_only(
    wanted: Sequence[ExtraOrGroup], optional: Sequence[ExtraOrGroup], config: Config
) -> Config:
    """Returns the config with only the `wanted` optional features. Other features are kept."""
    named = features_named(config.request.extras, config.request.dependency_groups)
    features = [*(each for each in named if each not in optional), *wanted]
    request = config.request._replace(
        extras=tuple(each.name for each in features if each.kind == "extra"),
        dependency_groups=tuple(each.name for each in features if each.kind == "group"),
    )
    return config._replace(request=request)

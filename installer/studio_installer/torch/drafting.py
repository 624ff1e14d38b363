"""Drafts a plan for one torch build: the stack or the user's requirements, with rules applied."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from studio_installer.model.conditions import evaluate
from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.facts import Facts
from studio_installer.model.goal import Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedStack
from studio_installer.model.plan import Exclusion, Plan
from studio_installer.model.requirements import DEFAULT_STACK, Requirement, Requirements
from studio_installer.model.tables import Package, Rule
from studio_installer.model.torch import TorchBuild, TorchCandidate
from studio_installer.model.versions import satisfies
from studio_installer.requirements.lock_conflicts import not_locked, unmet_requirements
from studio_installer.tables import rules
from studio_installer.tables.tool_rows import asked_tools
from studio_installer.torch.constraints import lines_about_torch


def draft_plan(goal: Goal, build: TorchBuild | None, observed: Facts) -> Plan:
    """Returns a plan without packages, which lists what must be resolved for a torch build.

    Rules are evaluated on the facts predicted for the build, overridden by the `observed` ones.
    """
    facts = facts_of(goal, build, observed)
    fired = rules.fire(goal.tables, facts)
    overruled: list[str] = []
    if goal.inputs.lock is not None:
        # A lock's author has tested its versions, so built-in rules change them only by `skip`.
        built_in = [rule for rule in fired if rule.id not in goal.tables.users_rules]
        overruled = list(_lock_conflict_warnings(goal.inputs.lock, fired, built_in))
        fired = [
            rule._replace(add=(), pin=(), override=(), swap={}) if rule in built_in else rule
            for rule in fired
        ]
    exclusions = _exclusions(fired, facts, observed) | _excluded_by_project(goal.inputs)
    wanted = Requirements(install=_stack(goal, facts)).plus(goal.inputs.requirements)
    wanted = wanted.plus(requirements_of_matching_cases(goal.inputs, facts))
    enabled = (addon.requirements for addon in goal.inputs.addons if addon.reason is None)
    wanted = reduce(Requirements.plus, enabled, wanted).plus(_added_by(fired))
    wanted = wanted.plus(Requirements(install=_needed_by_tools(goal, wanted)))
    swaps = _swaps(fired, exclusions)
    names = {requirement.name for requirement in wanted.direct}
    wanted = wanted.plus(
        Requirements(install=tuple(swaps[name] for name in swaps if name in names))
    )
    # torch is chosen by `selection`, and is added only when the draft is resolved.
    wanted = wanted.only(lambda item: item.name not in exclusions and item.name != "torch")
    torch_limits = _torch_extras_and_hashes(goal) if build else ()
    return Plan(
        build=build,
        archs=goal.archs,
        facts=observed,
        requirements=wanted.plus(Requirements(constraints=torch_limits)),
        exclusions=tuple(exclusions.values()),
        swaps=swaps,
        env={name: value for rule in fired for name, value in rule.env.items()}
        | dict(goal.inputs.env),
        warnings=(
            *_warnings(goal, fired),
            *overruled,
            *map(_skipped_check_warning, goal.request.skip_checks),
        ),
        verify_commands=goal.request.verify or goal.inputs.verify,
        skipped_checks=goal.request.skip_checks,
        addons=goal.inputs.addons,
    )


def draft_for_lock(stack: LockedStack, goal: Goal) -> Plan:
    """Returns the draft for a lock's torch, with its observed facts if the venv has that build."""
    kept = goal.kept_torch
    if kept and stack.build and kept.build.version == stack.build.version:
        return draft_plan(goal, kept.build, kept.facts)
    return draft_plan(goal, stack.build, {})


def facts_of(goal: Goal, build: TorchBuild | None, observed: Facts) -> Facts:
    """Returns every fact that a condition can test."""
    facts = rules.facts_for(goal.host, build, goal.archs, observed, goal.tables)
    return facts | {"profile.flags": goal.inputs.profile_flags}


def requirements_of_matching_cases(inputs: Inputs, facts: Facts) -> Requirements:
    """Returns the requirements of the project's cases whose condition is true of these facts."""
    added = (requirements for when, requirements in inputs.by_build if evaluate(when, facts))
    return reduce(Requirements.plus, added, Requirements())


def requirements_excluding_build(build: TorchBuild, goal: Goal) -> list[Requirement]:
    """Returns the torch requirements that exclude a build, from the project's cases for it."""
    if not goal.inputs.by_build:
        return []
    lines = requirements_of_matching_cases(goal.inputs, facts_of(goal, build, {})).all
    return [
        item
        for item in lines
        if item.name == "torch" and not satisfies(build.version, item.specifier)
    ]


def torch_of(plan: Plan, goal: Goal) -> TorchCandidate | None:
    """Returns a plan's torch build with its wheel and predicted facts, as `Catalog` needs it."""
    if plan.build is None:
        return None
    return TorchCandidate(plan.build, plan.torch_file, facts=facts_of(goal, plan.build, {}))


def requested_specifiers(plan: Plan, lock: LockedStack | None = None) -> dict[str, str]:
    """Returns the combined version specifier of each requested package."""
    requirements = plan.requirements
    if lock is not None:
        locked = {package.name for package in lock.machine.packages}
        requirements = requirements.only(
            lambda item: item.origin == lock.path or item.name not in locked
        )
    limits: dict[str, list[str]] = {item.name or item.line: [] for item in requirements.direct}
    for item in requirements.direct + requirements.constraints:
        if item.name in limits and item.specifier:
            limits[item.name].append(item.specifier)
    for item in requirements.overrides:
        if item.name in limits:
            limits[item.name] = [item.specifier]
    torch = {"torch": f"=={plan.build.version}"} if plan.build else {}
    return torch | {name: ",".join(dict.fromkeys(parts)) for name, parts in limits.items()}


def _torch_extras_and_hashes(goal: Goal) -> tuple[Requirement, ...]:
    """Returns the extras and hashes of the user's torch requirements, which selection ignores."""
    return tuple(
        Requirement("torch", item.origin, extras=item.extras, hashes=item.allowed_hashes)
        for item in lines_about_torch(goal.inputs)
        if item.extras or item.allowed_hashes
    )


def _stack(goal: Goal, facts: Facts) -> tuple[Requirement, ...]:
    """Returns the requirements of the default stack and of the requested `--with` groups."""
    groups = goal.tables.group_names
    for group in goal.request.group_names:
        if group not in groups:
            raise InputError(f"Unknown group --with {group}.", did_you_mean(group, groups))
    # The user's own specifier or URL for a package replaces the stack's.
    user_specified = {
        item.name for item in goal.inputs.requirements.direct if item.specifier or item.url
    }
    return tuple(
        Requirement(
            package.name,
            f"--with {package.group}" if package.group else DEFAULT_STACK,
            package.version,
            optional=not package.required,
        )
        for package in goal.tables.packages
        if is_asked_for(package, goal)
        and package.name not in user_specified
        and evaluate(package.when, facts)
    )


def _needed_by_tools(goal: Goal, wanted: Requirements) -> tuple[Requirement, ...]:
    """Returns the packages that the requested native tools need, and that nothing else asks for."""
    tools = asked_tools(goal)
    present = {item.name for item in wanted.direct}
    return tuple(
        Requirement(name, f"the tool {need.name}")
        for need in goal.tables.tool_needs
        if need.name in tools
        for name in need.packages
        if name not in present
    )


def is_asked_for(package: Package, goal: Goal) -> bool:
    """Whether the request includes a package of the stack, regardless of its `when` condition."""
    if package.group:
        return package.group in goal.request.group_names
    return not goal.inputs.replaces_stack and package.name not in goal.request.removed


def _exclusions(fired: Sequence[Rule], facts: Facts, observed: Facts) -> dict[str, Exclusion]:
    """Returns the packages that `skip` and `swap` leave out. If both do, the skip's reason wins."""
    exclusions: dict[str, Exclusion] = {}
    for rule in sorted(fired, key=lambda rule: not rule.skip):
        for name in (*rule.skip, *rule.swap):
            grounds = rules.grounds(rule, facts, observed)
            exclusions.setdefault(name, Exclusion(name, "rule", rule.reason, rule.id, grounds))
    return exclusions


def _excluded_by_project(inputs: Inputs) -> dict[str, Exclusion]:
    return {
        name: Exclusion(name, "rule", f"{file} drops it.", "project", "[tool.uv] says so")
        for name, file in inputs.excluded.items()
        if name != "torch"
    }


def _added_by(fired: Sequence[Rule]) -> Requirements:
    """Returns the requirements from the rules' `add`, `pin` and `override` effects."""
    return Requirements(
        # An optional `add` is dropped by itself, while a rule's pins are dropped together.
        install=tuple(
            rules.rule_requirement(line, rule)._replace(rule=None)
            for rule in fired
            for line in rule.add
        ),
        constraints=tuple(
            rules.rule_requirement(line, rule) for rule in fired for line in rule.pin
        ),
        overrides=tuple(
            rules.rule_requirement(line, rule) for rule in fired for line in rule.override
        ),
    )


def _swaps(fired: Sequence[Rule], exclusions: Mapping[str, Exclusion]) -> dict[str, Requirement]:
    """Returns each swapped package's substitute, unless a rule skips either of them."""
    skipped = {name for rule in fired for name in rule.skip}
    swaps = {}
    for rule in fired:
        for name, line in rule.swap.items():
            substitute = rules.rule_requirement(line, rule)._replace(rule=None, optional=True)
            if name not in skipped and substitute.name not in exclusions:
                swaps[name] = substitute
    return swaps


def _warnings(goal: Goal, fired: Sequence[Rule]) -> Iterator[str]:
    """Yields the rules' `warn` messages, and a warning if they skip what the user requires."""
    for rule in fired:
        if rule.warn:
            yield f"{rule.reason} {rule.warn}"
    if goal.request.no_torch:
        return
    skipped_by = {name: rule for rule in reversed(fired) for name in rule.skip}
    for item in goal.inputs.requirements.direct:
        if item.name in skipped_by and not item.optional:
            reason = skipped_by[item.name].reason
            yield f"{item.name} is left out although {item.origin} asks for it. {reason}"


def _lock_conflict_warnings(
    stack: LockedStack, fired: Sequence[Rule], built_in: Sequence[Rule]
) -> Iterator[str]:
    """Yields a warning for each built-in or best-effort rule that a lock violates."""
    locked = {package.name for package in stack.machine.packages}
    for rule in fired:
        if rule not in built_in and not rule.best_effort:
            continue
        effects = _added_by([rule])
        unmet = [item.line for item in unmet_requirements(stack, effects)]
        if rule in built_in:
            unmet += [item.line for item in not_locked(stack.machine, effects.install)]
            swapped = sorted(rule.swap.keys() & locked)
            unmet += [f"{rule.swap[name]} in place of {name}" for name in swapped]
        if unmet:
            yield (
                f"{stack.path} goes against the rule '{rule.id}', which asks for "
                f"{', '.join(unmet)}. {rule.reason} --lock none resolves under the rules."
            )


def _skipped_check_warning(capability: str) -> str:
    return f"The check '{capability}' is skipped (--skip-check), so that is not proven."

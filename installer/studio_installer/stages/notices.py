"""Builds the notices about a run's plan and outcome, and the summary in its result."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from studio_installer.host import gpus
from studio_installer.model.facts import runtime_facts
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.host import NO_DRIVER, Host
from studio_installer.model.installed import Dist, Inventory, Problem
from studio_installer.model.layout import RUNTIME_PACKAGE
from studio_installer.model.plan import Changes, Exclusion, Held, Plan
from studio_installer.model.request_edits import request_as_options
from studio_installer.model.requirements import Requirement
from studio_installer.model.results import Caution, Change, Decision, Notice, PlanRow, Summary
from studio_installer.model.tables import Package, Tables
from studio_installer.model.torch import Selection, TorchBuild
from studio_installer.model.versions import satisfies
from studio_installer.stages.removal import reasons_to_stay
from studio_installer.torch import advice
from studio_installer.torch.compatibility import driver_floor
from studio_installer.torch.drafting import is_asked_for

_HOLDS_EXPLAINED = 3


def plan_notices(plan: Plan, goal: Goal, current: CurrentState) -> Iterator[Notice]:
    """Yields notices of the chosen and rejected torch builds, and warnings of inputs and rules."""
    build, selection, tables = plan.build, goal.selection, goal.tables
    if build is not None and selection is not None:
        is_kept = goal.kept_torch is not None and goal.kept_torch.build.version == build.version
        stays = is_kept and "torch" in current.inventory.dists
        backend = tables.backend_named(build.backend)
        reasons = () if stays else plan.passed_over
        yield Decision(
            "torch",
            advice.choice(
                build, selection.gpus, goal.host, backend, kept=stays, passed_over=reasons
            ),
        )
        yield from (Decision("rejected", line) for line in reasons[1:])
        yield from rejection_notices(selection, build, tables)
        for caution in _cautions(selection, build, goal.host, tables):
            yield Caution("hardware", caution)
    yield from (Decision("project", note) for note in goal.inputs.notes)
    yield from (Decision("step", f"Step: {name}") for name in goal.due_steps)
    yield from (Caution("input", warning) for warning in goal.inputs.warnings)
    yield from (Caution("rule", warning) for warning in plan.warnings)


def rejection_notices(
    selection: Selection, chosen: TorchBuild | None, tables: Tables
) -> list[Notice]:
    """Returns a notice for each better torch build, saying why it was not chosen."""
    return [
        Decision("rejected", line) for line in advice.rejections(selection.rejected, chosen, tables)
    ]


def summarize(
    plan: Plan,
    goal: Goal,
    current: CurrentState,
    changed: Iterable[str],
    problems: Iterable[Problem],
) -> Summary:
    """Returns the fields of the result for a final plan."""
    runtime = {name: goal.components[name] for name in goal.components.keys() & {RUNTIME_PACKAGE}}
    return Summary(
        build=plan.build,
        packages=plan.versions | runtime,
        skipped=_exclusions_to_report(plan, goal, current.inventory),
        changed=tuple(sorted(changed)),
        problems=tuple(problems),
        runtime=runtime_facts(plan.facts),
        venv=current.venv,
        held=plan.held,
        tools=plan.tools,
        addons=plan.addons,
        env=plan.env,
    )


def package_changes(
    before: Mapping[str, str], after: Mapping[str, str], reinstalled: Collection[str] = ()
) -> tuple[Change, ...]:
    """Returns the differences between two sets of versions, and the packages installed anew."""
    return tuple(
        Change(name, before.get(name), after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name) or name in reinstalled
    )


def request_notices(plan: Plan, goal: Goal, current: CurrentState) -> Iterator[Notice]:
    """Yields a confirmation of each change to the remembered request."""
    if current.saved.state is None:
        return
    before = list(request_as_options(current.saved.state.resolution.request))
    after = list(request_as_options(goal.request))
    for verb, options, others in (("Remembered", after, before), ("Forgotten", before, after)):
        if differing := [option for option in options if option not in others]:
            yield Decision("request", f"{verb}: {', '.join(differing)}")
    earlier = current.saved.state.resolution.plan.enabled_addons
    if new := [name for name in plan.enabled_addons if name not in earlier]:
        yield Decision("request", f"Add-ons enabled: {', '.join(new)}")
    for name in sorted(goal.config.removal.names):
        if reason := next(reasons_to_stay(name, plan), None):
            yield Decision("request", f"{name} stays, as {reason}.")


def outcome_notices(
    summary: Summary, plan: Plan, goal: Goal, current: CurrentState
) -> Iterator[Notice]:
    """Yields notices of what was left out, what is held back, and which versions change."""
    dists = current.inventory.dists
    for exclusion in summary.skipped:
        name, reason = exclusion.name, exclusion.reason
        if exclusion.cause != "rule":
            yield Caution("left-out", f"{name} is left out. {reason} (--upgrade tries again.)")
        elif not goal.request.no_torch:
            verb = "removed" if name in dists else "left out"
            yield Decision("rule", f"{name} is {verb}: {reason}", exclusion.rule)
    for addon in plan.addons:
        if addon.reason:
            again = " (--retry-optional tries again.)" if addon.tried_with else ""
            yield Caution("addon", f"The add-on {addon.name} is left out. {addon.reason}{again}")
    yield from (Caution("held", warning) for warning in _about_holds(plan.held))
    for pin in plan.requirements.limits:
        if pin.rule and pin.name in summary.packages:
            yield from _about_pin(pin, plan)
    yield from _about_replaced_manual_installs(summary, plan, dists)
    moved = [
        f"{name} {dists[name].version} -> {version}"
        for name, version in plan.versions.items()
        if name in dists and name in summary.changed and version != dists[name].version
    ]
    if moved:
        yield Decision("change", f"Replace: {', '.join(moved)}")


def tolerated_notices(problems: Iterable[Problem]) -> Iterator[Notice]:
    """Yields a warning for each problem of the user's own packages that cannot be repaired."""
    for kind, package, detail in problems:
        message = f"{package} is not in the lock, and could not be repaired: {detail}."
        if kind == "unmet-dependency":
            message += f" `--add {package}` resolves it with the rest."
        yield Caution("not-repaired", message)


def change_notices(changes: Changes, installed: Collection[str]) -> Iterator[Notice]:
    """Yields notices of what an install would add, repair and remove."""
    added = [f"{p.name} {p.version}".strip() for p in changes.install if p.name not in installed]
    for verb, names in (("Install", added), ("Repair", changes.repair), ("Remove", changes.remove)):
        if names:
            yield Decision("change", f"{verb}: {', '.join(sorted(names))}")


def plan_rows(changes: Changes, dists: Mapping[str, Dist]) -> tuple[PlanRow, ...]:
    """Returns the changes as rows for the table that `plan` prints."""
    rows = [PlanRow("repair", name, dists[name].version) for name in changes.repair]
    rows += [PlanRow("remove", name, dists[name].version) for name in changes.remove]
    for package in changes.install:
        if old := dists.get(package.name):
            rows.append(PlanRow("replace", package.name, f"{old.version} -> {package.version}"))
        else:
            rows.append(PlanRow("install", package.name, package.version))
    return tuple(sorted(rows))


def _about_holds(holds: Sequence[Held]) -> list[str]:
    """Returns a warning with the reason for each hold, or one warning for all if there are many."""
    again = "(--upgrade tries again.)"
    if len(holds) <= _HOLDS_EXPLAINED:
        return [f"{held.name} is held at {held.version}. {held.reason} {again}" for held in holds]
    listed = ", ".join(f"{held.name} at {held.version}" for held in holds)
    return [
        f"The newest releases failed verification, so these are held: {listed}. "
        f"`explain NAME` says why. {again}"
    ]


def _about_pin(pin: Requirement, plan: Plan) -> Iterator[Notice]:
    if plan.has_given_up(pin):
        yield Caution("rule", f"{pin.line} could not be met, though {pin.origin} asks for it.")
    elif "<" in pin.specifier or "==" in pin.specifier:
        yield Decision("rule", f"{pin.name} is held at {pin.specifier} by {pin.origin}.", pin.rule)


def _about_replaced_manual_installs(
    summary: Summary, plan: Plan, dists: Mapping[str, Dist]
) -> Iterator[Notice]:
    """Yields a warning for each version installed by hand that the locked version replaces.

    The warning says how to keep that version, or which requirement excludes it.
    """
    drifted = {problem.package for problem in summary.problems if problem.kind == "drift"}
    replaced = (drifted - plan.own_builds).intersection(summary.changed)
    for name in dists:
        if name not in replaced:
            continue
        version = dists[name].version
        if summary.packages.get(name) in (None, version):
            continue
        message = f"{name} {version} was installed by hand, and is replaced by the locked version."
        limits = (item for item in plan.active_requirements.all if item.name == name)
        limit = next((each for each in limits if not satisfies(version, each.specifier)), None)
        if limit:
            hint = f"It is outside {limit.specifier}, from {limit.origin}."
        else:
            option = f"--torch {version}" if name == "torch" else f"--add {name}=={version}"
            hint = f"`adopt` would have kept it. To have that version, run with {option}"
        yield Caution("replaced", f"{message} {hint}")


def _exclusions_to_report(plan: Plan, goal: Goal, inventory: Inventory) -> tuple[Exclusion, ...]:
    """Returns the exclusions to report: only those of packages that the user would expect.

    Rules also skip many packages that nobody asked for.
    """
    expected = {*inventory.dists, *(item.name for item in goal.inputs.requirements.direct)}
    expected.update(package.name for package in goal.tables.packages if _is_expected(package, goal))
    named = [exclusion for name, exclusion in plan.skipped.items() if name in expected]
    for exclusion in plan.given_up:
        if exclusion.cause == "unmet-pin":
            continue
        if exclusion.name not in plan.versions:
            named.append(exclusion)
        elif exclusion.key:
            # The package is installed from an index; only the requirement's URL was given up.
            named.append(exclusion._replace(name=exclusion.key))
    return tuple(named)


def _is_expected(package: Package, goal: Goal) -> bool:
    if package.name in goal.request.removed or goal.request.no_default_stack:
        return False
    is_everywhere = not package.group and not package.when
    if is_everywhere and not goal.request.no_torch:
        # This applies with the user's own requirements too, where it is often a dependency.
        return True
    is_for_some_hardware = not package.group and bool(package.when.keys() - {"no_torch"})
    return is_asked_for(package, goal) and not is_for_some_hardware


def _cautions(selection: Selection, build: TorchBuild, host: Host, tables: Tables) -> Iterator[str]:
    """Yields the warnings that go with a build on this host."""
    torch = f"torch {build.version}"
    constraints = selection.constraints
    if selection.refusal:
        yield f"{torch} stays, but: {selection.refusal.message} {selection.refusal.fix}"
    elif build.backend != selection.backend:
        yield (
            f"{torch} stays, though its GPU is not here. --backend {selection.backend} replaces it."
        )
    elif selection.unverified:
        yield f"{torch} is unverified on the GPU: {selection.unverified}."
    if constraints.preferred_variant not in ("", build.variant):
        named = constraints.preferred_variant
        yield f"Your files specify torch's +{named} build; this machine gets {torch}."
    variant = None if build.stands_in else tables.variant_named(build.variant)
    floor = driver_floor(variant, host, selection.archs, tables) if variant else None
    if floor and host.driver_of(tables.backend_named(build.backend).vendor) in (None, NO_DRIVER):
        yield f"The driver's version is unknown; {torch} needs {floor} or newer."
    if constraints.backend != "cpu":
        for warning in host.detection_warnings:
            yield advice.describe_detection_warning(warning, tables)
        yield from _about_each_gpu(selection, build, host, tables)


def _about_each_gpu(
    selection: Selection, build: TorchBuild, host: Host, tables: Tables
) -> Iterator[str]:
    backend = tables.backend_named(build.backend)
    backend_gpus = gpus.of_backend(backend, host)
    hidden = set(backend_gpus) - set(gpus.visible(backend_gpus, backend, host))
    for gpu in dict.fromkeys(host.gpus):
        if gpu.arch in build.serves or gpu in hidden:
            continue
        if backend.vendor is None:
            yield advice.cpu_only(gpu)
        elif gpu in selection.gpus:
            if gpu.arch is None:
                yield (
                    f"The architecture of {gpu} is unknown, so this build may not fit it. "
                    "Name it with --gpu."
                )
        elif not gpu.integrated and (gpu.arch or gpu in backend_gpus):
            yield f"{advice.named(gpu)} is left out: torch {build.version} has no kernels for it."

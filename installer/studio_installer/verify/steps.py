"""Builds the steps of a verification, and the environment in which the probe runs them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from studio_installer.model.conditions import evaluate
from studio_installer.model.evidence import Capability, ProbeTarget, Step
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.installed import Dist, Exports, Inventory
from studio_installer.model.plan import Plan
from studio_installer.model.tables import Mask, ProbeVariables, Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.torch.drafting import facts_of, requirements_of_matching_cases
from studio_installer.torch.goal_torch import tries_gpu
from studio_installer.venv.modules import main_modules, modules_of
from studio_installer.verify.capabilities import checks_for, packages_for, uses_for


class Steps(NamedTuple):
    """The steps of one verification, split between two processes that run in parallel."""

    main: list[Step]
    slow: list[Step]
    untried: Mapping[str, Capability] = {}

    @property
    def all(self) -> list[Step]:
        """The steps of both processes."""
        return [*self.main, *self.slow]

    @property
    def modules(self) -> list[str]:
        """The modules that the main steps import by name."""
        importing = (step for step in self.main if step.kind in ("import", "use", "command"))
        return [step.argument.partition(":")[0] for step in importing]


def torch_steps(tables: Tables) -> list[Step]:
    """Returns the steps that show that torch imports and computes."""
    return [
        Step(row.id, row.title, package="torch")
        for row in tables.probe_steps
        if row.phase == "first"
    ]


def named_by_user(plan: Plan, goal: Goal) -> list[str]:
    """Returns the packages that the user's files, `--add` or a profile ask to have verified."""
    cases = requirements_of_matching_cases(goal.inputs, facts_of(goal, plan.build, plan.facts))
    direct = goal.inputs.requirements.direct + cases.direct
    return packages_for(plan, (item for item in direct if item.name != "torch"))


def steps_for(
    plan: Plan,
    dists: Mapping[str, Dist],
    exports: Mapping[str, Exports],
    goal: Goal,
    also: Sequence[str],
) -> Steps:
    """Returns all steps of a verification: torch, imports, smoke scripts and commands.

    The packages in `also` are imported even though no requirement lists them.
    """
    tables = goal.tables
    smokes, untried = checks_for(plan, dists, goal)
    runs = [Step("run", f"running {line}", line, slow=True) for line in plan.verify_commands]
    imports = _imports(plan, dists, exports, tables, also)
    checks = [*imports, *uses_for(plan, dists, tables), *smokes, *runs]
    # A local project's commands must load, as people start it with them. A library's commands often
    # matter little.
    projects = {package.name for package in plan.packages if package.kind == "directory"}
    # A studio's users did not choose its libraries, and can do nothing about their commands.
    is_studio = goal.config.project is not None and goal.config.project.table is not None
    commands = [
        Step("command", f"loading the command {command} of {name}", entry, name, name in projects)
        for name in exports
        if name in projects or not is_studio
        for command, entry in exports[name].commands.items()
    ]
    if plan.build is None:
        return Steps([*checks, *commands], [], untried)
    on_gpu = tries_gpu(plan.build, goal.selection)
    # These conditions depend on the build alone, not on facts from an earlier probe.
    facts = facts_of(goal, plan.build, {})
    rows = [
        row
        for row in tables.probe_steps
        if evaluate(row.when, facts) and (on_gpu or not row.gpu_only)
    ]
    last = [Step(row.id, row.title, required=False) for row in rows if row.phase == "last"]
    slow_rows = [row for row in rows if row.phase == "slow"]
    lacks_facts = any(fact not in plan.facts for row in slow_rows for fact in row.facts)
    main = [*torch_steps(tables), *checks, *last, *commands]
    if not goal.config.deep and not (on_gpu and lacks_facts):
        return Steps(main, [], untried)
    slow = [Step(row.id, row.title, required=False, slow=True) for row in slow_rows]
    second = [*torch_steps(tables), *(step for step in main if step.parallel), *slow]
    return Steps([step for step in main if not step.parallel], second, untried)


def probe_target(
    plan: Plan,
    goal: Goal,
    current: CurrentState,
    environ: Mapping[str, str],
    *,
    read_only: bool = False,
) -> ProbeTarget:
    """Returns the Python, the device and the environment variables for the probe."""
    assert current.venv is not None
    tables, build = goal.tables, plan.build
    backend = tables.backend_named(build.backend if build else "cpu")
    target = ProbeTarget(
        python=current.venv.python,
        device=backend.device_type if tries_gpu(build, goal.selection) else "cpu",
        timeout=goal.config.probe_timeout,
        archs=goal.selection.archs if goal.selection else (),
        backends=tables.backends,
        torch_inside=None if _is_torch_a_checkout(build, current.inventory) else current.venv.root,
        option_facts={
            fact: names for row in tables.probe_steps for fact, names in row.options.items()
        },
        read_only=read_only,
    )
    saved_env = current.saved.state.resolution.plan.env if current.saved.state else {}
    target = _with_variables(target, tables.probe_variables, plan.env, saved_env, environ)
    return _with_gpu_mask(target, backend.masks[-1], environ) if backend.masks else target


def _with_variables(
    target: ProbeTarget,
    groups: Sequence[ProbeVariables],
    by_rules: Mapping[str, str],
    by_saved_rules: Iterable[str],
    environ: Mapping[str, str],
) -> ProbeTarget:
    env: dict[str, str] = {}
    unset: list[str] = []
    scratch: list[str] = []
    for group in groups:
        env |= group.set
        unset += group.unset
        scratch += group.scratch
    # As in the venv, a variable that the user has set wins over a rule's.
    env |= {name: value for name, value in by_rules.items() if name not in (*environ, *unset)}
    # Until commit, the venv's start-up hook still sets the variables of the saved plan.
    unset += [name for name in by_saved_rules if name not in environ]
    return target._replace(env=env, unset=tuple(unset), scratch=tuple(scratch))


def _with_gpu_mask(target: ProbeTarget, mask: Mask, environ: Mapping[str, str]) -> ProbeTarget:
    """Hides all GPUs for a run on the CPU, or else notes the variable that selects a GPU."""
    if not mask.variables:
        return target
    variable, *_ = mask.variables
    if target.device == "cpu" and mask.hide_all:
        # The probe must not touch a hung driver, or a card that this build does not support.
        return target._replace(env={**target.env, variable: mask.hide_all})
    values = [environ[name] for name in mask.variables if name in environ]
    users_mask = values[0].split(",") if values else []
    return target._replace(mask_variable=variable, mask_entries=tuple(users_mask))


def _imports(
    plan: Plan,
    dists: Mapping[str, Dist],
    exports: Mapping[str, Exports],
    tables: Tables,
    also: Sequence[str],
) -> Iterator[Step]:
    """Yields import steps for the requested packages, and for installed ones in the tables."""
    known = {package.name: package.imports for package in tables.packages}
    for name in dict.fromkeys([*known, *packages_for(plan, plan.requirements.direct), *also]):
        if name not in dists or name == "torch":
            continue
        export = exports.get(name, Exports())
        modules = known.get(name)
        if modules is None:
            modules = (*main_modules(name, export.source_paths), *modules_of(dists[name]))
        for module in modules:
            yield Step("import", f"importing {module}", module, name)
        if export.is_editable and not modules:
            # Some build backends install an editable as an import hook, which hides its modules.
            module = name.replace("-", "_")
            yield Step("import_if_found", f"importing {module}", module, name)


def _is_torch_a_checkout(build: TorchBuild | None, inventory: Inventory) -> bool:
    """Whether an adopted torch is an editable, whose code lies outside the venv."""
    dist = inventory.dists.get("torch")
    if build is None or build.provenance != "adopted" or dist is None:
        return False
    return f"{dist.site}/torch/__init__.py" not in dist.files

"""Sets up a plan's source builds: their build requirements, and the torch to build against."""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from studio_installer.builds.builder import Builder, BuildSetup, BuildTorch
from studio_installer.builds.needs import built_for
from studio_installer.host.detect import detect_host
from studio_installer.index import Catalog, CatalogLimits, Index, constraints_in
from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import Evidence
from studio_installer.model.goal import Goal, ToolNeededError
from studio_installer.model.installed import Inventory
from studio_installer.model.layout import Venv, site_packages
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tools import NO_TOOLS
from studio_installer.model.torch import TorchCandidate, TorchConstraints
from studio_installer.model.versions import public_version
from studio_installer.resolve.resolver import Resolver, ResolveTask
from studio_installer.resolve.torch_search import TorchSearch
from studio_installer.staging.fetching import UnpackJob, fetch_and_unpack
from studio_installer.tables.causes import cause_of
from studio_installer.torch.drafting import torch_of
from studio_installer.torch.selection import select
from studio_installer.util import interpreter
from studio_installer.util.run import Run
from studio_installer.uv.unpacking import Unpacker
from studio_installer.uv.venvs import create_venv
from studio_installer.verify.blame import blame


def builder_for(
    plan: Plan, goal: Goal, venv: Venv | None, inventory: Inventory, index: Index, run: Run
) -> Builder:
    """Returns a plan's builder. Nothing is detected or fetched until a build needs it."""

    python = interpreter.running() if goal.is_foreign else goal.python

    @cache
    def native_index() -> Index:
        if not goal.is_foreign:
            return index
        return index.for_host(detect_host(run.environ, python, goal.tables))

    @cache
    def catalog() -> Catalog:
        return Catalog(native_index(), goal.tables, None, limits=CatalogLimits(for_builds=True))

    setup = BuildSetup(
        python=python,
        catalog=catalog,
        constraints=constraints_in(index.settings.build_constraint_files, index, run)
        + goal.inputs.build_constraints,
        needs={**index.settings.build_needs, **goal.inputs.build_needs},
        tables=goal.tables,
        upgrade=goal.upgrade,
        may_step_back=not goal.request.no_fallback,
        supply=partial(_supplied, plan=plan, goal=goal),
        tools_sought=tuple(goal.config.build_tools or ()),
    )
    if plan.build is None:
        return Builder(setup, index, run)
    version = plan.build.version
    site = site_packages(python.short)

    def unpack(folder: Path) -> None:
        torch = _native_torch(plan, goal, native_index(), run)
        _unpack_torch(torch, folder, setup, native_index(), run)

    def torch_site() -> Path:
        installed = inventory.dists.get("torch")
        if venv and installed and installed.version == version and not inventory.damaged:
            return venv.root / site
        return run.shared_folder(f"torch {version}", unpack) / site

    torch = BuildTorch(plan.build, plan.archs, built_for(plan), torch_site)
    return Builder(setup._replace(torch=torch), index, run)


def _supplied(kind: str, plan: Plan, goal: Goal) -> Mapping[str, str] | None:
    """Returns the variables of the tool for a kind of build. Raises if it is yet to be fetched."""
    supplied = goal.config.build_tools
    name = next((need.name for need in goal.tables.tool_needs if need.build == kind), None)
    is_refused = NO_TOOLS in goal.request.tools and name not in goal.request.tools
    if supplied is None or name is None or is_refused or goal.config.host_file:
        return None
    if name not in supplied:
        raise ToolNeededError(name, plan, goal)
    return supplied[name]


def forget_failed_builds(
    plan: Plan, evidence: Evidence, applied: Applied, goal: Goal, index: Index, run: Run
) -> None:
    """Drops the cached wheel of each source build that failed verification.

    A build may omit features for which the machine lacked something at the time, so the next run
    builds it again.
    """
    at_fault: set[str] = set()
    # A library's command often fails for lack of an extra, which is not the build's fault.
    warned = (failure for failure in evidence.warned if failure.step.kind != "command")
    for failure in (*evidence.failures, *warned):
        cause = cause_of(failure, goal.host, goal.tables)
        is_temporary = failure.timed_out or (cause and (cause.shortage or cause.without_gpu))
        if not is_temporary:
            at_fault.update(blame(failure, applied.inventory.dists)[:1])
    for package in plan.packages:
        if package.name in at_fault & applied.fresh and not package.is_wheel:
            builder_for(plan, goal, None, applied.inventory, index, run).forget(package)


def _native_torch(plan: Plan, goal: Goal, index: Index, run: Run) -> TorchCandidate:
    """Returns the plan's torch or, if that cannot be installed here, the nearest CPU build."""
    torch = torch_of(plan, goal)
    assert torch is not None
    if torch.file is None or index.rank(torch.file.filename) is not None:
        return torch
    for specifier in (f"=={public_version(torch.build.version)}", ""):
        selection = select(
            index.host._replace(gpus=()), TorchConstraints("cpu", specifier), goal.tables
        )
        search = TorchSearch(index, selection, goal.tables, run)
        if candidate := next(search.candidates(), None):
            return candidate
    raise search.failure()


def _unpack_torch(
    torch: TorchCandidate, folder: Path, setup: BuildSetup, index: Index, run: Run
) -> None:
    """Unpacks torch and its dependencies into a folder. The install reuses the downloads."""
    run.events.decision(
        "build", f"Fetching torch {torch.build.version} first, as a build needs it."
    )
    python, tables = setup.python, setup.tables
    catalog = Catalog(index, tables, torch, limits=CatalogLimits(for_builds=True))
    builder = Builder(setup, index, run)
    wanted = Requirement("torch", "a build", f"=={torch.build.version}", torch.build.extras)
    resolver = Resolver(catalog, builder, tables, python.base, run)
    packages = resolver.resolve(ResolveTask(Requirements((wanted,))))
    # uv uses the install scheme of its Python, and only a venv's is the same on every system.
    venv = Venv(run.new_folder())
    create_venv(venv.root, python, run)
    job = UnpackJob(folder, site_packages(python.short), python, packages)
    fetch_and_unpack(
        job, Unpacker(folder, job.site, venv.python, tables, run), catalog, builder, run
    )

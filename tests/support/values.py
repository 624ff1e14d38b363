"""Small values of the model, for tests of pure decisions."""

from functools import cache
from pathlib import Path

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.evidence import Step, StepFailure
from studio_installer.model.goal import CurrentState, Goal, config_for
from studio_installer.model.host import Gpu, Host, Interpreter
from studio_installer.model.inputs import Inputs
from studio_installer.model.installed import Dist, Inventory, file_record
from studio_installer.model.layout import Venv
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.plan import Plan
from studio_installer.model.request import Request, RunOptions
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.state import Resolution, Saved, State
from studio_installer.model.surroundings import Shell
from studio_installer.model.torch import TorchBuild
from studio_installer.state.digests import verification_digest
from studio_installer.tables.loading import load_tables
from studio_installer.torch.drafting import draft_plan
from studio_installer.torch.goal_torch import (
    baseline_of,
    baseline_torch,
    tries_gpu,
    with_existing_torch,
    with_selection,
)
from studio_installer.util.locations import constraints_folder

SITE = "lib/site-packages"
PYTHON = Interpreter("3.12.4", "", "cpython", "x86_64", "2.35", "/env", "/usr/bin/python3")
CPU_HOST = Host("linux", "x86_64", "3.12", glibc="2.35")
GPU_HOST = CPU_HOST._replace(
    gpus=(Gpu("nvidia", "Card", "sm_89", False),), drivers={"nvidia": "580.1"}
)
CPU_BUILD = TorchBuild("cpu", "cpu", "2.13.0+cpu")
GPU_BUILD = TorchBuild("cuda", "cu130", "2.13.0+cu130", "pytorch/cu130", serves=("sm_89",))


@cache
def shipped_tables():
    return load_tables([constraints_folder()])


def dist(name, version="1.0", *files):
    paths = files or (f"{name.replace('-', '_')}/__init__.py",)
    records = {f"{SITE}/{path}": file_record(1, 1, "hash", 0o644) for path in paths}
    return Dist(name, version, f"{SITE}/{name}-{version}.dist-info", records)


def inventory(*dists, **fields):
    return Inventory({item.name: item for item in dists}, **fields)


def wheel(name, version="1.0", **fields):
    return LockedPackage(name, version, "wheel", **{"sha256": f"{name}-{version}", **fields})


def asking(*names, **fields):
    return tuple(Requirement(name, "a test", **fields) for name in names)


def listed(name, version, day=None, **fields):
    filename = f"{name}-{version}-py3-none-any.whl"
    return PackageFile(name, version, filename, "", upload_time=day)._replace(**fields)


def plan_of(*packages, asked=(), **fields):
    """A plan of these packages, each locked or only named, for the requirements `asked`."""
    locked = tuple(wheel(each) if isinstance(each, str) else each for each in packages)
    return Plan(packages=locked, requirements=Requirements(asked), **fields)


def import_of(package):
    return Step("import", f"importing {package}", package, package)


def failed_import(package, error="RuntimeError: boom", **fields):
    return StepFailure(import_of(package), error, **fields)


def goal(*names, host=CPU_HOST, request=None, state=None, tables=None, **options):
    """The goal of a request for these packages, as the goal stage would settle it."""
    config = config_for(RunOptions(**options), request or Request(), tables or shipped_tables())
    inputs = Inputs(Requirements(asking(*names)), replaces_stack=True)
    draft = with_selection(Goal(config, inputs, PYTHON, host, baseline=baseline_of(config, state)))
    return with_existing_torch(draft, baseline_torch(draft, state))


def healthy(*names, host=CPU_HOST, build=CPU_BUILD, request=None, tables=None, given_up=()):
    """What is observed of a venv just after an install of these packages."""
    wanted = goal(*names, host=host, request=request, tables=tables)
    packages = (wheel("torch", build.version), *map(wheel, names))
    plan = draft_plan(wanted, build, {})._replace(packages=packages).excluding(given_up)
    saved_request = in_all_text(without_credentials, wanted.request)
    state = State(
        Resolution(saved_request, wanted.inputs, plan, "3.12", host.platform),
        "/env",
        verified_digest=verification_digest(plan, "listing", wanted.tables),
        shells=(Shell(),),
        verified_archs=wanted.archs if tries_gpu(build, wanted.selection) else None,
    )
    dists = [dist(package.name, package.version) for package in packages]
    components = {name: dist(name, version) for name, version in wanted.components.items()}
    current = inventory(*dists, site_listing="listing", components=components)
    return CurrentState(
        host,
        Venv(Path("/env")),
        Saved(state, saved_request, plan.versions),
        PYTHON,
        inventory=current,
    )

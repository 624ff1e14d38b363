"""Chooses this machine's variant of a bundle that was made for several, as from a lock file."""

from collections.abc import Sequence

from packaging.utils import parse_wheel_filename

from studio_installer.locks.variants import best_variant
from studio_installer.model.errors import NoTorchError
from studio_installer.model.goal import Config, ExistingTorch, Goal
from studio_installer.model.host import Host
from studio_installer.model.inputs import Inputs
from studio_installer.model.layout import Venv
from studio_installer.model.locks import LockedMachine
from studio_installer.model.state import Bundle, Resolution, State
from studio_installer.model.tags import supported_tags
from studio_installer.stages.observe import observe_machine
from studio_installer.torch import advice
from studio_installer.torch.goal_torch import with_existing_torch, with_selection
from studio_installer.util import interpreter
from studio_installer.util.run import Run
from studio_installer.venv.scaffold import recorded_version


def with_variant_chosen(
    bundle: Bundle, config: Config, venv: Venv | None, state: State | None, run: Run
) -> Bundle:
    """Returns the bundle with its best variant chosen. Raises if none serves this machine."""
    machine = observe_machine(config, run)
    fixed = (recorded_version(venv) if venv else "") or config.request.python or ""
    pythons = dict.fromkeys(variant.python for variant in bundle.variants)
    # A venv keeps its Python. A new one gets the running one, if the bundle has that.
    candidates = [python for python in pythons if f"{fixed}.".startswith(f"{python}.")]
    candidates = candidates or sorted(pythons, key=lambda python: python != machine.python_abi)
    for python in candidates:
        host = machine._replace(python=python, markers={})
        if best := _best(bundle.variants, host, config, state):
            return bundle._replace(chosen=bundle.variants.index(best))
    raise _not_served(bundle.variants, machine)


def _best(
    variants: Sequence[Resolution], host: Host, config: Config, state: State | None
) -> Resolution | None:
    usable = [variant for variant in variants if _runs_on(variant, host)]
    machines = [
        LockedMachine(
            host, "", plan.archs, not (plan.build and plan.build.extras), packages=plan.packages
        )
        for plan in (variant.plan for variant in usable)
    ]
    installed = state.resolution if state else None
    goal = with_selection(Goal(config, Inputs(), interpreter.running(), host, baseline=installed))
    # On a login node, a venv for the GPUs stays one.
    if installed and installed.plan.build:
        goal = with_existing_torch(goal, ExistingTorch(installed.plan.build))
    best = best_variant(machines, goal)
    return usable[machines.index(best[0])] if best else None


def _runs_on(variant: Resolution, host: Host) -> bool:
    if variant.platform != host.platform or not variant.is_for_python(host):
        return False
    tags = set(supported_tags(host))
    wheels = (parse_wheel_filename(package.filename) for package in variant.plan.packages)
    return all(not tags.isdisjoint(wheel_tags) for *_, wheel_tags in wheels)


def _not_served(variants: Sequence[Resolution], host: Host) -> NoTorchError:
    gpus = " and ".join(dict.fromkeys(map(advice.named, host.gpus))) or "no GPU"
    glibc = f", glibc {host.glibc}" if host.glibc else ""
    lines = [f"This bundle does not serve this machine: {host.platform}{glibc}, {gpus}. It serves:"]
    lines += [f"  {variant.description}" for variant in variants]
    fix = "Make the bundle again, with this machine's `detect` as one more --host."
    builds = (each.plan.build for each in variants if each.platform == host.platform)
    if host.gpus and any(build and build.backend == "cpu" for build in builds):
        fix += " --backend cpu trains without the GPU."
    return NoTorchError("\n".join(lines), fix)

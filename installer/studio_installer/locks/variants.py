"""Chooses this machine's part of a lock, and turns it into requirements."""

from collections.abc import Iterable, Iterator, Sequence

from studio_installer.model.arch import compute_capability
from studio_installer.model.errors import NoTorchError
from studio_installer.model.goal import Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.locks import LockedMachine, LockedStack
from studio_installer.model.markers import ASSUMED_GLIBC
from studio_installer.model.packages import LockedPackage
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.torch import Selection, TorchBuild
from studio_installer.model.versions import local_label, public_version, release_numbers
from studio_installer.tables.lookups import backend_of_label
from studio_installer.torch import advice
from studio_installer.torch.candidates import judge_wheel
from studio_installer.torch.compatibility import driver_floor
from studio_installer.torch.selection import ranked, select


def best_variant(
    machines: Sequence[LockedMachine], goal: Goal
) -> tuple[LockedMachine, TorchBuild | None] | None:
    """Returns the best of a lock's variants that the goal's machine can run, with its torch.

    It falls back to a CPU variant for an integrated GPU, but never for a discrete one.
    """
    selection = goal.selection
    if selection is None:
        if not machines:
            return None
        # With --no-torch, the smallest variant brings the fewest of torch's runtime packages.
        return min(machines, key=lambda each: len(each.packages)), None
    if best := _best_for(machines, selection, goal):
        return best
    constraints = selection.constraints
    is_named = constraints.backend != "auto" or constraints.archs
    if is_named or not all(gpu.integrated for gpu in selection.gpus):
        return None
    on_cpu = select(goal.host, constraints._replace(backend="cpu"), goal.tables)
    return _best_for(machines, on_cpu, goal)


def with_backend_of(machines: Sequence[LockedMachine], goal: Goal) -> Goal:
    """Switches the goal to the backend of the lock's variant, if the user chose a single one."""
    labels = {local_label(machine.torch.version) for machine in machines if machine.torch}
    backend = backend_of_label(labels.pop(), goal.tables) if len(labels) == 1 else None
    if backend is None or goal.selection is None or not all(each.extra for each in machines):
        return goal
    constraints = goal.selection.constraints._replace(backend=backend)
    return goal._replace(selection=select(goal.host, constraints, goal.tables))


def not_served(
    path: str, offered: Sequence[LockedMachine], served: Iterable[str], misfit: str, goal: Goal
) -> NoTorchError:
    """Returns the error for a machine that a lock has no variant for, listing those that it has."""
    host, selection = goal.host, goal.selection
    torches = [machine.torch for machine in offered if machine.torch]
    if offered and not torches:
        return NoTorchError(
            f"{path} holds no torch.", "Pass --no-torch, or use a lock that has it."
        )
    gpus = " and ".join(dict.fromkeys(map(advice.named, selection.gpus if selection else ())))
    message = f"{path} does not serve this machine: {host.platform}, Python {host.python}"
    lines = [f"{message}, {gpus or 'no GPU'}."]
    if misfit:
        lines.append(misfit)
    lines += _drivers_needed(offered, goal)
    lines += ["It serves:", *(f"  {line}" for line in dict.fromkeys(served))]
    fix = "Pass --lock none to resolve for this machine, or send the studio the output of `detect`."
    if gpus and any(torch.version.endswith("+cpu") for torch in torches):
        fix += " --backend cpu trains without the GPU."
    return NoTorchError("\n".join(lines), fix)


def described(machine: LockedMachine) -> str:
    """Describes one of a lock's machines in a line."""
    host = machine.host
    archs = " ".join(machine.archs)
    limit = "" if machine.serves_other_archs else f" for {archs} alone"
    text = f"{machine.extra or 'no torch'}{limit}: {host.platform}, Python {host.python_release}"
    if release_numbers(host.glibc or "") > release_numbers(ASSUMED_GLIBC):
        text += f", glibc {host.glibc}"
    if machine.features:
        text += f"; on request {', '.join(map(str, machine.features))}"
    return text


def inputs_of(stack: LockedStack, declared: Inputs, goal: Goal) -> Inputs:
    """Returns a requirement for each locked package. Verification imports the requested ones."""
    machine = stack.machine
    named = {item.name for item in declared.requirements.direct}
    required = named.union(machine.required) or {package.name for package in machine.packages}
    install: list[Requirement] = []
    no_deps: list[Requirement] = []
    for package in machine.packages:
        is_requested = package.name in required or package.name in machine.optional
        requirement = requirement_of(package, stack)._replace(
            may_move=bool(goal.config.studio.addons),
            verify=is_requested,
            optional=is_requested and package.name not in required,
        )
        if is_requested:
            install.append(requirement)
        else:
            no_deps.append(requirement)
    build = stack.build
    backend = "auto"
    if build is not None:
        is_known = goal.tables.variant_named(build.variant) and not build.stands_in
        backend = build.variant if is_known else build.backend
    return Inputs(
        Requirements(tuple(install), no_deps=tuple(no_deps)), True, backend=backend, lock=stack
    )


def requirement_of(package: LockedPackage, stack: LockedStack) -> Requirement:
    """Returns the requirement that only this entry of a lock meets."""
    requirement = Requirement(package.name, stack.path)
    if package.is_source_tree:
        url = f"git+{package.url}@{package.commit}" if package.kind == "vcs" else package.url
        return requirement._replace(url=url, editable=package.editable, stamp=package.stamp)
    version = public_version(package.version) if package.name == "torch" else package.version
    sha256 = (f"sha256:{package.sha256}",) if package.sha256 else ()
    hashes = stack.other_hashes.get(package.url, sha256)
    return requirement._replace(specifier=f"=={version}" if version else "", hashes=hashes)


def _best_for(
    machines: Sequence[LockedMachine], selection: Selection, goal: Goal
) -> tuple[LockedMachine, TorchBuild] | None:
    usable: dict[TorchBuild, list[LockedMachine]] = {}
    for machine in machines:
        has_kernels = machine.serves_other_archs or set(selection.archs) <= set(machine.archs)
        if machine.torch is None or not has_kernels:
            continue
        if build := judge_wheel(machine.torch.as_file(), goal.host, selection, goal.tables):
            usable.setdefault(build._replace(provenance="configured"), []).append(machine)
    builds = ranked(list(usable), goal.host, selection.constraints, goal.tables)
    # A venv keeps its variant as long as the lock has it.
    kept = goal.kept_torch.build if goal.kept_torch and not goal.upgrade.allows("torch") else None
    builds.sort(key=lambda build: (build.stands_in, kept is None or build.variant != kept.variant))
    if not builds:
        return None
    return min(usable[builds[0]], key=lambda each: _distance(each, selection)), builds[0]


def _distance(machine: LockedMachine, selection: Selection) -> tuple[bool, bool, int]:
    """Ranks a variant by the GPU it was locked for: the same, the nearest older, then a newer."""

    def number(archs: Sequence[str]) -> int:
        capabilities = filter(None, map(compute_capability, archs))
        return min((10 * arch.major + arch.minor for arch in capabilities), default=0)

    gap = number(selection.archs) - number(machine.archs)
    return set(machine.archs) != set(selection.archs), gap < 0, abs(gap)


def _drivers_needed(offered: Sequence[LockedMachine], goal: Goal) -> Iterator[str]:
    selection, host = goal.selection, goal.host
    if selection is None:
        return
    driver = host.driver_of(goal.tables.backend_named(selection.backend).vendor)
    if not driver:
        return
    torches = dict.fromkeys(machine.torch.version for machine in offered if machine.torch)
    for version in torches:
        variant = goal.tables.variant_named(local_label(version))
        floor = driver_floor(variant, host, selection.archs, goal.tables) if variant else None
        if floor and release_numbers(driver) < release_numbers(floor):
            yield f"Its torch {version} needs driver {floor} or newer, and yours is {driver}."

"""Formats the reasons and errors of torch selection, for people who are not packaging experts."""

from collections.abc import Iterable, Sequence

from studio_installer.model.errors import NeedsPythonError, NoTorchError
from studio_installer.model.host import DetectionWarning, Gpu, Host
from studio_installer.model.tables import Backend, Tables
from studio_installer.model.torch import Obstacle, TorchBuild, TorchConstraints, Verdict
from studio_installer.model.versions import (
    is_satisfiable,
    local_label,
    public_version,
    release_numbers,
)
from studio_installer.tables.causes import cause_of_warning

_REJECTIONS_SHOWN = 6


def named(gpu: Gpu) -> str:
    """Returns a GPU's name with its architecture."""
    return f"{gpu} ({gpu.arch})" if gpu.arch and gpu.arch not in str(gpu) else str(gpu)


def _subject(gpus: Sequence[Gpu]) -> str:
    return " and ".join(dict.fromkeys(map(named, gpus))) or "this machine"


def _reasons(obstacles: Iterable[Obstacle], backend: Backend) -> str:
    return "; ".join(_reason(obstacle, backend) for obstacle in obstacles)


def _reason(obstacle: Obstacle, backend: Backend) -> str:
    kind, have, need = obstacle
    if kind == "kernels":
        return f"it has no kernels for {have}"
    if kind == "driver":
        return f"your {backend.title} driver is {have}; {need} or newer would allow it"
    if kind == "python":
        pythons = need.split()
        span = " to ".join(dict.fromkeys(pythons[:1] + pythons[-1:]))
        return f"your Python is {have}; it needs Python {span}"
    return f"you have {have}; it needs {need}" if need else f"it does not run under {have}"


def rejections(rejected: Sequence[Verdict], chosen: TorchBuild | None, tables: Tables) -> list[str]:
    """Explains why each variant's newest build was rejected, if it outranks the chosen one."""

    def outranks_chosen(build: TorchBuild) -> bool:
        if chosen is None or build.backend != chosen.backend:
            return True
        return release_numbers(build.version) > release_numbers(chosen.version)

    newest: dict[str, Verdict] = {}
    for verdict in sorted(rejected, key=lambda v: release_numbers(v.build.version), reverse=True):
        if outranks_chosen(verdict.build):
            newest.setdefault(verdict.build.variant, verdict)
    return [
        f"Not torch {build.version}: {_reasons(obstacles, tables.backend_named(build.backend))}."
        for build, obstacles in list(newest.values())[:_REJECTIONS_SHOWN]
    ]


def choice(
    build: TorchBuild,
    gpus: Sequence[Gpu],
    host: Host,
    backend: Backend,
    *,
    kept: bool,
    passed_over: Sequence[str] = (),
) -> str:
    """Describes which torch was chosen, and why."""
    torch = f"torch {build.version} ({backend.title})"
    if kept:
        return f"{torch} stays: it suits this machine."
    if backend.vendor is None:
        why = "as no GPU is used" if host.gpus else "as no GPU was found"
    elif driver := host.driver_of(backend.vendor):
        why = f"for {_subject(gpus)} and driver {driver}"
    else:
        why = f"for {_subject(gpus)}"
    if passed_over:
        return f"{torch}, {why}. {passed_over[0]}"
    if build.provenance == "configured" and local_label(build.version):
        return f"{torch}, {why}. It comes from your own package sources."
    return f"{torch}, {why}. It is the newest that fits."


def fix_for(
    verdicts: Sequence[Verdict], gpus: Sequence[Gpu], backend: Backend
) -> NoTorchError | None:
    """Returns an error with the smallest change to the machine that would allow a build, if any."""
    fixable = [v for v in verdicts if v.obstacles and all(o.need for o in v.obstacles)]
    if not fixable:
        return None
    build, obstacles = max(fixable, key=_ease)
    message = (
        f"No torch can run on {_subject(gpus)} as it is. "
        f"torch {public_version(build.version)} could, but {_reasons(obstacles, backend)}."
    )
    fixes = []
    python = None
    for obstacle in obstacles:
        if obstacle.kind == "driver":
            fixes.append(_driver_fix(obstacle.need, fixable, backend))
        elif obstacle.kind == "system":
            fixes.append(f"Use a system or a container with {obstacle.need}.")
        else:
            # The second newest, as the newest Python is usually ahead of the rest of the stack.
            python = obstacle.need.split()[-2:][0]
    if backend.vendor:
        fixes.append("Or pass --backend cpu to train without the GPU.")
    if python:
        return NeedsPythonError(message, python, " ".join(fixes))
    return NoTorchError(message, " ".join(fixes))


def _ease(verdict: Verdict) -> tuple[object, ...]:
    """Ranks by fewest obstacles, then by those that are easiest to remove, then by version."""
    kinds = [obstacle.kind for obstacle in verdict.obstacles]
    version = release_numbers(verdict.build.version)
    return -len(kinds), "system" not in kinds, "driver" not in kinds, version


def _driver_fix(needed: str, fixable: Sequence[Verdict], backend: Backend) -> str:
    floors = [o.need for verdict in fixable for o in verdict.obstacles if o.kind == "driver"]
    least = min(floors, key=release_numbers)
    older = f" ({least} is the minimum for any torch)" if least != needed else ""
    return f"Install {backend.title} driver {needed} or newer{older} from {backend.driver_help}."


def excluded_by_request(
    constraints: TorchConstraints, best: TorchBuild, gpus: Sequence[Gpu]
) -> NoTorchError:
    """Returns the error for a pin or a --backend that rules out every usable build."""
    requested = f"torch{constraints.limits}"
    if constraints.backend != "auto":
        requested += f" with --backend {constraints.backend}"
    return NoTorchError(
        f"No build of {requested} can run on {_subject(gpus)}.{constraints.who_asks}",
        f"torch {best.version} would: loosen the pin or --backend (--reset forgets earlier "
        "options).",
    )


def is_below(specifier: str, floor: str) -> bool:
    """Whether a specifier allows only versions below a range such as `>=2.4`."""
    return is_satisfiable(specifier) and not is_satisfiable(f"{specifier},{floor}")


def too_old(constraints: TorchConstraints) -> NoTorchError:
    """Returns the error for a torch that is older than any in the tables."""
    return NoTorchError(
        f"torch{constraints.specifier} is too old: this installer supports "
        f"torch{constraints.floor}.{constraints.who_asks}",
        "Raise that pin, or replace it with --override (--reset forgets earlier options).",
    )


def no_build(host: Host, gpus: Sequence[Gpu], backend: Backend | None) -> NoTorchError:
    """Returns the error for a platform or a GPU for which torch is not built."""
    if host.emulated:
        return NeedsPythonError(
            "This Python is an Intel build running under Rosetta, for which there is no current "
            "torch.",
            "cpython-3.12-macos-aarch64",
        )
    if backend is None or backend.vendor is None:
        return NoTorchError(
            f"No current torch is built for {host.platform}.",
            "Use a 64-bit Python on Linux, Windows or an Apple Silicon Mac; or pass --no-torch.",
        )
    return NoTorchError(
        f"No {backend.name} build of torch can run on {_subject(gpus)} under {host.platform}.",
        "Pass --backend auto, or --backend cpu.",
    )


def cpu_only(gpu: Gpu) -> str:
    """Returns the warning for a GPU that no build can use."""
    if gpu.integrated:
        hint = ""
    elif gpu.arch:
        hint = " If a newer build can, pass the label of its wheel to --backend."
    else:
        hint = " If it is a new model, name its architecture with --gpu."
    return (
        f"No known torch build can use {named(gpu)}, so training runs on the CPU, which is much "
        f"slower.{hint}"
    )


def describe_detection_warning(detection_warning: DetectionWarning, tables: Tables) -> str:
    """Formats a detection warning, with its fix if the tables have one."""
    if cause := cause_of_warning(detection_warning, tables):
        return f"{cause.message} {cause.fix} ({detection_warning.detail})"
    return f"GPU detection may be incomplete: {detection_warning.detail}."

"""Selection's reasons and refusals, in words for people who are no packaging experts."""

from collections.abc import Sequence

from studio_installer.model.errors import NoTorchError
from studio_installer.model.host import Gpu, Host
from studio_installer.model.tables import Backend, Tables
from studio_installer.model.torch import Build, Obstacle, Verdict
from studio_installer.model.versions import local_label, public_version, release_numbers
from studio_installer.policy.causes import recognise

_OR_CPU = " Or pass --backend cpu to train without the GPU."
_REJECTIONS_SHOWN = 6


class NeedsPythonError(NoTorchError):
    """Another Python would do, so one may be looked for."""

    def __init__(self, message: str, version: str, more: str) -> None:
        fix = (
            f"Get Python {version} with `uv python install {version}`, then add --python {version}."
        )
        super().__init__(message, fix + more)


def named(gpu: Gpu) -> str:
    return f"{gpu} ({gpu.arch})" if gpu.arch and gpu.arch not in str(gpu) else str(gpu)


def _subject(gpus: Sequence[Gpu]) -> str:
    return " and ".join(dict.fromkeys(map(named, gpus))) or "this machine"


def _reason(obstacle: Obstacle) -> str:
    kind, have, need = obstacle
    if kind == "kernels":
        return f"it has no kernels for {have}"
    if kind == "driver":
        return f"your NVIDIA driver is {have}; {need} or newer would allow it"
    if kind == "python":
        pythons = need.split()
        span = " to ".join(dict.fromkeys(pythons[:1] + pythons[-1:]))
        return f"your Python is {have}; it needs Python {span}"
    return f"you have {have}; it needs {need}" if need else f"it does not run under {have}"


def rejections(rejected: Sequence[Verdict], chosen: Build | None) -> list[str]:
    """The newest build of each variant that would have ranked above the chosen one."""
    newest: dict[str, Verdict] = {}
    for verdict in sorted(rejected, key=lambda v: release_numbers(v.build.version), reverse=True):
        rival = chosen is None or verdict.build.backend != chosen.backend
        if rival or (
            chosen and release_numbers(verdict.build.version) > release_numbers(chosen.version)
        ):
            newest.setdefault(verdict.build.variant, verdict)
    return [
        f"Not torch {build.version}: {'; '.join(map(_reason, obstacles))}."
        for build, obstacles in list(newest.values())[:_REJECTIONS_SHOWN]
    ]


def choice(build: Build, gpus: Sequence[Gpu], host: Host, backend: Backend, *, kept: bool) -> str:
    if kept:
        return f"torch {build.version} ({backend.title}) stays: it suits this machine."
    if backend.vendor is None:
        why = "as no GPU is used" if host.gpus else "as no GPU was found"
    else:
        known = backend.needs_driver and host.nvidia_driver
        why = f"for {_subject(gpus)}" + (f" and driver {host.nvidia_driver}" if known else "")
    own = build.provenance == "configured" and local_label(build.version)
    which = (
        "It is in your package sources, so no vendor was asked."
        if own
        else "It is the newest that fits."
    )
    return f"torch {build.version} ({backend.title}), {why}. {which}"


def fix_for(
    verdicts: Sequence[Verdict], gpus: Sequence[Gpu], backend: Backend
) -> NoTorchError | None:
    """The smallest change to the machine that would make some build usable."""
    within_reach = [v for v in verdicts if v.obstacles and all(o.need for o in v.obstacles)]
    if not within_reach:
        return None

    def effort(verdict: Verdict) -> tuple[object, ...]:
        driver = next(
            (release_numbers(o.need) for o in verdict.obstacles if o.kind == "driver"), ()
        )
        system = any(obstacle.kind == "system" for obstacle in verdict.obstacles)
        return (
            -len(verdict.obstacles),
            not system,
            not driver,
            release_numbers(verdict.build.version),
        )

    build, obstacles = max(within_reach, key=effort)
    reasons = "; ".join(map(_reason, obstacles))
    message = (
        f"No torch can run on {_subject(gpus)} as it is. "
        f"torch {public_version(build.version)} could, but {reasons}."
    )
    drivers = [o.need for v in within_reach for o in v.obstacles if o.kind == "driver"]
    fixes, python = [], None
    for kind, _, need in obstacles:
        if kind == "driver":
            least = min(drivers, key=release_numbers)
            older = f" ({least} is the least for any torch)" if least != need else ""
            fixes.append(
                f"Install NVIDIA driver {need} or newer{older} from {backend.driver_help}."
            )
        elif kind == "system":
            fixes.append(f"Use a system or a container with {need}.")
        else:
            # The newest Python is usually ahead of the rest of the stack.
            python = need.split()[-2:][0]
    more = " ".join(fixes) + (_OR_CPU if backend.vendor else "")
    return (
        NeedsPythonError(message, python, f" {more.strip()}".rstrip())
        if python
        else NoTorchError(message, more)
    )


def excluded_by_request(torch: str, backend: str, best: Build, gpus: Sequence[Gpu]) -> NoTorchError:
    asked = f"torch{torch}" + ("" if backend == "auto" else f" with --backend {backend}")
    return NoTorchError(
        f"No build of {asked} can run on {_subject(gpus)}.",
        f"torch {best.version} would: loosen the pin or --backend (--reset forgets earlier "
        "options).",
    )


def no_build(host: Host, gpus: Sequence[Gpu], backend: Backend | None) -> NoTorchError:
    if host.emulated:
        return NeedsPythonError(
            "This Python is an Intel build running under Rosetta, for which there is no current "
            "torch.",
            "cpython-3.12-macos-aarch64",
            "",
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
    hint = (
        ""
        if gpu.arch or gpu.integrated
        else " If it is a new model, name its architecture with --gpu."
    )
    return (
        f"No torch build can use {named(gpu)}, so training runs on the CPU, which is much "
        f"slower.{hint}"
    )


def doubt(detail: str, tables: Tables) -> str:
    cause = recognise(detail, tables)
    return f"{cause.message} {cause.fix} ({detail})" if cause else f"Detection is unsure: {detail}."

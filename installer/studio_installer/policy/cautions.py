"""What the user should know about the build that was chosen or kept."""

from collections.abc import Iterator

from studio_installer.model.host import NO_DRIVER, Host
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build, Selection
from studio_installer.policy import advice, gpus
from studio_installer.policy.builds import driver_floor


def cautions(selection: Selection, build: Build, host: Host, tables: Tables) -> Iterator[str]:
    """Yields the warnings that go with a build on this host."""
    torch, constraints = f"torch {build.version}", selection.constraints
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
        yield f"Your files name torch's +{named} build; this machine gets {torch}."
    variant = tables.variant_named(build.variant)
    floor = driver_floor(variant, host, selection.archs, tables) if variant else None
    if floor and host.driver_of(tables.backend_named(build.backend).vendor) in (None, NO_DRIVER):
        yield f"The driver's version is unknown; {torch} needs {floor} or newer."
    if constraints.backend != "cpu":
        yield from (advice.doubt_warning(doubt, tables) for doubt in host.doubts)
        yield from _about_each_gpu(selection, build, host, tables)


def _about_each_gpu(
    selection: Selection, build: Build, host: Host, tables: Tables
) -> Iterator[str]:
    backend = tables.backend_named(build.backend)
    own = gpus.of_backend(backend, host)
    hidden = set(own) - set(gpus.visible(own, backend, host))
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
        elif not gpu.integrated and (gpu.arch or gpu in own):
            yield f"{advice.named(gpu)} is left out: torch {build.version} has no kernels for it."

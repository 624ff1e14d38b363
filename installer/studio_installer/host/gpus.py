"""Identifies GPUs, applies visibility variables, and picks the GPUs that torch must support."""

import re
from collections.abc import Sequence
from itertools import chain

from studio_installer.model.arch import Arch, parse_arch
from studio_installer.model.host import NO_DRIVER, Gpu, Host
from studio_installer.model.tables import Backend, GpuRow, Mask, Tables
from studio_installer.tables.causes import cause_of_warning


def identify(host: Host, tables: Tables) -> Host:
    """Fills in each GPU's architecture, and whether it is integrated, from the tables."""
    return host._replace(gpus=tuple(_identified(gpu, tables) for gpu in host.gpus))


def _identified(gpu: Gpu, tables: Tables) -> Gpu:
    rows = [row for row in tables.gpus if row.vendor == gpu.vendor]
    row = next((row for row in rows if row.arch == gpu.arch), None)
    # Some vendors' drivers report no architecture, so a host file may give an unknown name for it.
    if row is None and parse_arch(gpu.arch) is None:
        row = _by_id_or_name(gpu, rows)
    if row is None:
        return gpu._replace(integrated=bool(gpu.integrated))
    integrated = row.integrated if gpu.integrated is None else gpu.integrated
    return gpu._replace(arch=row.arch, integrated=integrated)


def _by_id_or_name(gpu: Gpu, rows: Sequence[GpuRow]) -> GpuRow | None:
    name = re.sub(r"\((R|TM)\)|[®™]", "", gpu.name) or " "
    by_id = (row for row in rows if _has_id(row, gpu.pci_id))
    by_name = (row for row in rows if row.names and re.search(row.names, name, re.IGNORECASE))
    return next(chain(by_id, by_name), None)


def _has_id(row: GpuRow, pci_id: str | None) -> bool:
    spans = (span.lower().split("-") for span in row.pci.split())
    return pci_id is not None and any(span[0] <= pci_id.lower() <= span[-1] for span in spans)


def strongest_first(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Sorts discrete GPUs before integrated ones, and newer generations before older."""

    def strength(gpu: Gpu) -> tuple[bool, int, int]:
        arch = parse_arch(gpu.arch) or Arch(gpu.vendor, 0, 0)
        return not gpu.integrated, arch.major, arch.minor

    return sorted(gpus, key=strength, reverse=True)


def visible(gpus: Sequence[Gpu], backend: Backend, host: Host) -> list[Gpu]:
    """Returns the GPUs that variables such as CUDA_VISIBLE_DEVICES leave visible to a backend."""
    left = list(gpus)
    for mask in backend.masks:
        value = next((host.env[name] for name in mask.variables if name in host.env), None)
        if value is not None and mask.os in (None, host.os):
            left = [gpu for order in _orders(left, mask, host) for gpu in _masked(order, value)]
    return left


def _orders(gpus: list[Gpu], mask: Mask, host: Host) -> list[list[Gpu]]:
    """Returns the orders in which a mask's indexes may number the GPUs.

    CUDA numbers them fastest first by default. That order can only be guessed, so the detected
    order is returned too.
    """
    name, _, value = (mask.fastest_first_unless or "").partition("=")
    guessed = strongest_first(gpus)
    if name and host.env.get(name) != value and guessed != gpus:
        return [guessed, gpus]
    return [gpus]


def _masked(gpus: list[Gpu], value: str) -> list[Gpu]:
    """Returns the GPUs that a list of indexes or UUIDs selects, up to its first invalid entry."""
    chosen = []
    for entry in (entry.strip().lower() for entry in value.split(",")):
        if re.fullmatch(r"\d{1,6}(\.\d+)?", entry) and int(float(entry)) < len(gpus):
            chosen.append(gpus[int(float(entry))])
        elif entry.startswith(("gpu-", "mig-")):
            named = [gpu for gpu in gpus if (gpu.uuid or "").lower().startswith(entry)]
            if not named and (entry.startswith("mig-") or not all(gpu.uuid for gpu in gpus)):
                return gpus
            chosen += named
        else:
            break
    return chosen


def to_serve(backend: Backend, host: Host, named_archs: Sequence[str], tables: Tables) -> list[Gpu]:
    """Returns the GPUs that a backend's build should serve, strongest first."""
    if backend.vendor is None:
        return []
    if named_archs:
        return [Gpu(backend.vendor, arch, arch, integrated=False) for arch in named_archs]
    of_vendor = of_backend(backend, host)
    candidates = visible(of_vendor, backend, host) or of_vendor
    servable = {arch for variant in tables.variants for row in variant.builds for arch in row.archs}
    discrete = [gpu for gpu in candidates if not gpu.integrated]
    if any(gpu.arch in servable or backend.serves_unknown for gpu in discrete):
        return strongest_first(discrete)
    return strongest_first([gpu for gpu in candidates if gpu.arch in servable] or candidates)


def why_untestable(
    backend: Backend, host: Host, named_archs: Sequence[str], tables: Tables
) -> str | None:
    """Returns why no kernel can be run on the backend's GPU now, or None if one can."""
    if backend.vendor is None:
        return None
    of_vendor = of_backend(backend, host)
    if not of_vendor:
        return f"no {backend.title} GPU was found here"
    shown = visible(of_vendor, backend, host)
    if not shown:
        masks = [name for mask in backend.masks for name in mask.variables if name in host.env]
        return f"{', '.join(masks)} hides every GPU"
    for detection_warning in host.detection_warnings:
        cause = cause_of_warning(detection_warning, tables)
        if detection_warning.vendor == backend.vendor and cause and cause.unverified:
            return detection_warning.detail
    if lacks_driver(backend, host):
        return "its driver is not installed"
    if named_archs and not any(gpu.arch in named_archs for gpu in shown):
        return f"no {' or '.join(named_archs)} GPU was found here"
    return None


def of_backend(backend: Backend, host: Host) -> list[Gpu]:
    """Returns the host's GPUs from a backend's vendor."""
    return [gpu for gpu in host.gpus if gpu.vendor == backend.vendor]


def lacks_driver(backend: Backend, host: Host) -> bool:
    """Whether a backend needs a driver that is known not to be installed."""
    return backend.needs_driver and host.driver_of(backend.vendor) == NO_DRIVER

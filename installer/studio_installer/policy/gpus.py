"""What a GPU is, and which GPUs a visibility mask leaves."""

import re
from collections.abc import Sequence

from studio_installer.model.host import Gpu, Host
from studio_installer.model.tables import Backend, GpuRow, Mask, Tables


def identify(host: Host, tables: Tables) -> Host:
    return host._replace(gpus=tuple(_identified(gpu, tables) for gpu in host.gpus))


def _identified(gpu: Gpu, tables: Tables) -> Gpu:
    rows = [row for row in tables.gpus if row.vendor == gpu.vendor]
    row = next((row for row in rows if row.arch == gpu.arch), None)
    # For vendors whose drivers name no architecture, a host file's own word for it may be unknown.
    if gpu.arch is None or (row is None and not re.fullmatch(r"sm_\d+|gfx\w+", gpu.arch)):
        name = re.sub(r"\((R|TM)\)|[®™]", "", gpu.name) or " "
        row = next((row for row in rows if _has_id(row, gpu.pci_id)), None) or next(
            (row for row in rows if row.names and re.search(row.names, name, re.IGNORECASE)), None
        )
    if row is None:
        return gpu._replace(integrated=bool(gpu.integrated))
    integrated = row.integrated if gpu.integrated is None else gpu.integrated
    return gpu._replace(arch=row.arch, integrated=integrated)


def _has_id(row: GpuRow, pci_id: str | None) -> bool:
    spans = (span.lower().split("-") for span in row.pci.split())
    return pci_id is not None and any(span[0] <= pci_id.lower() <= span[-1] for span in spans)


def capability(arch: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"sm_(\d+)(\d)", arch or "")
    return (int(match[1]), int(match[2])) if match else None


def strongest_first(gpus: Sequence[Gpu]) -> list[Gpu]:
    def generation(gpu: Gpu) -> tuple[int, ...]:
        match = re.fullmatch(r"gfx(\d+)(\w)\w", gpu.arch or "")
        return (int(match[1]), int(match[2], 16)) if match else capability(gpu.arch) or ()

    return sorted(gpus, key=lambda gpu: (not gpu.integrated, generation(gpu)), reverse=True)


def visible(gpus: Sequence[Gpu], backend: Backend, host: Host) -> list[Gpu]:
    left = list(gpus)
    for mask in backend.masks:
        value = next((host.env[name] for name in mask.variables if name in host.env), None)
        if value is not None and mask.os in (None, host.os):
            chosen = [gpu for order in _orders(left, mask, host) for gpu in _masked(order, value)]
            left = chosen
    return left


def _orders(gpus: list[Gpu], mask: Mask, host: Host) -> list[list[Gpu]]:
    """CUDA counts fastest first, which we can only guess: both readings are served."""
    name, _, value = (mask.fastest_first_unless or "").partition("=")
    guessed = strongest_first(gpus)
    return [guessed, gpus] if name and host.env.get(name) != value and guessed != gpus else [gpus]


def _masked(gpus: list[Gpu], value: str) -> list[Gpu]:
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

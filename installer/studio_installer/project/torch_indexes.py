"""Treats a project's torch index as a preference, as it usually reflects the author's GPU."""

from studio_installer.model.inputs import Inputs
from studio_installer.model.sources import NamedSource
from studio_installer.model.tables import Tables
from studio_installer.project.features import is_vendor_index, target_of_index


def with_torch_indexes_as_preferences(inputs: Inputs, tables: Tables) -> Inputs:
    """Unbinds packages from a torch index, and makes that index's variant the preferred one."""
    named: list[NamedSource] = []
    from_vendor = list(inputs.sources.from_vendor)
    variants = []
    for source in inputs.sources.named:
        name = source.packages[0] if source.role in ("bound-index", "bound-links") else ""
        target = target_of_index(source.url, tables) if name or source.role == "first" else None
        follows_torch = (
            name == "torch" or name in tables.companions or tables.is_runtime_package(name)
        )
        is_vendors = bool(target or name) and is_vendor_index(source.url, tables)
        if not (is_vendors or follows_torch):
            named.append(source)
            continue
        if target and name in ("", "torch"):
            variants.append(target.variant)
        if not is_vendors:
            # Keep it: it may be a mirror, and the only reachable index that has torch.
            named.append(NamedSource("torch", source.url, source.origin))
        elif name and not follows_torch:
            from_vendor.append(name)
    return inputs._replace(
        sources=inputs.sources._replace(named=tuple(named), from_vendor=tuple(from_vendor)),
        preferred_variant=inputs.preferred_variant or next(filter(None, variants), ""),
    )

"""A project's torch index is usually just its author's GPU, so it is only a preference."""

from collections.abc import Iterator

from studio_installer.model.inputs import Inputs
from studio_installer.model.tables import Tables
from studio_installer.policy.features import is_vendors_own, target_of_index

_FOR_ONE_PACKAGE = ("--index-for", "--links-for")


def with_torch_indexes_as_preferences(inputs: Inputs, tables: Tables) -> Inputs:
    """Unbinds packages from a torch index, and prefers that index's variant."""
    options: list[tuple[str, str]] = []
    variants = []
    for option, value in inputs.index_options:
        name, _, url = value.partition(" ") if option in _FOR_ONE_PACKAGE else ("", "", value)
        target = target_of_index(url, tables) if name or option == "--first-index" else None
        follows_torch = (
            name == "torch" or name in tables.companions or tables.is_runtime_package(name)
        )
        is_torch_index = is_vendors_own(url, tables) if target or name else False
        if not (is_torch_index or follows_torch):
            options.append((option, value))
            continue
        if target and name in ("", "torch"):
            variants.append(target.variant)
        options += _in_its_place(name, url, tables, follows_torch=follows_torch)
    preferred = inputs.preferred_variant or next(filter(None, variants), "")
    return inputs._replace(index_options=tuple(options), preferred_variant=preferred)


def _in_its_place(
    name: str, url: str, tables: Tables, *, follows_torch: bool
) -> Iterator[tuple[str, str]]:
    if not is_vendors_own(url, tables):
        # It may be a mirror, and the only place within reach that has torch.
        yield "--torch-source", url
    elif name and not follows_torch:
        yield "--from-vendor", name

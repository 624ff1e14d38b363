"""Adapts another machine's `pip freeze`: its versions still apply, but its torch build does not."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from studio_installer.model.inputs import Inputs
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import local_label, public_version
from studio_installer.tables.lookups import backend_of_label

_NAMES_SHOWN = 4


def without_vendor_pins(inputs: Inputs, tables: Tables) -> Inputs:
    """Drops the pins of torch's runtime packages, and the labels of torch and its companions.

    For example, `torch==2.6.0+cu124` becomes `torch==2.6.0`. Overrides are deliberate, and are left
    unchanged.
    """
    requirements = inputs.requirements._replace(overrides=())
    frozen_torch = [item for item in requirements.all if item.name == "torch" and _is_pin(item)]

    # A hash fixes the torch build, so the runtime pins that come with it are correct.
    may_move = bool(frozen_torch) and not any(item.hashes for item in frozen_torch)

    labels = [local_label(item.specifier).partition(",")[0] for item in frozen_torch]
    runtime = _runtime_patterns(labels, tables) if may_move else []

    def is_runtime_pin(item: Requirement) -> bool:
        return _is_pin(item) and any(fnmatchcase(item.name, pattern) for pattern in runtime)

    def adapted(item: Requirement) -> Requirement | None:
        if is_runtime_pin(item) or (_is_pin(item) and item.name in tables.not_installable):
            return None
        if item.name in ("torch", *tables.companions) and local_label(item.specifier):
            return item._replace(specifier=",".join(map(public_version, item.specifier.split(","))))
        return item

    dropped = [item.name for item in requirements.all if is_runtime_pin(item)]
    changed = requirements.changed(adapted)
    return inputs._replace(
        requirements=changed._replace(overrides=inputs.requirements.overrides),
        preferred_variant=next(filter(None, labels), inputs.preferred_variant),
        warnings=(*inputs.warnings, _dropped_warning(dropped)) if dropped else inputs.warnings,
    )


def _runtime_patterns(labels: Sequence[str], tables: Tables) -> list[str]:
    """Returns name patterns for the packages that a torch with one of these labels pulls in.

    The runtime of PyPI's build is included whatever the label, as it is often left over from an
    earlier install. With any other torch, a package such as Intel's `mkl` is the user's own choice.
    """
    backends = {backend_of_label(label, tables) for label in labels}
    backends |= {v.backend for v in tables.variants if any(row.default_index for row in v.builds)}
    patterns = [pattern for backend in tables.backends for pattern in backend.vendor_only]
    for backend in tables.backends:
        if backend.name in backends:
            patterns += backend.runtime
    return patterns


def _is_pin(requirement: Requirement) -> bool:
    return requirement.specifier.startswith("==")


def _dropped_warning(dropped: Sequence[str]) -> str:
    more = " and more" if len(dropped) > _NAMES_SHOWN else ""
    return (
        f"The pins of {', '.join(dropped[:_NAMES_SHOWN])}{more} are ignored: the torch build for "
        "this machine installs the versions that it needs."
    )

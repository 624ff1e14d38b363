"""Makes another machine's `pip freeze` usable here. Its releases hold; its torch build does not."""

from collections.abc import Sequence

from studio_installer.model.inputs import Inputs
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.versions import local_label, public_version

_NAMES_SHOWN = 4


def without_vendor_pins(inputs: Inputs, tables: Tables) -> Inputs:
    """Drops the pins of torch's runtime, and the labels of torch and its companions.

    An override is the user's own decision, and stays as it is.
    """
    requirements = inputs.requirements._replace(overrides=())
    frozen_torch = [item for item in requirements.all if item.name == "torch" and _is_pin(item)]

    # Hashes leave no choice of build, so the pins beside them are the right ones.
    may_move = bool(frozen_torch) and not any(item.hashes for item in frozen_torch)

    def is_runtime_pin(item: Requirement) -> bool:
        return may_move and _is_pin(item) and tables.is_runtime_package(item.name)

    def adapted(item: Requirement) -> Requirement | None:
        if is_runtime_pin(item) or (_is_pin(item) and item.name in tables.not_installable):
            return None
        if item.name in ("torch", *tables.companions) and local_label(item.specifier):
            return item._replace(specifier=",".join(map(public_version, item.specifier.split(","))))
        return item

    dropped = [item.name for item in requirements.all if is_runtime_pin(item)]
    labels = filter(None, (local_label(item.specifier).partition(",")[0] for item in frozen_torch))
    return inputs._replace(
        requirements=requirements.changed(adapted)._replace(
            overrides=inputs.requirements.overrides
        ),
        preferred_variant=next(labels, inputs.preferred_variant),
        warnings=(*inputs.warnings, _about(dropped)) if dropped else inputs.warnings,
    )


def _is_pin(requirement: Requirement) -> bool:
    return requirement.specifier.startswith("==")


def _about(dropped: Sequence[str]) -> str:
    more = " and more" if len(dropped) > _NAMES_SHOWN else ""
    return (
        f"The pins of {', '.join(dropped[:_NAMES_SHOWN])}{more} are ignored: the torch build for "
        "this machine brings its own."
    )

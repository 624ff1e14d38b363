"""Collects the constraints on torch from `--torch`, `--backend`, `--gpu` and the user's files."""

import re

from studio_installer.model.errors import ConflictError, InputError
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.model.torch import TorchConstraints
from studio_installer.model.versions import (
    is_range,
    is_satisfiable,
    is_specifier,
    local_label,
    public_version,
)


def torch_constraints(request: Request, inputs: Inputs, tables: Tables) -> TorchConstraints:
    """Returns the constraints for selecting torch. Raises if they contradict each other."""
    option = _option_specifier(request.torch or "")
    requirements = lines_about_torch(inputs)
    limits = {item.specifier: item.origin for item in requirements if item.specifier}
    if option:
        limits[public_version(option)] = "--torch"
    specifier = ",".join(limits)
    if len(limits) > 1 and not is_satisfiable(specifier):
        clash = " and ".join(f"torch{limit} ({origin})" for limit, origin in limits.items())
        raise ConflictError(f"These cannot all be met: {clash}.", "Keep one of them.")

    backend = request.backend if inputs.backend == "auto" else inputs.backend
    names_no_variant = backend in ("auto", *(row.name for row in tables.backends))
    if names_no_variant and local_label(option):
        backend = local_label(option)
    stack_row = tables.package_named("torch")
    return TorchConstraints(
        backend=backend,
        specifier=specifier,
        origins=tuple(limits.values()),
        floor=stack_row.version if stack_row else "",
        archs=request.arch_names,
        preferred_variant=inputs.preferred_variant,
        nightly=request.pre or ".dev" in specifier,
        hashes=frozenset(digest for item in requirements for digest in item.hashes),
    )


def lines_about_torch(inputs: Inputs) -> tuple[Requirement, ...]:
    """Returns the user's requirements on torch. An override replaces all the others."""
    lines = inputs.requirements.only(lambda requirement: requirement.name == "torch")
    return lines.overrides or lines.all


def _option_specifier(option: str) -> str:
    """Converts the value of `--torch` to a specifier. "2.8" means any 2.8.x."""
    text = option.strip().removeprefix("torch").replace(" ", "")
    version, plus, label = text.partition("+")
    if re.fullmatch(r"\d+(\.\d+)?", version):
        version += ".*"
    if version[:1].isdecimal():
        version = f"=={version}"
    # People write ">=2.9.*" too, which PEP 440 forbids.
    version = re.sub(r"([<>~]=?[\d.]*\d)\.\*", r"\1", version)
    if not is_range(version) or (version and not is_specifier(version)):
        message = f"--torch '{option}' is no version."
        raise InputError(message, "Write it like 2.11.0 or '>=2.9,<2.12'.")
    return version + plus + label

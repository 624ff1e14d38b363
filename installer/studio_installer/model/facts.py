"""The facts that conditions in the constraint files can test. docs/rules.md describes each."""

from collections.abc import Mapping
from typing import Literal

Fact = str | bool | tuple[str, ...] | None
"""The value of one fact. None means unknown, which is different from false."""
Facts = Mapping[str, Fact]
FactType = Literal["text", "bool", "version", "list"]

# Known from the host and the chosen build.
_PREDICTED: Mapping[str, FactType] = {
    "os": "text",
    "arch": "text",
    "os_version": "version",
    "wsl": "bool",
    "python": "version",
    "glibc": "version",
    "nvidia_driver": "version",
    "driver": "version",
    "backend": "text",
    "variant": "text",
    "toolkit": "version",
    "no_torch": "bool",
    "gpu.archs": "list",
    "gpu.capability": "version",
    "torch.requires": "list",
    "profile.flags": "list",
}
# Observed by the probe. They are the `runtime` of the result event.
RUNTIME_FACTS: Mapping[str, FactType] = {
    "torch.version": "version",
    "torch.backend": "text",
    "torch.device_type": "text",
    "torch.collectives": "bool",
    "triton.installed": "bool",
    "triton.version": "version",
    "compile.triton_key": "bool",
    "compile.works": "bool",
    "compile.amd_kernel_args": "bool",
    "inductor.cutlass_options": "bool",
}
FACTS: Mapping[str, FactType] = {**_PREDICTED, **RUNTIME_FACTS}


def runtime_facts(observed: Facts) -> dict[str, Fact]:
    """Returns every runtime fact, with None for those that were not observed."""
    return {name: observed.get(name) for name in RUNTIME_FACTS}


def is_about_build(fact: str) -> bool:
    """Whether a fact is known only once torch's version and variant are."""
    return fact in ("variant", "toolkit", "driver", "torch.requires", *RUNTIME_FACTS)

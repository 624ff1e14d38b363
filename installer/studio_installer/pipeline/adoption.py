"""The torch in a venv that something else made: read from its files, probed, and never assumed."""

import re
from typing import Any

from studio_installer.model.installed import Dist
from studio_installer.model.metadata import dependencies_of
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build
from studio_installer.model.versions import local_label
from studio_installer.pipeline import verification
from studio_installer.pipeline.situation import Situation
from studio_installer.policy.builds import backend_of_label, nearest_row
from studio_installer.policy.selection import default_variant
from studio_installer.probe.runner import run_steps
from studio_installer.venv.distributions import read_metadata

_MARKS = {"hip": "rocm", "cuda": "cuda", "xpu": "xpu"}


def declared(version_file: str, metadata_version: str, tables: Tables) -> tuple[str | None, str]:
    """The backend and variant in torch/version.py, which holds only literals."""
    values = dict(re.findall(r"""(?m)^(\w+)\b[^=\n]*=\s*['"]([^'"]+)['"]""", version_file))
    variant = local_label(metadata_version) or local_label(values.get("__version__", ""))
    marked = next((backend for name, backend in _MARKS.items() if name in values), None)
    return marked or backend_of_label(variant, tables), variant


def installed_build(situation: Situation, dist: Dist) -> Build:

    assert situation.venv is not None and situation.selection is not None
    root, tables, host = situation.venv.root, situation.tables, situation.host
    path = root / situation.site / "torch" / "version.py"
    backend, name = declared(
        path.read_text("utf-8", "replace") if path.is_file() else "", dist.version, tables
    )
    default = default_variant(dist.version, host, tables, backend or situation.selection.backend)
    if not name and default and backend in (None, default.backend):
        backend, name = default.backend, default.name
    variant = tables.variant_named(name)
    row = variant and nearest_row(variant, dist.version, host.platform, tables)
    # A build that is split by architecture has the kernels whose packages are installed.
    installed = " ".join(situation.inventory.dists)
    extras = (
        [variant.device_extra.format(arch=arch) for arch in row.archs]
        if variant and row and variant.device_extra
        else []
    )
    return Build(
        backend or "cpu",
        name or backend or "cpu",
        dist.version,
        index_path=variant.index_path if variant and not variant.families else "",
        extras=tuple(extra for extra in extras if extra in installed),
        on_default_index=default is not None and default.name == name,
        provenance="adopted",
        requires=tuple(
            sorted(d.name for d in dependencies_of("torch", read_metadata(root, dist), host))
        ),
    )


def adopt(situation: Situation) -> tuple[Build, dict[str, Any]] | None:
    """None if there is no torch, or if it cannot compute on the GPU that is here."""
    dist = situation.inventory.dists.get("torch")
    if dist is None or situation.selection is None:
        return None
    build, inventory = installed_build(situation, dist), situation.inventory
    if (
        "torch" in inventory.damaged
        or situation.scaffold.rebuild
        or situation.scaffold.fatal_hooks
        or situation.run.options.no_resolve
    ):
        return build, {}
    target = verification.target_for(situation, build, {}, read_only=True)
    findings = run_steps(situation.run, target, verification.TORCH_STEPS)
    observed = verification.observed_facts(findings.facts, build, situation.tables)
    build = build._replace(backend=observed.get("torch.backend") or build.backend)
    failure = next(iter(findings.failures), None)
    if failure is None:
        return build._replace(
            serves=situation.selection.archs if target.device != "cpu" else ()
        ), observed
    if (
        failure.step.kind == "device"
        and not failure.timed_out
        and verification.cause_of(failure, situation) is None
    ):
        situation.run.events.warning(
            f"The installed torch {build.version} cannot compute here, and is replaced: "
            f"{failure.error}"
        )
        return None
    # An import can fail for want of a dependency, which the run may yet supply.
    return build, observed

"""Identifies the installed torch build, and decides whether to keep it.

It is replaced only if the request excludes it, or there is evidence that it is unsuitable.
"""

import re
from collections.abc import Collection

from studio_installer.host.gpus import lacks_driver
from studio_installer.model.goal import CurrentState
from studio_installer.model.host import Host
from studio_installer.model.tables import BuildRow, Tables, Variant
from studio_installer.model.torch import Selection, TorchBuild
from studio_installer.model.versions import is_prerelease, local_label
from studio_installer.tables.lookups import backend_of_label
from studio_installer.torch.compatibility import nearest_row
from studio_installer.torch.selection import default_variant, usable_build_for


def still_suits(build: TorchBuild, host: Host, selection: Selection, tables: Tables) -> bool:
    """Whether an installed build meets the request and, as far as is known, the hardware."""
    constraints = selection.constraints
    allowed = constraints.backend in ("auto", build.backend, build.variant)
    if not allowed or not constraints.admits(build.version):
        return False
    pinned = constraints.backend == build.variant
    if not constraints.archs and (pinned or gpu_is_undetectable(build, host, selection, tables)):
        return True
    return build.backend == selection.backend and _serves(build, host, selection, tables)


def gpu_is_undetectable(
    build: TorchBuild, host: Host, selection: Selection, tables: Tables
) -> bool:
    """Whether detection sees no usable GPU that could be a reason to replace a GPU build.

    Examples are a login node, a laptop with its card switched off, and a driver that needs a
    reboot.
    """
    if selection.backend == "cpu":
        return True
    if (
        build.backend not in ("cpu", selection.backend)
        and selection.gpus
        and all(gpu.integrated for gpu in selection.gpus)
    ):
        return True
    if lacks_driver(tables.backend_named(selection.backend), host):
        return True
    return selection.unverified is not None and (
        not selection.archs or bool(host.detection_warnings)
    )


def _serves(build: TorchBuild, host: Host, selection: Selection, tables: Tables) -> bool:
    variant = tables.variant_named(build.variant)
    seen_to_work = build.provenance == "adopted" and set(selection.archs) <= set(build.serves)
    if seen_to_work or (variant is None and not local_label(build.version)):
        return True
    judged = usable_build_for(build.version, build.variant, host, selection, tables)
    if judged is None or build.provenance == "adopted":
        return judged is not None
    # Builds that are split by architecture contain only the parts that were requested.
    has_all = variant is not None and variant.all_devices_extra in build.extras
    same_family = (
        not (selection.archs and build.index_path) or judged.index_path == build.index_path
    )
    return same_family and (has_all or set(judged.extras) <= set(build.extras))


def declared_build(
    version: str,
    version_file: str,
    installed: Collection[str],
    host: Host,
    likeliest_backend: str,
    tables: Tables,
) -> TorchBuild:
    """Returns the build that an installed torch declares in its label and `torch/version.py`.

    `version_file` is the text of that file, and `installed` has the names of the venv's packages.
    """
    literals = dict(re.findall(r"""(?m)^(\w+)\b[^=\n]*=\s*['"]([^'"]+)['"]""", version_file))
    name = local_label(version) or local_label(literals.get("__version__", ""))
    marked = (row.name for row in tables.backends if row.version_mark in literals)
    backend = next(marked, None) or backend_of_label(name, tables)
    default = default_variant(version, host, tables, backend or likeliest_backend)
    if not name and default and backend in (None, default.backend):
        backend, name = default.backend, default.name
    build = TorchBuild(
        backend=backend or "cpu",
        variant=name or backend or "cpu",
        version=version,
        on_default_index=default is not None and default.name == name,
        provenance="adopted",
    )
    variant = tables.variant_named(name)
    if variant is None:
        return build
    index_path = "" if variant.families else variant.index_path
    extras = _installed_extras(
        variant, nearest_row(variant, version, host.platform, tables), installed
    )
    return build._replace(index_path=index_path, extras=extras)


def _installed_extras(
    variant: Variant, row: BuildRow | None, installed: Collection[str]
) -> tuple[str, ...]:
    """Returns the device extras of a split build whose kernel packages are installed."""
    if row is None or variant.device_extra is None:
        return ()
    extras = (variant.device_extra.format(arch=arch) for arch in row.archs)
    return tuple(extra for extra in extras if any(extra in name for name in installed))


def is_unreleased(version: str, tables: Tables) -> bool:
    """Whether a version is a pre-release, or has a label that no vendor's build has."""
    label = local_label(version)
    return is_prerelease(version) or (bool(label) and tables.variant_named(label) is None)


def has_own_torch(current: CurrentState, tables: Tables) -> bool:
    """Whether the user has replaced the locked torch with their own build, and it may stay."""
    if "torch" not in current.inventory.by_hand - current.failed_own_builds:
        return False
    version = current.inventory.dists["torch"].version
    return version != current.saved.versions["torch"] and is_unreleased(version, tables)

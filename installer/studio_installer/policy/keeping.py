"""Whether an installed torch stays. Only a request, or evidence against it, replaces it."""

from studio_installer.model.host import Host
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Build, Selection
from studio_installer.model.versions import local_label
from studio_installer.policy.gpus import lacks_driver
from studio_installer.policy.selection import confirm


def still_suits(build: Build, host: Host, selection: Selection, tables: Tables) -> bool:
    """Whether an installed build meets the request and, as far as is known, the hardware."""
    constraints = selection.constraints
    allowed = constraints.backend in ("auto", build.backend, build.variant)
    if not allowed or not constraints.admits(build.version):
        return False
    pinned = constraints.backend == build.variant
    if not constraints.archs and (pinned or nothing_to_go_by(build, host, selection, tables)):
        return True
    return build.backend == selection.backend and _serves(build, host, selection, tables)


def nothing_to_go_by(build: Build, host: Host, selection: Selection, tables: Tables) -> bool:
    """Whether the machine shows nothing that could speak against a GPU build.

    Such is a login node, a laptop with its card switched off, or a driver that awaits a reboot.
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
    return selection.unverified is not None and (not selection.archs or bool(host.doubts))


def _serves(build: Build, host: Host, selection: Selection, tables: Tables) -> bool:
    variant = tables.variant_named(build.variant)
    seen_to_work = build.provenance == "adopted" and set(selection.archs) <= set(build.serves)
    if seen_to_work or (variant is None and not local_label(build.version)):
        return True
    judged = confirm(build.version, build.variant, host, selection, tables)
    if judged is None or build.provenance == "adopted":
        return judged is not None
    # Builds that are split by architecture hold only the parts that were asked for.
    has_all = variant is not None and variant.all_devices_extra in build.extras
    same_family = (
        not (selection.archs and build.index_path) or judged.index_path == build.index_path
    )
    return same_family and (has_all or set(judged.extras) <= set(build.extras))

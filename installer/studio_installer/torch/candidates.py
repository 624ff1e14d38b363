"""Filters and ranks the torch wheels that the sources list."""

from collections.abc import Iterable, Sequence

from studio_installer.model.credentials import without_credentials
from studio_installer.model.goal import Goal
from studio_installer.model.host import Host
from studio_installer.model.metadata import dependency_names, provided_extras
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Tables
from studio_installer.model.torch import Selection, TorchBuild, TorchCandidate
from studio_installer.model.versions import is_prerelease, local_label, version_order
from studio_installer.torch.selection import default_variant, ranked, usable_build_for


def judge_wheel(
    file: PackageFile, host: Host, selection: Selection, tables: Tables, *, home: str | None = None
) -> TorchBuild | None:
    """Returns a wheel's build if it is usable. `home` is the variant whose index listed it.

    Older wheels on a vendor's index have no label. An unlabelled wheel from anywhere else is
    assumed to be the default index's build.
    """
    variant = local_label(file.version) or home
    if variant is not None:
        build = usable_build_for(file.version, variant, host, selection, tables)
    else:
        build = _unlabelled_build(file.version, host, selection, tables)
    return build._replace(source=without_credentials(file.source)) if build else None


def best_first(
    candidates: Iterable[TorchCandidate], host: Host, selection: Selection, tables: Tables
) -> list[TorchCandidate]:
    """Sorts candidates best first, with pre-releases last unless they were requested."""
    by_build = {candidate.build: candidate for candidate in candidates}
    builds = ranked(list(by_build), host, selection.constraints, tables)
    if not selection.constraints.nightly:
        builds.sort(key=lambda build: is_prerelease(build.version))
    return [by_build[build] for build in builds]


def is_upgrade(candidate: TorchBuild, kept: TorchBuild) -> bool:
    """Whether `--upgrade` should try a candidate before the installed build."""
    # An outage at the vendor must not replace a labelled build with the package index's.
    if local_label(kept.version) and not local_label(candidate.version):
        return False
    is_newer = version_order(candidate.version) > version_order(kept.version)
    return is_newer or candidate.version == kept.version


def with_wheels_metadata(build: TorchBuild, metadata: bytes, goal: Goal) -> TorchBuild:
    """Adds the wheel's dependencies to a build, and its device extras if the tables gave none."""
    build = build._replace(requires=dependency_names(metadata, goal.host))
    if build.extras:
        return build
    offered = provided_extras(metadata)
    for variant in goal.tables.variants:
        if variant.backend == build.backend and variant.device_extra:
            wanted = [variant.device_extra.format(arch=arch) for arch in sorted(goal.archs)]
            for extras in (wanted, [variant.all_devices_extra or ""]):
                if extras and offered.issuperset(extras):
                    return build._replace(extras=tuple(extras))
    return build


def alternatives(
    candidates: Iterable[TorchCandidate],
    failed: Sequence[TorchBuild],
    host: Host,
    selection: Selection,
    tables: Tables,
) -> list[TorchCandidate]:
    """Returns the candidates left to try after some builds failed, with other variants first.

    A variant that lacks a kernel usually lacks it in every release.
    """
    failed_versions = {build.version for build in failed}
    failed_variants = {build.variant for build in failed}

    def is_worth_trying(build: TorchBuild) -> bool:
        if build.version in failed_versions:
            return False
        return (
            build.stands_in
            or usable_build_for(build.version, build.variant, host, selection, tables) is not None
        )

    left = [candidate for candidate in candidates if is_worth_trying(candidate.build)]
    return sorted(left, key=lambda candidate: candidate.build.variant in failed_variants)


def _unlabelled_build(
    version: str, host: Host, selection: Selection, tables: Tables
) -> TorchBuild | None:
    default = default_variant(version, host, tables, selection.backend)
    has_no_gpu = all(gpu.integrated or not gpu.arch for gpu in host.gpus)
    is_cpu_build = default is not None and default.backend == "cpu"
    if selection.backend == "cpu" and has_no_gpu and not is_cpu_build:
        # Without a GPU, any wheel will do.
        variant = default.name if default else "cpu"
        build = TorchBuild(
            "cpu", variant, version, on_default_index=True, stands_in=default is not None
        )
        return build if selection.constraints.admits(version) else None
    return usable_build_for(version, default.name, host, selection, tables) if default else None

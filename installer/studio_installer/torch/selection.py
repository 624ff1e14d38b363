"""Selects the torch builds that suit a host, best first, and records why the others do not."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from studio_installer.host import gpus
from studio_installer.model.arch import parse_arch
from studio_installer.model.errors import InputError, NoTorchError, did_you_mean
from studio_installer.model.host import NO_DRIVER, Gpu, Host
from studio_installer.model.tables import Backend, BuildRow, Tables, Variant
from studio_installer.model.torch import Selection, TorchBuild, TorchConstraints, Verdict
from studio_installer.model.versions import (
    ReleaseNumbers,
    major_minor,
    public_version,
    release_in,
    release_numbers,
    version_order,
    versions_named,
)
from studio_installer.tables.lookups import backend_of_label
from studio_installer.torch import advice
from studio_installer.torch.compatibility import judge, nearest_row, row_for


def select(host: Host, constraints: TorchConstraints, tables: Tables) -> Selection:
    """Returns the builds that suit a host, whose GPUs `gpus.identify` must have identified."""
    named = _named_backend(constraints, tables)
    if named is None:
        return _automatic(host, constraints, tables)
    selection = _for_backend(named, host, constraints, tables)
    if not selection.builds and selection.refusal is None:
        return selection._replace(refusal=advice.no_build(host, selection.gpus, named))
    return selection


def _named_backend(constraints: TorchConstraints, tables: Tables) -> Backend | None:
    """Returns the backend that --backend or --gpu specifies, or None if neither does."""
    backend_of = {backend.name: backend.name for backend in tables.backends}
    backend_of.update({variant.name: variant.backend for variant in tables.variants})
    if constraints.backend not in (*backend_of, "auto"):
        fix = did_you_mean(constraints.backend, ["auto", *backend_of])
        raise InputError(f"Unknown --backend '{constraints.backend}'.", fix)
    requested = {_backend_of_arch(arch, tables) for arch in constraints.archs}
    if constraints.backend != "auto":
        if backend_of[constraints.backend] == "cpu":
            # --backend cpu is how a user overrules a remembered --gpu.
            requested.clear()
        requested.add(backend_of[constraints.backend])
    if len(requested) > 1:
        message = f"--gpu and --backend ask for {' and '.join(sorted(requested))} at once."
        raise InputError(message, "A venv can have only one torch: choose one vendor.")
    return tables.backend_named(requested.pop()) if requested else None


def _backend_of_arch(name: str, tables: Tables) -> str:
    """Returns the backend that serves an architecture, which the tables need not list."""
    for variant in tables.variants:
        if any(name in row.archs for row in variant.builds):
            return variant.backend
    arch = parse_arch(name)
    for backend in tables.backends:
        if arch and backend.vendor == arch.vendor:
            return backend.name
    fix = "Name an architecture, such as sm_89 or gfx1151. `detect` prints a machine's."
    raise InputError(f"Unknown --gpu '{name}'.", fix)


def _automatic(host: Host, constraints: TorchConstraints, tables: Tables) -> Selection:
    """Selects for the best GPU that is present, or else for the CPU."""
    vendors = {gpu.vendor for gpu in host.gpus}
    options = [
        _for_backend(backend, host, constraints, tables)
        for backend in tables.backends
        if backend.vendor in vendors
    ]
    if best := _best_option(options, tables):
        return best
    cpu = _for_backend(tables.backend_named("cpu"), host, constraints, tables)
    if not cpu.builds and cpu.refusal is None:
        return cpu._replace(refusal=advice.no_build(host, (), None))
    rejected = tuple(verdict for option in options for verdict in option.rejected)
    return cpu._replace(rejected=cpu.rejected + rejected)


def _best_option(options: Sequence[Selection], tables: Tables) -> Selection | None:
    """Chooses between the selections for different GPU vendors.

    A discrete card whose problem the user can fix, such as an old driver, beats an integrated GPU
    that works.
    """
    dated = {row.arch for row in tables.gpus if row.dated}

    def drawbacks(option: Selection) -> tuple[bool, bool, bool]:
        is_integrated = all(gpu.integrated for gpu in option.gpus)
        is_dated = all(gpu.arch in dated for gpu in option.gpus)
        return is_integrated, not option.builds, is_dated

    usable_or_fixable = (option for option in options if option.builds or option.refusal)
    return min(usable_or_fixable, key=drawbacks, default=None)


def _for_backend(
    backend: Backend, host: Host, constraints: TorchConstraints, tables: Tables
) -> Selection:
    """Selects for as many of a backend's GPUs as one build can serve, strongest first."""
    wanted = gpus.to_serve(backend, host, constraints.archs, tables)
    unverified = gpus.why_untestable(backend, host, constraints.archs, tables)
    start = Selection(backend.name, constraints, gpus=tuple(wanted), unverified=unverified)
    archs = list(dict.fromkeys(gpu.arch for gpu in wanted if gpu.arch))
    is_backend_given = constraints.backend != "auto"
    if wanted and not archs and not is_backend_given and not backend.serves_unknown:
        # No GPU was recognised. A selection without builds or a refusal lets the CPU win.
        return start
    if is_backend_given or constraints.archs:
        # The venv may be meant for another machine, whose driver is unknown.
        host = _missing_drivers_as_unknown(host)

    served: list[str] = []
    for arch in archs:
        attempt = _for_archs([*served, arch], start, backend, host, tables)
        if attempt.builds:
            served.append(arch)
            continue
        # A GPU is left out if a stronger one is served, or if no fix could make it work and a
        # weaker one remains to be tried. One that --gpu names is never left out.
        is_hopeless = attempt.refusal is None and arch != archs[-1]
        may_leave_out = (bool(served) or is_hopeless) and not constraints.archs
        if not may_leave_out:
            return attempt._replace(archs=tuple(archs))
    # If no architecture is known, the build is for all of the GPUs.
    in_use = tuple(gpu for gpu in wanted if gpu.arch in served or not served)
    return _for_archs(served, start, backend, host, tables)._replace(gpus=in_use)


def _for_archs(
    archs: Sequence[str], start: Selection, backend: Backend, host: Host, tables: Tables
) -> Selection:
    """Fills in a selection with the builds that serve all of these architectures."""
    constraints = start.constraints
    verdicts = _verdicts(backend, host, constraints, archs, tables)
    builds = ranked(_usable(verdicts), host, constraints, tables)
    return start._replace(
        archs=tuple(archs),
        builds=tuple(builds),
        rejected=tuple(verdict for verdict in verdicts if verdict.obstacles),
        refusal=None
        if builds
        else _why_no_build(backend, host, constraints, archs, start.gpus, tables),
    )


def _usable(verdicts: Iterable[Verdict]) -> list[TorchBuild]:
    return [verdict.build for verdict in verdicts if not verdict.obstacles]


def _missing_drivers_as_unknown(host: Host) -> Host:
    drivers = {vendor: version for vendor, version in host.drivers.items() if version != NO_DRIVER}
    return host._replace(drivers=drivers)


def variants_for(backend: str, constraints: TorchConstraints, tables: Tables) -> list[Variant]:
    """Returns the variants of a backend that the request allows."""
    return [
        v
        for v in tables.variants
        if v.backend == backend and constraints.backend in ("auto", backend, v.name)
    ]


def _verdicts(
    backend: Backend,
    host: Host,
    constraints: TorchConstraints,
    archs: Sequence[str],
    tables: Tables,
) -> list[Verdict]:
    """Judges every release and variant that the request allows."""
    known = [version for release in tables.releases for version in release.versions]
    versions = [version for version in known if constraints.admits(version)]
    if not versions:
        # A pin may specify a release that is newer than the tables, or a nightly.
        pinned = versions_named(constraints.specifier)
        versions = [version for version in pinned if constraints.admits(version)][:1]
    variants = variants_for(backend.name, constraints, tables)
    rows = list(_rows(variants, versions, host.platform))
    if not rows and versions and constraints.backend in ("auto", backend.name):
        rows = _rows_beyond_the_tables(variants, known, max(versions, key=version_order), host)
    return [judge(variant, row, version, host, archs, tables) for variant, row, version in rows]


def _rows(
    variants: Iterable[Variant], versions: Sequence[str], platform: str
) -> Iterator[tuple[Variant, BuildRow, str]]:
    for variant in variants:
        for version in versions:
            if row := row_for(variant, version, platform):
                yield variant, row, version


def _rows_beyond_the_tables(
    variants: Sequence[Variant], known: Sequence[str], version: str, host: Host
) -> list[tuple[Variant, BuildRow, str]]:
    """Returns the newest rows as a guess for a pinned release that is newer than the tables.

    An index confirms later whether that release exists.
    """
    rows = list(_rows(variants, known, host.platform))
    newest = max((release_numbers(built) for _, _, built in rows), default=())
    if release_numbers(version) <= newest:
        return []
    return [
        (variant, row, version) for variant, row, built in rows if release_numbers(built) == newest
    ]


def _why_no_build(
    backend: Backend,
    host: Host,
    constraints: TorchConstraints,
    archs: Sequence[str],
    wanted: Sequence[Gpu],
    tables: Tables,
) -> NoTorchError | None:
    """Returns the error for having no usable build, or None if the user cannot fix that."""
    verdicts = _verdicts(backend, host, constraints, archs, tables)
    if fixable := advice.fix_for(verdicts, wanted, backend):
        return fixable
    unconstrained = _verdicts(backend, host, TorchConstraints(), archs, tables)
    usable = ranked(_usable(unconstrained), host, TorchConstraints(), tables)
    if usable and constraints.floor and advice.is_below(constraints.specifier, constraints.floor):
        return advice.too_old(constraints)
    if usable:
        return advice.excluded_by_request(constraints, usable[0], wanted)
    return advice.fix_for(unconstrained, wanted, backend)


class _Rank(NamedTuple):
    """The sort key of a usable build, with the most important field first. Higher is better."""

    is_in_tables: bool
    is_preferred_variant: bool
    series: tuple[int, int]
    has_no_known_fault: bool
    has_kernels_for_these_gpus_only: bool
    version: tuple[object, ...]
    toolkit_major: ReleaseNumbers
    driver_is_as_new_as_toolkit: bool
    toolkit_nearness: ReleaseNumbers


def ranked(
    builds: Sequence[TorchBuild], host: Host, constraints: TorchConstraints, tables: Tables
) -> list[TorchBuild]:
    """Sorts usable builds, best first, by the fields of `_Rank`."""

    def rank(build: TorchBuild) -> _Rank:
        variant = tables.variant_named(build.variant) or Variant(build.variant)
        toolkit = release_numbers(variant.toolkit or "")
        driver = host.driver_of(tables.backend_named(build.backend).vendor) or ""
        toolkit_driver = variant.toolkit_driver.get(host.os, "")
        is_as_new = release_numbers(driver) >= release_numbers(toolkit_driver)
        # Within one major version, prefer the newest toolkit that is no newer than the driver,
        # or else the oldest. The added 0 makes 13.0, which is (13,), sort above 13.1 when negated.
        nearness = toolkit if is_as_new else tuple(-part for part in (*toolkit, 0))
        row = row_for(variant, build.version, host.platform)
        is_split = bool(variant.device_extra or variant.families)
        return _Rank(
            is_in_tables=bool(variant.builds),
            is_preferred_variant=build.variant == constraints.preferred_variant,
            series=major_minor(build.version),
            has_no_known_fault=not (row and row.avoid and release_in(build.version, row.avoid)),
            has_kernels_for_these_gpus_only=is_split
            and variant.all_devices_extra not in build.extras,
            version=version_order(build.version),
            toolkit_major=toolkit[:1],
            driver_is_as_new_as_toolkit=is_as_new,
            toolkit_nearness=nearness,
        )

    return sorted(builds, key=rank, reverse=True)


def usable_build_for(
    version: str, variant_name: str, host: Host, selection: Selection, tables: Tables
) -> TorchBuild | None:
    """Returns the build for an existing wheel, if it is usable. The tables need not list it."""
    if not selection.constraints.admits(version):
        return None
    variant = tables.variant_named(variant_name)
    if variant is None:
        unpinned = selection.constraints.backend in ("auto", selection.backend)
        if unpinned and backend_of_label(variant_name, tables) == selection.backend:
            # Only the probe can test a build that the tables do not list.
            return TorchBuild(selection.backend, variant_name, version, serves=selection.archs)
        return None
    row = nearest_row(variant, version, host.platform, tables) or next(iter(variant.builds), None)
    if row is None or variant not in variants_for(selection.backend, selection.constraints, tables):
        return None
    # The wheel exists, so the tables' guess of what is published does not matter. A missing driver
    # was dealt with when the backend was selected.
    build, obstacles = judge(
        variant,
        row,
        public_version(version),
        _missing_drivers_as_unknown(host),
        selection.archs,
        tables,
        published=True,
    )
    return None if obstacles else build._replace(version=version)


def default_variant(version: str, host: Host, tables: Tables, prefer: str) -> Variant | None:
    """Returns the variant of the unlabelled wheel of this version on this platform.

    If several variants fit, one of the backend `prefer` wins.
    """
    matching = []
    for variant in tables.variants:
        row = row_for(variant, version, host.platform)
        if row and row.default_index and release_in(version, row.default_index):
            matching.append(variant)
    return min(matching, key=lambda variant: variant.backend != prefer, default=None)

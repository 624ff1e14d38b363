"""Decides whether one torch build can run on one host and, if not, what prevents it."""

import re
from collections.abc import Iterator, Sequence

from studio_installer.model.arch import compute_capability
from studio_installer.model.host import NO_DRIVER, Host
from studio_installer.model.markers import SYSTEMS
from studio_installer.model.tables import ArchRow, BuildRow, Release, Tables, Variant
from studio_installer.model.torch import Obstacle, TorchBuild, Verdict
from studio_installer.model.versions import major_minor, release_in, release_numbers
from studio_installer.tables.lookups import backend_of_label

ANY_ARCH = "*"
"""Matches every GPU architecture, for a build that the tables lack and only a run can test."""


def release_for(version: str, tables: Tables) -> Release:
    """Returns the release row for a torch version, or the preceding row if the tables lack it."""
    ordered = sorted(tables.releases, key=lambda release: release_numbers(release.series))
    for release in reversed(ordered):
        if release_numbers(release.series) <= release_numbers(version):
            return release
    return ordered[0]


def row_for(variant: Variant, version: str, platform: str) -> BuildRow | None:
    """Returns the variant's row for a version and a platform, if it is built there."""
    rows = (row for row in variant.builds if platform in row.platforms)
    return next((row for row in rows if release_in(version, row.torch)), None)


def nearest_row(variant: Variant, version: str, platform: str, tables: Tables) -> BuildRow | None:
    """Returns the row for this version, or else for the nearest version that has one."""
    known = [each for release in tables.releases for each in release.versions]
    known.sort(key=release_numbers, reverse=True)
    earlier = [other for other in known if release_numbers(other) <= release_numbers(version)]
    # Try earlier versions from the newest down, and then all of them from the oldest up.
    for other in (version, *earlier, *reversed(known)):
        if row := row_for(variant, other, platform):
            return row
    return None


def judge(
    variant: Variant,
    row: BuildRow,
    version: str,
    host: Host,
    archs: Sequence[str],
    tables: Tables,
    *,
    published: bool = False,
) -> Verdict:
    """Returns the build for one release of a variant, with every obstacle to using it on `archs`.

    `published` means that a wheel with matching tags exists, so the Python version and the C
    library need no check.
    """
    kernels = _kernels(variant, row, archs)
    present = dict.fromkeys([*archs, *(gpu.arch for gpu in host.gpus if gpu.arch)])
    served = tuple(arch for arch in present if _covers(variant, kernels, arch, tables))
    obstacles = [Obstacle("kernels", arch, "") for arch in archs if arch not in served]
    if not published:
        obstacles += _wheel_obstacles(row, release_for(version, tables), host)
    obstacles += _system_obstacles(variant, row, host)
    obstacles += _driver_obstacles(variant, host, archs, tables)
    index = _index_path(variant, row, archs)
    is_labelled = index or variant.families
    build = TorchBuild(
        backend=variant.backend,
        variant=variant.name,
        version=f"{version}+{variant.name}" if is_labelled else version,
        index_path=index,
        extras=_extras(variant, archs),
        serves=served,
        on_default_index=row.default_index is not None and release_in(version, row.default_index),
    )
    return Verdict(build, tuple(obstacles))


def _index_path(variant: Variant, row: BuildRow, archs: Sequence[str]) -> str:
    index = variant.index_path if row.index_path is None else row.index_path
    if not variant.families:
        return index
    family = _family(variant, archs)
    return index.format(family=family) if family else ""


def _system_obstacles(variant: Variant, row: BuildRow, host: Host) -> Iterator[Obstacle]:
    have, need = host.os_version, row.os_version
    if have and need and release_numbers(have) < release_numbers(need):
        system = SYSTEMS[host.os].title
        yield Obstacle("system", f"{system} {have}", f"{system} {need}")
    if host.wsl and not variant.wsl:
        yield Obstacle("system", "WSL", "")


def _driver_obstacles(
    variant: Variant, host: Host, archs: Sequence[str], tables: Tables
) -> Iterator[Obstacle]:
    floor = driver_floor(variant, host, archs, tables)
    driver = host.driver_of(tables.backend_named(variant.backend).vendor)
    if floor and driver and release_numbers(driver) < release_numbers(floor):
        yield Obstacle("driver", "missing" if driver == NO_DRIVER else driver, floor)


def driver_floor(variant: Variant, host: Host, archs: Sequence[str], tables: Tables) -> str | None:
    """Returns the oldest driver that runs this variant on these architectures."""
    floors = [variant.driver.get(host.os), *(_arch(arch, tables).driver for arch in archs)]
    return max(filter(None, floors), key=release_numbers, default=None)


def _wheel_obstacles(row: BuildRow, release: Release, host: Host) -> Iterator[Obstacle]:
    every_python = (f"3.{minor}" for minor in range(8, 30))
    pythons = [
        p for p in every_python if release_in(p, release.python) and release_in(p, row.python)
    ]
    if host.python_release not in pythons or not _fits_threading(release, host):
        yield Obstacle("python", host.python, " ".join(pythons))
    glibc = row.glibc or release.glibc
    if host.musl:
        yield Obstacle("system", "musl", "glibc")
    elif host.os == "linux" and host.glibc and release_numbers(host.glibc) < release_numbers(glibc):
        yield Obstacle("system", f"glibc {host.glibc}", f"glibc {glibc}")


def _fits_threading(release: Release, host: Host) -> bool:
    if not host.python.endswith("t"):
        return True
    return bool(release.free_threaded) and release_in(host.python, release.free_threaded or "")


def _family(variant: Variant, archs: Sequence[str]) -> str | None:
    """Returns the variant's GPU family that contains the first of these architectures."""
    for name, members in variant.families.items():
        if archs and archs[0] in members:
            return name
    return None


def _kernels(variant: Variant, row: BuildRow, archs: Sequence[str]) -> Sequence[str]:
    """Returns the architectures for which an install gets kernels.

    A build that is split by architecture gets only the requested ones.
    """
    if variant.families:
        members = variant.families.get(_family(variant, archs) or "", ())
        return [arch for arch in row.archs if arch in members]
    if variant.device_extra and archs:
        return [arch for arch in row.archs if arch in (*archs, ANY_ARCH)]
    return row.archs


def _extras(variant: Variant, archs: Sequence[str]) -> tuple[str, ...]:
    if variant.device_extra and archs:
        return tuple(variant.device_extra.format(arch=arch) for arch in sorted(archs))
    return (variant.all_devices_extra,) if variant.all_devices_extra else ()


def _arch(name: str, tables: Tables) -> ArchRow:
    return next((arch for arch in tables.archs if arch.name == name), ArchRow(name))


def _covers(variant: Variant, kernels: Sequence[str], name: str, tables: Tables) -> bool:
    """Whether any of these kernels runs on an architecture."""
    arch = _arch(name, tables)
    toolkit = release_numbers(variant.toolkit or "")
    if arch.toolkit and toolkit < release_numbers(arch.toolkit):
        return False
    if name in kernels or ANY_ARCH in kernels:
        return True
    if _is_beyond_the_tables(name, variant, tables):
        return True
    relaxed = arch.exact_before_toolkit and toolkit >= release_numbers(arch.exact_before_toolkit)
    if (arch.exact and not relaxed) or not tables.backend_named(variant.backend).minor_compatible:
        return False
    device = compute_capability(name)
    return device is not None and any(
        code.major == device.major and code.minor <= device.minor
        for code in filter(None, map(compute_capability, kernels))
    )


def _is_beyond_the_tables(name: str, variant: Variant, tables: Tables) -> bool:
    """Whether a GPU is of a newer generation than the tables list, and this variant may run on it.

    Builds for the newest toolkit include PTX, which the driver compiles for later GPUs.
    """
    device = compute_capability(name)
    if device is None or not tables.backend_named(variant.backend).serves_unknown:
        return False
    siblings = [other for other in tables.variants if other.backend == variant.backend]
    listed = (compute_capability(a) for each in siblings for row in each.builds for a in row.archs)
    if any(arch and arch.major >= device.major for arch in listed):
        return False
    newest = max(major_minor(other.toolkit or "")[0] for other in siblings)
    return major_minor(variant.toolkit or "")[0] == newest


def with_newer_variant(name: str, tables: Tables) -> Tables:
    """Adds a variant that the user specified, such as `cu140`, if it is newer than all known ones.

    It is assumed to resemble the newest known variant, and to run on any GPU.
    """
    backend = backend_of_label(name, tables)
    number = re.search(r"\d[\d.]*\d$", name)
    siblings = [
        v for v in tables.variants if v.backend == backend and v.index_path.endswith(v.name)
    ]
    if number is None or not siblings or tables.variant_named(name):
        return tables
    # "rocm7.2" is for toolkit 7.2, and "cu140" for 14.0.
    toolkit = number[0] if "." in number[0] else f"{number[0][:-1]}.{number[0][-1]}"
    newest = max(siblings, key=lambda variant: release_numbers(variant.toolkit or ""))
    if release_numbers(toolkit) <= release_numbers(newest.toolkit or ""):
        return tables
    series = max((release.series for release in tables.releases), key=release_numbers)
    variant = newest._replace(
        name=name,
        index_path=newest.index_path.removesuffix(newest.name) + name,
        toolkit=toolkit,
        builds=tuple(
            BuildRow(row.platforms, f">={series}", archs=(ANY_ARCH,)) for row in newest.builds
        ),
    )
    return tables._replace(variants=(*tables.variants, variant))

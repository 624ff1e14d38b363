"""Whether one torch build can run on one host, and if not, what stands in the way."""

import re
from collections.abc import Sequence

from studio_installer.model.host import NO_DRIVER, Host
from studio_installer.model.tables import ArchRow, BuildRow, Release, Tables, Variant
from studio_installer.model.torch import Build, Obstacle, Verdict
from studio_installer.model.versions import release_in, release_numbers
from studio_installer.policy.gpus import capability


def release_for(version: str, tables: Tables) -> Release:
    """A version that the tables lack is taken to be like the nearest one before it."""
    ordered = sorted(tables.releases, key=lambda release: release_numbers(release.series))
    return next(
        (r for r in reversed(ordered) if release_numbers(r.series) <= release_numbers(version)),
        ordered[0],
    )


def row_for(variant: Variant, version: str, platform: str) -> BuildRow | None:
    rows = (row for row in variant.builds if platform in row.platforms)
    return next((row for row in rows if release_in(version, row.torch)), None)


def nearest_row(variant: Variant, version: str, platform: str, tables: Tables) -> BuildRow | None:
    known = [known for release in tables.releases for known in release.versions]
    known.sort(key=release_numbers, reverse=True)
    earlier = [other for other in known if release_numbers(other) <= release_numbers(version)]
    rows = (row_for(variant, other, platform) for other in (version, *earlier, *known[::-1]))
    return next(filter(None, rows), None)


def backend_of_label(text: str, tables: Tables) -> str | None:
    return next(
        (b.name for b in tables.backends if b.labels and re.fullmatch(b.labels, text)), None
    )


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
    """`published`: a wheel was seen whose tags fit, which settles Python and the C library."""
    kernels = _kernels(variant, row, archs)
    obstacles = [
        Obstacle("kernels", arch, "")
        for arch in archs
        if not _covers(variant, kernels, arch, tables)
    ]
    if not published:
        obstacles += _wheel_obstacles(row, release_for(version, tables), host)
    if (
        row.os_version
        and host.os_version
        and release_numbers(host.os_version) < release_numbers(row.os_version)
    ):
        obstacles.append(Obstacle("system", f"macOS {host.os_version}", f"macOS {row.os_version}"))
    if host.wsl and not variant.wsl:
        obstacles.append(Obstacle("system", "WSL", ""))
    floor = driver_floor(variant, host, archs, tables)
    if (
        floor
        and host.nvidia_driver
        and release_numbers(host.nvidia_driver) < release_numbers(floor)
    ):
        have = "missing" if host.nvidia_driver == NO_DRIVER else host.nvidia_driver
        obstacles.append(Obstacle("driver", have, floor))
    present = dict.fromkeys([*archs, *(gpu.arch for gpu in host.gpus if gpu.arch)])
    index = variant.index_path if row.index_path is None else row.index_path
    if variant.families:
        index = index.format(family=_family(variant, archs)) if _family(variant, archs) else ""
    build = Build(
        backend=variant.backend,
        variant=variant.name,
        version=f"{version}+{variant.name}" if index or variant.families else version,
        index_path=index,
        extras=_extras(variant, archs),
        serves=tuple(arch for arch in present if _covers(variant, kernels, arch, tables)),
        on_default_index=row.default_index is not None and release_in(version, row.default_index),
    )
    return Verdict(build, tuple(obstacles))


def driver_floor(variant: Variant, host: Host, archs: Sequence[str], tables: Tables) -> str | None:
    floors = [variant.driver.get(host.os), *(_arch(arch, tables).driver for arch in archs)]
    return max(filter(None, floors), key=release_numbers, default=None)


def _wheel_obstacles(row: BuildRow, release: Release, host: Host) -> list[Obstacle]:
    obstacles = []
    pythons = [f"3.{minor}" for minor in range(8, 30)]
    pythons = [p for p in pythons if release_in(p, release.python) and release_in(p, row.python)]
    fits = host.python_release in pythons
    if host.python.endswith("t"):
        fits = (
            fits
            and bool(release.free_threaded)
            and release_in(host.python, release.free_threaded or "")
        )
    if not fits:
        obstacles.append(Obstacle("python", host.python, " ".join(pythons)))
    glibc = row.glibc or release.glibc
    if host.musl:
        obstacles.append(Obstacle("system", "musl", "glibc"))
    elif host.os == "linux" and host.glibc and release_numbers(host.glibc) < release_numbers(glibc):
        obstacles.append(Obstacle("system", f"glibc {host.glibc}", f"glibc {glibc}"))
    return obstacles


def _family(variant: Variant, archs: Sequence[str]) -> str | None:
    return next(
        (name for name, members in variant.families.items() if archs and archs[0] in members), None
    )


def _kernels(variant: Variant, row: BuildRow, archs: Sequence[str]) -> Sequence[str]:
    """Builds that are split by architecture have only what is asked for."""
    if variant.families:
        return [
            arch
            for arch in row.archs
            if arch in variant.families.get(_family(variant, archs) or "", ())
        ]
    return (
        [arch for arch in row.archs if arch in archs]
        if variant.device_extra and archs
        else row.archs
    )


def _extras(variant: Variant, archs: Sequence[str]) -> tuple[str, ...]:
    if variant.device_extra and archs:
        return tuple(variant.device_extra.format(arch=arch) for arch in sorted(archs))
    return (variant.all_devices_extra,) if variant.all_devices_extra else ()


def _arch(name: str, tables: Tables) -> ArchRow:
    return next((arch for arch in tables.archs if arch.name == name), ArchRow(name))


def _covers(variant: Variant, kernels: Sequence[str], name: str, tables: Tables) -> bool:
    arch, toolkit, device = (
        _arch(name, tables),
        release_numbers(variant.toolkit or ""),
        capability(name),
    )
    if arch.toolkit and toolkit < release_numbers(arch.toolkit):
        return False
    if name in kernels:
        return True
    relaxed = arch.exact_before_toolkit and toolkit >= release_numbers(arch.exact_before_toolkit)
    if not device or (arch.exact and not relaxed):
        return False
    return tables.backend_named(variant.backend).minor_compatible and any(
        code and code[0] == device[0] and code[1] <= device[1] for code in map(capability, kernels)
    )

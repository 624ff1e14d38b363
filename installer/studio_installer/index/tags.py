"""A Host in the terms of the packaging standards: markers, wheel tags and uv's targets."""

from studio_installer.model.host import Host
from studio_installer.model.markers import ASSUMED_GLIBC, ASSUMED_MACOS, MACHINE_NAMES, minor_of
from studio_installer.model.versions import release_numbers

_WINDOWS_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64", "x86": "win32"}
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def platform_tags(host: Host) -> list[str]:
    if host.os == "windows":
        return [_WINDOWS_TAGS.get(host.arch, host.arch)]
    if host.os == "macos":
        from packaging.tags import mac_platforms

        version = host.os_version or ASSUMED_MACOS
        machine = MACHINE_NAMES.get(host.platform, host.arch)
        return list(mac_platforms((release_numbers(version)[0], minor_of(version)), machine))
    if host.musl:
        systems = [f"musllinux_1_{minor}" for minor in range(minor_of(host.musl), -1, -1)]
    else:
        systems = []
        for minor in range(minor_of(host.glibc or ASSUMED_GLIBC), 4, -1):
            systems += filter(None, (f"manylinux_2_{minor}", _LEGACY_MANYLINUX.get(minor)))
    return [f"{system}_{host.arch}" for system in (*systems, "linux")]


class WheelRanks:
    """How well a wheel fits a host: lower is better, and None is not at all."""

    def __init__(self, host: Host) -> None:
        from packaging.tags import compatible_tags, cpython_tags

        python = (release_numbers(host.python)[0], minor_of(host.python))
        interpreter, platforms = f"cp{python[0]}{python[1]}", platform_tags(host)
        abi = interpreter + ("t" if host.python.endswith("t") else "")
        tags = [
            *cpython_tags(python, [abi], platforms),
            *compatible_tags(python, interpreter, platforms),
        ]
        self._ranks = {
            (tag.interpreter, tag.abi, tag.platform): rank
            for rank, tag in reversed(list(enumerate(tags)))
        }
        self._seen: dict[tuple[str, ...], int | None] = {}

    def __call__(self, filename: str) -> int | None:
        key = tuple(filename.removesuffix(".whl").split("-")[-3:])
        if key not in self._seen:
            pythons, abis, platforms = (part.lower().split(".") for part in key)
            ranks = (self._ranks.get((i, a, p)) for i in pythons for a in abis for p in platforms)
            self._seen[key] = min((rank for rank in ranks if rank is not None), default=None)
        return self._seen[key]

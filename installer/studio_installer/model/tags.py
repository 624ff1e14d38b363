"""Which wheels run on a host, and which of them fit it best."""

from collections.abc import Iterator
from functools import cache

from packaging.tags import Tag, compatible_tags, cpython_tags, mac_platforms, parse_tag

from studio_installer.model.host import Host
from studio_installer.model.markers import ASSUMED_GLIBC, ASSUMED_MACOS, machine_name
from studio_installer.model.versions import major_minor

_WINDOWS_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64", "x86": "win32"}
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class WheelRanks:
    """Ranks wheels for one host by their tags."""

    def __init__(self, host: Host) -> None:
        self._rank_of_tag: dict[Tag, int] = {}
        for rank, tag in enumerate(supported_tags(host)):
            self._rank_of_tag.setdefault(tag, rank)
        # An index lists thousands of wheels with a few dozen sets of tags.
        self._rank_of = cache(self._best_rank)

    def __call__(self, filename: str) -> int | None:
        """Returns a wheel's rank, where lower is better, or None if it does not run on the host."""
        return self._rank_of("-".join(filename.removesuffix(".whl").split("-")[-3:]))

    def _best_rank(self, tags: str) -> int | None:
        try:
            supported = parse_tag(tags) & self._rank_of_tag.keys()
        except ValueError:
            return None
        return min((self._rank_of_tag[tag] for tag in supported), default=None)


def supported_tags(host: Host) -> list[Tag]:
    """Returns the tags of the wheels that run on a host, best first."""
    python = major_minor(host.python)
    interpreter = "cp" + host.python_release.replace(".", "")
    abi = "cp" + host.python_abi.replace(".", "")
    platforms = _platform_tags(host)
    return [
        *cpython_tags(python, [abi], platforms),
        *compatible_tags(python, interpreter, platforms),
    ]


def _platform_tags(host: Host) -> list[str]:
    if host.os == "windows":
        return [_WINDOWS_TAGS.get(host.arch, host.arch)]
    if host.os == "macos":
        version = major_minor(host.os_version or ASSUMED_MACOS)
        return list(mac_platforms(version, machine_name(host)))
    return [f"{system}_{host.arch}" for system in (*_libc_tags(host), "linux")]


def _libc_tags(host: Host) -> Iterator[str]:
    _, newest = major_minor(host.musl or host.glibc or ASSUMED_GLIBC)
    if host.musl:
        yield from (f"musllinux_1_{minor}" for minor in range(newest, -1, -1))
        return
    for minor in range(newest, 4, -1):
        yield f"manylinux_2_{minor}"
        if minor in _LEGACY_MANYLINUX:
            yield _LEGACY_MANYLINUX[minor]

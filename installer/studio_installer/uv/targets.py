"""A host as uv names it, for a resolution on another machine's behalf."""

from studio_installer.model.host import Host
from studio_installer.model.markers import ASSUMED_GLIBC, ASSUMED_MACOS, minor_of
from studio_installer.model.versions import release_numbers

_UV_MANYLINUX = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)


def uv_platform(host: Host) -> str:
    if host.os == "windows":
        return f"{'i686' if host.arch == 'x86' else host.arch}-pc-windows-msvc"
    if host.os == "macos":
        return f"{host.arch}-apple-darwin"
    if host.musl:
        return f"{host.arch}-unknown-linux-musl"
    minor = minor_of(host.glibc or ASSUMED_GLIBC)
    return f"{host.arch}-manylinux_2_{next((m for m in _UV_MANYLINUX if m <= minor), 17)}"


def macos_target(host: Host) -> str:
    return (
        f"{release_numbers(host.os_version or ASSUMED_MACOS)[0]}.{minor_of(host.os_version or '')}"
    )

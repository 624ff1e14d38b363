"""Describes a host in uv's terms, in order to resolve for another machine."""

from studio_installer.model.host import Host
from studio_installer.model.markers import ASSUMED_GLIBC, ASSUMED_MACOS
from studio_installer.model.versions import major_minor

_UV_MANYLINUX = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)


def uv_platform(host: Host) -> str:
    """Returns the value of uv's --python-platform."""
    if host.os == "windows":
        return f"{'i686' if host.arch == 'x86' else host.arch}-pc-windows-msvc"
    if host.os == "macos":
        return f"{host.arch}-apple-darwin"
    if host.musl:
        return f"{host.arch}-unknown-linux-musl"
    _, minor = major_minor(host.glibc or ASSUMED_GLIBC)
    supported = next((each for each in _UV_MANYLINUX if each <= minor), _UV_MANYLINUX[-1])
    return f"{host.arch}-manylinux_2_{supported}"


def macos_target(host: Host) -> str:
    """Returns the value of MACOSX_DEPLOYMENT_TARGET, from which uv takes a Mac's version."""
    major, minor = major_minor(host.os_version or ASSUMED_MACOS)
    return f"{major}.{minor}"

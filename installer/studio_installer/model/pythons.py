"""Pythons that can be downloaded, as uv's list of downloads describes them."""

from typing import NamedTuple


class PythonDownload(NamedTuple):
    """One build of CPython."""

    version: str
    abi: str
    """`t` for a free-threaded build, and else empty."""
    os: str
    arch: str
    libc: str
    url: str
    sha256: str | None = None
    """None in uv's own list, whose hashes only uv can see and check."""

    @property
    def short(self) -> str:
        """The short version, such as 3.12 or 3.14t."""
        return self.version.rpartition(".")[0] + self.abi

    @property
    def key(self) -> str:
        """The name that uv gives this build, which is also the name of its folder."""
        variant = "+freethreaded" if self.abi else ""
        return f"cpython-{self.version}{variant}-{self.os}-{self.arch}-{self.libc}"

    @property
    def path(self) -> str:
        """The URL path of its archive, relative to a server or a mirror."""
        return "/".join(self.url.split("/")[-2:])

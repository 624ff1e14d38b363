"""Pythons that can be fetched, in the terms of uv's list of them."""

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
        """Such as 3.12 or 3.14t."""
        return self.version.rpartition(".")[0] + self.abi

    @property
    def key(self) -> str:
        """Its name for uv, which is also that of its folder."""
        variant = "+freethreaded" if self.abi else ""
        return f"cpython-{self.version}{variant}-{self.os}-{self.arch}-{self.libc}"

    @property
    def path(self) -> str:
        """Where its archive is below a server or a mirror, as a URL spells it."""
        return "/".join(self.url.split("/")[-2:])

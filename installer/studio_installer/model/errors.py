"""Failures that users can act on. Each kind has its exit code from the interface contract."""

import errno
from collections.abc import Iterable


class InstallError(Exception):
    exit = 1
    code = "internal"

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class InputError(InstallError):
    exit = 2
    code = "bad-input"


class MissingFileError(InputError):
    """An input file does not exist."""


class NoTorchError(InstallError):
    exit = 3
    code = "no-usable-torch"


class NeedsPythonError(NoTorchError):
    """No torch fits this Python, but one would fit another, so that may be looked for."""

    def __init__(self, message: str, version: str, more: str = "", uv: str = "uv") -> None:
        get = f"Get Python {version} with `{uv} python install {version}`"
        super().__init__(message, f"{get}, then add --python {version}. {more}".strip())
        self.version = version
        self.more = more


class ConflictError(InstallError):
    exit = 4
    code = "conflict"


class UnresolvableError(ConflictError):
    """A resolution or a build failed, and it is known over which packages."""

    def __init__(
        self,
        message: str,
        fix: str,
        *,
        packages: frozenset[str],
        detail: str,
        torch_ranges: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message, fix)
        self.packages = packages
        self.detail = detail
        """The resolver's own account."""
        self.torch_ranges = torch_ranges
        """What the packages in the conflict ask of torch."""


class NetworkError(InstallError):
    exit = 5
    code = "network"


class DiskError(InstallError):
    exit = 6
    code = "disk"


class VerificationError(InstallError):
    exit = 7
    code = "verification-failed"


class BusyError(InstallError):
    exit = 8
    code = "busy"


class InterruptedRunError(InstallError):
    exit = 130
    code = "interrupted"

    def __init__(self) -> None:
        super().__init__("Interrupted; nothing was changed.", "Run it again to carry on.")


FREE_SPACE = "Free some space there, or choose another disk with --venv or --cache-dir."


def from_os_error(error: OSError, path: object = None) -> DiskError:
    where = error.filename or path or "a file"
    if error.errno in (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)):
        return DiskError(f"No space is left for {where} ({error.strerror}).", FREE_SPACE)
    return DiskError(
        f"Cannot use {where}: {error.strerror or error}.",
        "Check its permissions, close programs that use it, and run this again.",
    )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Use one of: {', '.join(choices)}."

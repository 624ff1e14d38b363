"""Errors that users can act on. Each kind has an exit code, which is a public interface."""

import difflib
import errno
from collections.abc import Collection, Iterable, Sequence

MEMORY, OPEN_FILES, PROCESSES = "memory", "open files", "processes or threads"
_REMEDIES = {
    MEMORY: "Close other programs, or raise `ulimit -v`, Docker's --memory or Slurm's --mem.",
    OPEN_FILES: "Raise the limit with `ulimit -n 4096`, then run this again.",
    PROCESSES: "Close other programs, or raise `ulimit -u`, `ulimit -v` or Docker's --pids-limit.",
}
_SHORTAGES = {
    errno.ENOMEM: MEMORY,
    errno.EMFILE: OPEN_FILES,
    errno.ENFILE: OPEN_FILES,
    errno.EAGAIN: PROCESSES,
}


class InstallError(Exception):
    """A failure, with its cause and what to do about it.

    Raised directly, rather than as a subclass, it means a bug in the installer.
    """

    exit = 1
    code = "internal"
    packages: frozenset[str] = frozenset()
    """The packages that are involved, where that is known."""
    earlier_additions: tuple[str, ...] = ()
    """Those of them that an earlier run added, and that `remove` would take back."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class InputError(InstallError):
    """An argument or an input file is wrong."""

    exit = 2
    code = "bad-input"


class StaleLockError(InstallError):
    """`lock --check` found that the file is not what `lock` would write."""

    code = "stale-lock"


class MissingFileError(InputError):
    """An input file does not exist."""


class NoTorchError(InstallError):
    """No torch build can be used on this machine."""

    exit = 3
    code = "no-usable-torch"


class NoToolError(InstallError):
    """A native tool was asked for, and none of its rows serves this machine."""

    exit = 3
    code = "no-usable-tool"


class NeedsPythonError(NoTorchError):
    """This Python version is unsuitable, but another would work, and callers may look for it."""

    def __init__(
        self, message: str, version: str, more: str = "", *, uv: str = "uv", specifier: str = ""
    ) -> None:
        get = f"Get Python {version} with `{uv} python install {version}`"
        super().__init__(message, f"{get}, then add --python {version}. {more}".strip())
        self.version = version
        self.more = more
        self.specifier = specifier
        """A specifier for the Python releases that would work, as far as that is known."""


class WheelsElsewhereError(NeedsPythonError):
    """A release has wheels only for other Python versions, and the venv can still use one."""

    def __init__(self, message: str, pythons: Sequence[str]) -> None:
        super().__init__(message, pythons[0])
        self.pythons = pythons


class ConflictError(InstallError):
    """The requirements cannot be met, or a package cannot be built."""

    exit = 4
    code = "conflict"


class LockConflictError(ConflictError):
    """The requirements that are added to a lock file conflict with its locked versions."""

    def __init__(self, error: InstallError, packages: frozenset[str]) -> None:
        fix = "Request versions that fit the lock file, or pass --lock none to resolve without it."
        super().__init__(error.message, fix)
        self.packages = packages


class UnresolvableError(ConflictError):
    """A resolution or a build failed, and the packages involved are known."""

    def __init__(
        self,
        message: str,
        fix: str,
        *,
        packages: frozenset[str],
        detail: str,
        is_build: bool = False,
        elsewhere: WheelsElsewhereError | None = None,
    ) -> None:
        super().__init__(message, fix)
        self.packages = packages
        self.detail = detail
        """The resolver's own explanation."""
        self.is_build = is_build
        """True if a package could not be built or read. False if versions conflict."""
        self.elsewhere = elsewhere
        """The error to raise instead, if the venv can still get another Python."""


class NetworkError(InstallError):
    """A source could not be reached, or did not answer properly."""

    exit = 5
    code = "network"


class DiskError(InstallError):
    """A full disk, a missing permission, or a file in use stopped the run."""

    exit = 6
    code = "disk"


class ShortageError(DiskError):
    """The machine has run out of memory, of open files or of processes. No package is to blame."""

    code = "shortage"

    def __init__(self, resource: str, detail: str) -> None:
        super().__init__(f"This machine has run out of {resource} ({detail}).", _REMEDIES[resource])


class VerificationError(InstallError):
    """The environment was installed, did not work, and was rolled back."""

    exit = 7
    code = "verification-failed"

    def __init__(self, message: str, fix: str, packages: frozenset[str] = frozenset()) -> None:
        super().__init__(message, fix)
        self.packages = packages


class OwnBuildError(VerificationError):
    """Verification failed with `packages` that the user built. It may pass with released ones."""

    def __init__(self, error: InstallError, packages: frozenset[str]) -> None:
        super().__init__(error.message, error.fix, packages)


class BusyError(InstallError):
    """Another run has locked the venv or the cache, or a job is running in the venv."""

    exit = 8
    code = "busy"


class InterruptedRunError(InstallError):
    """The user cancelled the run."""

    exit = 130
    code = "interrupted"

    def __init__(self) -> None:
        super().__init__("Interrupted; nothing was changed.", "Run it again to carry on.")


IN_DETAIL = "In detail:"
"""In a conflict's message, the line after which the resolver's own explanation follows."""
FREE_SPACE = "Free some space there, or choose another disk with --venv or --cache-dir."

TOO_LARGE = "Raise the limit on a file's size (`ulimit -f`), or use a disk that is not FAT32."


def internal_error(what: str, program: str = "python install.py") -> InstallError:
    """Returns the error that reports a bug in the installer."""
    fix = f"Please send us the output of `{program} report`."
    return InstallError(f"The installer itself failed: {what}", fix)


def from_exception(error: Exception, program: str) -> InstallError:
    """Converts an unexpected exception to an error about the machine, or else about a bug."""
    if isinstance(error, OSError):
        return from_os_error(error)
    if isinstance(error, MemoryError) or "failed to map segment" in str(error):
        return ShortageError(MEMORY, "in the installer itself")
    if "can't start new thread" in str(error) or "can't allocate lock" in str(error):
        return ShortageError(PROCESSES, str(error))
    if "Too many open files" in str(error):
        return ShortageError(OPEN_FILES, "in the installer itself")
    return internal_error(f"{type(error).__name__}: {error}", program)


def raise_if_shortage(error: OSError) -> None:
    """Raises ShortageError if the machine ran out of memory, open files or processes.

    Such an error says nothing about the file being read, and must not be mistaken for damage.
    """
    if error.errno in _SHORTAGES:
        raise from_os_error(error) from error


def from_os_error(error: OSError, path: object = None) -> DiskError:
    """Converts a failed file operation to an error that gives the path and a fix."""
    if error.errno is not None and error.errno in _SHORTAGES:
        return ShortageError(_SHORTAGES[error.errno], str(error.strerror))
    where = error.filename or path or "a file"
    if error.errno in (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)):
        return DiskError(
            f"No space is left for {where} ({error.strerror}).",
            TOO_LARGE if error.errno == errno.EFBIG else FREE_SPACE,
        )
    if error.errno == errno.EROFS:
        return DiskError(
            f"{where} is on a read-only disk.", "Choose another with --venv or --cache-dir."
        )
    return DiskError(
        f"Cannot use {where}: {error.strerror or error}.",
        "Check its permissions, close programs that use it, and run this again.",
    )


def closest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known word that `word` is probably a misspelling of, if any."""
    matches = difflib.get_close_matches(word, sorted(known), n=1)
    return matches[0] if matches else None


def did_you_mean(word: str, known: Collection[str]) -> str:
    """Returns the fix for an unknown word: it suggests the closest known word, or lists all."""
    guess = closest(word, known)
    return f"Did you mean '{guess}'?" if guess else f"Use one of: {', '.join(sorted(known))}."


def typo_of(word: str, known: Iterable[str]) -> str | None:
    """Returns the known word that `word` is a small typo of, if any. Stricter than `closest`."""
    words = sorted(known)
    for other in words:
        # The same letters in another order.
        if sorted(other) == sorted(word):
            return other
    matches = difflib.get_close_matches(word, words, n=1, cutoff=0.8)
    return matches[0] if matches else None

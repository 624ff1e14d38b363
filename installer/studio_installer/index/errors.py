"""The kinds of network failure, in a module that can be imported without httpx."""

from studio_installer.model.errors import NetworkError
from studio_installer.model.secrets import unset_variable
from studio_installer.model.urls import host_of

_RETRY_LATER = "Check the connection and run this again; finished downloads are kept."

SIGN_IN = "If this network has a sign-in page, open it in a browser, then run this again."


class TransientError(NetworkError):
    """A failure that is worth retrying `retries` times, or pip's configured number if None."""

    def __init__(
        self,
        message: str,
        fix: str = _RETRY_LATER,
        *,
        retries: int | None = None,
        wait: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message, fix)
        self.retries = retries
        self.wait = wait
        self.status = status


class StatusError(NetworkError):
    """An HTTP error status that a retry would not change."""

    def __init__(self, url: str, status: int) -> None:
        fixes = {
            401: (
                "Give credentials in the URL (https://user:token@host/...) or in ~/.netrc. "
                "They are never saved, so every run that downloads needs them."
            ),
            403: "Check the credentials, and whether this network blocks that host.",
            407: "Give the proxy's credentials: HTTPS_PROXY=http://user:password@host:port.",
            511: SIGN_IN,
        }
        who = "The proxy" if status == 407 else host_of(url)
        super().__init__(
            f"{who} answered HTTP {status} for {url}.", fixes.get(status, "Check that address.")
        )
        self.status = status


class RangesIgnoredError(NetworkError):
    """The server sent something other than the requested byte range."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{host_of(url)} does not send parts of files.", "Use another mirror.")


def may_be_about_ranges(error: NetworkError) -> bool:
    """Whether a failed range request might succeed as a request for the entire file.

    Other transient failures are outages, after which the partial download is still useful.
    """
    return isinstance(error, StatusError) or (
        isinstance(error, TransientError) and error.status == 500
    )


def require_variables_set(url: str) -> None:
    """Raises if a URL refers to an environment variable that is not set."""
    if name := unset_variable(url):
        raise NetworkError(
            f"{url} needs the variable {name}, which is not set.",
            "Set it, and run this again. Its value is never saved.",
        )

"""The HTTP client for every request that the installer makes.

All requests share one proxy setting, one trust store and one retry policy, and a failure is
reported with its cause.
"""

import contextlib
import email.utils
import os
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar
from urllib.parse import urljoin

import httpx

from studio_installer import __version__
from studio_installer.index.access import authorization_for, netrc_authorization, proxy_for
from studio_installer.index.errors import (
    SIGN_IN,
    StatusError,
    TransientError,
    require_variables_set,
)
from studio_installer.index.settings import Settings
from studio_installer.model.credentials import without_userinfo
from studio_installer.model.errors import InputError, NetworkError, raise_if_shortage
from studio_installer.model.urls import host_of
from studio_installer.model.wording import human_size
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once, Task

T = TypeVar("T")
_MAX_REDIRECTS = 10
_MAX_PIECE_CONNECTIONS = 16
_SILENCES_FOR_AN_ANSWER = 3
"""A response may take this many times the read timeout, even if the server is never silent."""
_MAX_RETRY_AFTER = 120.0
_MAX_PAGE_BYTES = 64 * 1024 * 1024
_SLOWEST_PAGE_RATE = 1000
"""In bytes per second."""
_WAIT_WORTH_A_WARNING = 5.0


class Page(NamedTuple):
    """A complete response. `url` is the final one, after any redirects."""

    url: str
    content_type: str
    body: bytes


class _Route(NamedTuple):
    proxy: str | None
    verify: bool


class Http:
    """The run's HTTP client."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self._client = Once(self._new_client)
        self._proxy = Once(partial(proxy_for, settings=settings))
        self._netrc = Once(netrc_authorization)
        self._quiet_until: dict[str, float] = {}
        """When each host that sent a Retry-After may be contacted again, by any connection."""
        self.piece_connections = threading.Semaphore(_MAX_PIECE_CONNECTIONS)
        """Shared by all large downloads, so that a server is not flooded."""

    def get(self, url: str, accept: str = "*/*") -> Page:
        """Fetches a small document into memory, with retries."""

        def attempt() -> Page:
            # A stale listing in a proxy would hide new releases; pip sends the same header.
            with self.open(url, {"Accept": accept, "Cache-Control": "max-age=0"}) as response:
                body = self.body_of(response, _MAX_PAGE_BYTES)
                return Page(str(response.url), response.headers.get("Content-Type", ""), body)

        return self.retrying(attempt)

    def body_of(self, response: httpx.Response, limit: int) -> bytes:
        """Reads a response body into memory. Raises if it exceeds `limit` or arrives too slowly."""
        body, started = bytearray(), time.monotonic()
        for chunk in response.iter_bytes():
            self._run.check_cancelled()
            body += chunk
            allowed_seconds = (
                _SILENCES_FOR_AN_ANSWER * self._settings.timeout_seconds
                + len(body) / _SLOWEST_PAGE_RATE
            )
            if len(body) > limit or time.monotonic() - started > allowed_seconds:
                received = human_size(len(body))
                message = f"The answer for {response.url} does not end: {received} so far."
                raise NetworkError(message, "Check that address, and any proxy on the way.")
        return bytes(body)

    def retrying(self, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Calls `attempt`, and retries it after transient failures.

        A try that gets further than all earlier ones, as measured by `progress`, resets the count
        of failures.
        """
        failures, furthest = 0, progress()
        while True:
            try:
                return attempt()
            except TransientError as error:
                failures = 0 if progress() > furthest else failures + 1
                furthest = max(furthest, progress())
                limit = self._settings.retries
                if failures > (limit if error.retries is None else min(limit, error.retries)):
                    raise
                wait = error.wait if error.wait is not None else min(0.25 * (2**failures - 1), 4.0)
                message = f"{error.message} Trying again in {wait:.1f} s."
                if wait >= _WAIT_WORTH_A_WARNING:
                    self._run.events.warning("retrying", message)
                else:
                    self._run.events.log(message)
                self._sleep_until(time.monotonic() + wait)

    def _sleep_until(self, deadline: float) -> None:
        self._run.wait_until(lambda: time.monotonic() >= deadline)

    @contextlib.contextmanager
    def open(self, url: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """Sends one GET request, without retries, and yields the streamed response.

        Redirects are followed here and not by httpx, so that each host gets the right proxy and
        credentials.
        """
        require_variables_set(url)
        for _ in range(_MAX_REDIRECTS):
            self._run.check_cancelled()
            host = host_of(url)
            proxy = None
            self._sleep_until(self._quiet_until.get(host, 0))
            try:
                with _as_invalid_url():
                    proxy = self._proxy(_origin(url))
                    response = self._send(url, headers, proxy)
                with contextlib.closing(response):
                    if not response.has_redirect_location:
                        self._check_status(without_userinfo(url), response)
                        yield response
                        return
                    with _as_invalid_url():
                        url = urljoin(without_userinfo(url), response.headers["Location"])
            except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
                raise diagnosis(error, host, proxy, self._settings.timeout_seconds) from error
            except Exception as error:
                # The SOCKS library's errors pass through httpx untranslated.
                if type(error).__module__.startswith("socksio"):
                    raise diagnosis(httpx.ProxyError(str(error)), host, proxy, 0) from error
                raise
        raise NetworkError(f"{host_of(url)} redirects in a loop.", SIGN_IN)

    def _send(self, url: str, headers: Mapping[str, str], proxy: str | None) -> httpx.Response:
        secret = authorization_for(url, self._settings, self._netrc(_origin(url)))
        sent = {**headers, "Authorization": secret} if secret else headers
        client = self._client(_Route(proxy, verify=not self._is_trusted(host_of(url))))
        request = client.build_request("GET", without_userinfo(url), headers=sent)
        # Interim (1xx) responses reset the read timeout, and could go on for ever.
        sending = Task(partial(client.send, request, stream=True))
        if not sending.wait(
            _SILENCES_FOR_AN_ANSWER * self._settings.timeout_seconds, self._run.cancel
        ):
            raise httpx.ReadTimeout("no final answer")
        return sending.result()

    def _check_status(self, url: str, response: httpx.Response) -> None:
        status = response.status_code
        if status in (408, 429) or (status >= 500 and status not in (501, 511)):
            wait = _retry_after(response.headers.get("Retry-After", ""))
            if wait is not None:
                self._quiet_until[host_of(url)] = time.monotonic() + wait
            raise TransientError(
                f"{host_of(url)} answered HTTP {status} for {url}.",
                "The server is busy or down. Try again later, or use a mirror.",
                wait=wait,
                status=status,
            )
        if status >= 300:
            raise StatusError(url, status)

    def _is_trusted(self, host: str) -> bool:
        trusted = self._settings.trusted_hosts
        return host in trusted or host.rpartition(":")[0] in trusted

    def _new_client(self, route: _Route) -> httpx.Client:
        proxy, verify = route
        try:
            return httpx.Client(
                proxy=proxy,
                verify=self._trust() if verify else False,
                trust_env=False,
                timeout=httpx.Timeout(self._settings.timeout_seconds, pool=None),
                headers={"User-Agent": f"studio-installer/{__version__}"},
            )
        except (ValueError, httpx.InvalidURL) as error:
            fix = "Write it like http://host:port or socks5://host:port."
            raise NetworkError(f"The proxy setting {proxy} is not usable.", fix) from error

    def _trust(self) -> ssl.SSLContext:
        """Returns a TLS context that trusts the system's CAs and every configured CA bundle."""
        context: ssl.SSLContext
        # Python reads Windows' store too; only the system's own verifier fetches missing roots.
        if sys.platform == "linux" or (sys.platform == "win32" and self._settings.certificates):
            context = ssl.create_default_context()
            # The default since Python 3.13. pip does without, and many companies' CAs fail it.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        else:
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        import certifi

        for path in (*self._settings.certificates, certifi.where()):
            try:
                if os.path.isdir(path):
                    context.load_verify_locations(capath=path)
                else:
                    context.load_verify_locations(cafile=path)
            except OSError as error:
                self._run.events.warning(
                    "setting", f"The certificate bundle {path} is not usable: {error}."
                )
        if client := self._settings.client_certificate:
            try:
                context.load_cert_chain(os.path.expanduser(client), password="")
            except OSError as error:
                raise InputError(
                    f"pip's client-cert {client} is not usable: {error}.", "Correct it."
                ) from error
        return context


def _origin(url: str) -> str:
    return f"{url.partition(':')[0]}://{host_of(url)}/"


@contextlib.contextmanager
def _as_invalid_url() -> Iterator[None]:
    """Converts the libraries' various errors for an impossible host or port to InvalidURL."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise httpx.InvalidURL(str(error)) from error


def _retry_after(header: str) -> float | None:
    try:
        if header.strip().isdecimal():
            seconds = float(header)
        else:
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER)


def diagnosis(error: Exception, host: str, proxy: str | None, silence: float) -> NetworkError:
    """Converts a failed request's exception to an error that states the cause and the fix."""
    for cause in _causes(error):
        # Skip subclasses: TLS and DNS errors reuse errno values, and a busy socket is no shortage.
        if type(cause) is OSError:
            raise_if_shortage(cause)
    if _is_caused_by(error, ssl.SSLCertVerificationError):
        return NetworkError(
            f"The TLS certificate of {host} is not trusted: {error}.",
            "If your company inspects TLS, get its root certificate and set SSL_CERT_FILE, or "
            "pip's `cert`, to that file. Otherwise check this computer's clock.",
        )
    unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    tls = _is_caused_by(error, ssl.SSLError)
    if isinstance(error, httpx.ProxyError) or (proxy and unreachable and not tls):
        return TransientError(
            f"The proxy {proxy} could not connect to {host}: {error}.",
            "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY, NO_PROXY and pip's `proxy` setting.",
            retries=1,
        )
    if _is_caused_by(error, socket.gaierror):
        fix = "Check the connection and the address. Behind a proxy, set HTTPS_PROXY."
        return TransientError(
            f"The name {host} could not be looked up (DNS).", fix, retries=1, wait=0.05
        )
    if unreachable:
        return TransientError(
            f"Cannot connect to {host}{' (TLS)' if tls else ''}: {error}.",
            retries=1 if isinstance(error, httpx.ConnectTimeout) else 2,
        )
    if isinstance(error, httpx.TimeoutException):
        return TransientError(
            f"{host} timed out: it sent nothing for {silence:g} seconds.", retries=2
        )
    if isinstance(error, httpx.InvalidURL | httpx.UnsupportedProtocol):
        return NetworkError(f"An address at {host} is not usable: {error}.", "Check the index.")
    via = f" (through the proxy {proxy})" if proxy else ""
    return TransientError(f"The connection to {host}{via} was cut: {error}.")


def _is_caused_by(error: BaseException, kind: type[BaseException]) -> bool:
    return any(isinstance(cause, kind) for cause in _causes(error))


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes

"""Every request of ours: one proxy, one trust store, bounded retries, and a named cause."""

import contextlib
import email.utils
import os
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import urljoin

import httpx

from studio_installer import __version__
from studio_installer.index.access import authorization, proxy_for
from studio_installer.index.settings import Settings
from studio_installer.model.credentials import without_userinfo
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.urls import host_of
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once

T = TypeVar("T")
_MAX_REDIRECTS = 10
_MAX_RETRY_AFTER = 120.0
_MAX_PAGE_BYTES = 256 * 1024 * 1024
_RETRY_LATER = "Check the connection and run this again; finished downloads are kept."


class TransientError(NetworkError):
    """Worth `retries` more tries; pip's setting applies where that is None."""

    def __init__(
        self,
        message: str,
        fix: str = _RETRY_LATER,
        *,
        retries: int | None = None,
        wait: float | None = None,
    ) -> None:
        super().__init__(message, fix)
        self.retries = retries
        self.wait = wait


class StatusError(NetworkError):
    def __init__(self, url: str, status: int) -> None:
        fixes = {
            401: (
                "Give credentials in the URL (https://user:token@host/...) or in ~/.netrc. "
                "They are never saved, so every run that downloads needs them."
            ),
            403: "Check the credentials, and whether this network blocks that host.",
            407: "Give the proxy's credentials: HTTPS_PROXY=http://user:password@host:port.",
        }
        who = "The proxy" if status == 407 else host_of(url)
        super().__init__(
            f"{who} answered HTTP {status} for {url}.", fixes.get(status, "Check that address.")
        )
        self.status = status


class Page(NamedTuple):
    url: str
    content_type: str
    body: bytes


class Http:
    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self._client = Once(self._new_client)

    def get(self, url: str, accept: str = "*/*") -> Page:
        def attempt() -> Page:
            # A stale listing in a proxy would hide new releases; pip sends the same header.
            with self.open(url, {"Accept": accept, "Cache-Control": "max-age=0"}) as response:
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _MAX_PAGE_BYTES:
                        raise NetworkError(
                            f"{url} is too large for a listing.", "Check that address."
                        )
                return Page(
                    str(response.url), response.headers.get("Content-Type", ""), bytes(body)
                )

        return self.retrying(attempt)

    def retrying(self, attempt: Callable[[], T], progress: Callable[[], int] = int) -> T:
        """A try that got further than any before it does not count against the limit."""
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
                self._run.events.log(f"{error.message} Trying again in {wait:.1f} s.")
                deadline = time.monotonic() + wait
                while time.monotonic() < deadline:
                    self._run.check_cancelled()
                    time.sleep(0.05)

    @contextlib.contextmanager
    def open(
        self, url: str, headers: Mapping[str, str], method: str = "GET"
    ) -> Iterator[httpx.Response]:
        """One try. We follow redirects, so each host gets its own proxy and credentials."""
        for _ in range(_MAX_REDIRECTS):
            self._run.check_cancelled()
            proxy, host = proxy_for(url, self._settings), host_of(url)
            trusted = any(
                name in self._settings.trusted_hosts for name in (host, host.rpartition(":")[0])
            )
            secret = authorization(url, self._settings, self._run.environ)
            sent = {**headers, **({"Authorization": secret} if secret else {})}
            url = without_userinfo(url)
            client = self._client((proxy, not trusted))
            try:
                with client.stream(method, url, headers=sent) as response:
                    if not response.has_redirect_location:
                        _check_status(url, response)
                        yield response
                        return
                    url = urljoin(url, response.headers["Location"])
            except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
                raise diagnosis(error, host, proxy, self._settings.silence_seconds) from error
            except Exception as error:
                # The SOCKS library's errors pass through httpx untranslated.
                if type(error).__module__.startswith("socksio"):
                    raise diagnosis(httpx.ProxyError(str(error)), host, proxy, 0) from error
                raise
        raise NetworkError(
            f"{host_of(url)} redirects in a loop.", "Sign in to this network, if it asks for that."
        )

    def _new_client(self, key: tuple[str | None, bool]) -> httpx.Client:
        proxy, verify = key
        try:
            return httpx.Client(
                proxy=proxy,
                verify=self._trust() if verify else False,
                trust_env=False,
                timeout=httpx.Timeout(self._settings.silence_seconds, pool=None),
                headers={"User-Agent": f"studio-installer/{__version__}"},
            )
        except (ValueError, httpx.InvalidURL) as error:
            fix = "Write it like http://host:port or socks5://host:port."
            raise NetworkError(f"The proxy setting {proxy} is not usable.", fix) from error

    def _trust(self) -> ssl.SSLContext:
        """The system's store, plus every bundle that the user configured."""
        context: ssl.SSLContext
        # Python reads Windows' store too; only the system's own verifier fetches missing roots.
        if sys.platform == "linux" or (sys.platform == "win32" and self._settings.certificates):
            context = ssl.create_default_context()
        else:
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        import certifi

        for path in (*self._settings.certificates, certifi.where()):
            try:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
            except OSError as error:
                self._run.events.warning(f"The certificate bundle {path} is not usable: {error}.")
        if client := self._settings.client_certificate:
            try:
                context.load_cert_chain(os.path.expanduser(client), password="")
            except OSError as error:
                raise InputError(
                    f"pip's client-cert {client} is not usable: {error}.", "Correct it."
                ) from error
        return context


def _check_status(url: str, response: httpx.Response) -> None:
    status = response.status_code
    if status in (408, 429) or (status >= 500 and status != 501):
        raise TransientError(
            f"{host_of(url)} answered HTTP {status} for {url}.",
            "The server is busy or down. Try again later, or use a mirror.",
            wait=_retry_after(response.headers.get("Retry-After", "")),
        )
    if status >= 300:
        raise StatusError(url, status)


def _retry_after(header: str) -> float | None:
    try:
        seconds = (
            float(header)
            if header.strip().isdecimal()
            else email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        )
    except ValueError:
        return None
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER)


def diagnosis(error: Exception, host: str, proxy: str | None, silence: float) -> NetworkError:
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return NetworkError(
            f"The TLS certificate of {host} is not trusted: {error}.",
            "If your company inspects TLS, get its root certificate and set SSL_CERT_FILE, or "
            "pip's "
            "`cert`, to that file. Otherwise check this computer's clock.",
        )
    unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    tls = any(isinstance(cause, ssl.SSLError) for cause in causes)
    if isinstance(error, httpx.ProxyError) or (proxy and unreachable and not tls):
        return TransientError(
            f"The proxy {proxy} did not connect us to {host}: {error}.",
            "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY, NO_PROXY and pip's `proxy` setting.",
            retries=1,
        )
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        fix = "Check the connection and the address. Behind a proxy, set HTTPS_PROXY."
        return TransientError(
            f"The name {host} could not be looked up (DNS).", fix, retries=1, wait=0.05
        )
    if unreachable:
        return TransientError(
            f"Cannot connect to {host}{' (TLS)' * tls}: {error}.",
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

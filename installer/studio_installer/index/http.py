"""Every request of ours: one proxy, one trust store, bounded retries, and a named cause."""

import contextlib
import email.utils
import os
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar
from urllib.parse import urljoin

import httpx

from studio_installer import __version__
from studio_installer.index.access import given_authorization, netrc_authorization, proxy_for
from studio_installer.index.errors import StatusError, TransientError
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


class Page(NamedTuple):
    """A whole response, with the address at which redirects ended."""

    url: str
    content_type: str
    body: bytes


class Head(NamedTuple):
    """What a server says of a file without sending it."""

    size: int | None = None
    offers_ranges: bool = False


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

    def get(self, url: str, accept: str = "*/*") -> Page:
        """Fetches a small document whole, with retries."""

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

    def head(self, url: str) -> Head:
        """Asks for a file's size. A server that refuses the question leaves it unknown."""

        def attempt() -> Head:
            with self.open(url, {"Accept-Encoding": "identity"}, "HEAD") as response:
                length = response.headers.get("Content-Length", "")
                offers_ranges = "bytes" in response.headers.get("Accept-Ranges", "")
                return Head(int(length) if length.isdecimal() else None, offers_ranges)

        try:
            return self.retrying(attempt)
        except StatusError:
            return Head()

    def retrying(self, attempt: Callable[[], T], progress: Callable[[], int] = int) -> T:
        """Repeats an attempt after transient failures.

        A try that got further than any before it, by `progress`, does not count against the limit.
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
                self._run.events.log(f"{error.message} Trying again in {wait:.1f} s.")
                deadline = time.monotonic() + wait
                while time.monotonic() < deadline:
                    self._run.check_cancelled()
                    time.sleep(0.05)

    @contextlib.contextmanager
    def open(
        self, url: str, headers: Mapping[str, str], method: str = "GET"
    ) -> Iterator[httpx.Response]:
        """Makes one try. We follow redirects, so each host gets its own proxy and credentials."""
        for _ in range(_MAX_REDIRECTS):
            self._run.check_cancelled()
            host = host_of(url)
            origin = f"{url.partition(':')[0]}://{host}/"
            proxy = None
            try:
                proxy = self._proxy(origin)
                secret = given_authorization(url, self._settings) or self._netrc(origin)
                sent = {**headers, "Authorization": secret} if secret else headers
                url = without_userinfo(url)
                client = self._client(_Route(proxy, verify=not self._is_trusted(host)))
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
        fix = "Sign in to this network, if it asks for that."
        raise NetworkError(f"{host_of(url)} redirects in a loop.", fix)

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
                if os.path.isdir(path):
                    context.load_verify_locations(capath=path)
                else:
                    context.load_verify_locations(cafile=path)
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
    """Returns a failed request as an error that names its cause and the fix."""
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
            f"The proxy {proxy} did not connect us to {host}: {error}.",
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
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return any(isinstance(cause, kind) for cause in causes)

"""The proxy and the credentials for a URL, for our own requests and for uv's and git's."""

import base64
import contextlib
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from studio_installer.index.settings import Settings
from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.urls import host_of


def normal_proxy(proxy: str) -> str:
    """Desktop settings write `socks://`, and people leave the scheme out."""
    proxy = escape_userinfo(proxy if "://" in proxy else f"http://{proxy}")
    return proxy.replace("socks://", "socks5h://", 1)


def proxy_for(url: str, settings: Settings) -> str | None:
    import urllib.request

    # These read the variables, and failing that the system's settings on Windows and macOS.
    if urllib.request.proxy_bypass(host_of(url)):
        return None
    proxies = urllib.request.getproxies()
    proxy = settings.proxy or proxies.get(url.partition(":")[0]) or proxies.get("all")
    return normal_proxy(proxy) if proxy else None


def _basic(secret: bytes) -> str:
    return "Basic " + base64.b64encode(secret if b":" in secret else secret + b":").decode()


def _own_authorization(url: str) -> str | None:
    userinfo = url.partition("://")[2].partition("/")[0].rpartition("@")[0]
    return _basic(unquote_to_bytes(userinfo)) if userinfo else None


def authorization(url: str, settings: Settings, environ: Mapping[str, str]) -> str | None:
    """Credentials go to the host that they were given for, and never from https down to http."""
    import netrc

    same_host = [
        known
        for known in (url, *settings.secret_urls)
        if host_of(known) == host_of(url)
        and _own_authorization(known)
        and not (known.startswith("https:") and url.startswith("http:"))
    ]
    if same_host:
        closest = max(
            same_host,
            key=lambda known: url.startswith(without_userinfo(known)),
        )
        return _own_authorization(url) or _own_authorization(closest)
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        if entry := netrc.netrc(environ.get("NETRC")).hosts.get(host_of(url).partition(":")[0]):
            return _basic(f"{entry[0]}:{entry[2]}".encode())
    return None


def child_variables(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """For what uv fetches itself: git repositories, and URLs that a package depends on."""
    variables = {}
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        if proxy := settings.proxy or environ.get(name) or environ.get(name.upper()):
            variables[name.upper()] = variables[name] = normal_proxy(proxy)
    bypass = environ.get("no_proxy") or environ.get("NO_PROXY")
    variables["NO_PROXY"] = variables["no_proxy"] = ",".join(filter(None, (bypass, "127.0.0.1")))
    if settings.certificates:
        variables["SSL_CERT_FILE"] = settings.certificates[0]
        variables["GIT_SSL_CAINFO"] = environ.get("GIT_SSL_CAINFO") or settings.certificates[0]
    # Git takes settings from variables, which keeps credentials off its command line.
    count = int(given) if (given := environ.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    for url in settings.secret_urls:
        if url.startswith("git+http"):
            scheme = url.removeprefix("git+").partition(":")[0]
            variables[f"GIT_CONFIG_KEY_{count}"] = f"http.{scheme}://{host_of(url)}/.extraHeader"
            variables[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: {_own_authorization(url)}"
            count += 1
    return {**variables, "GIT_CONFIG_COUNT": str(count), "GIT_TERMINAL_PROMPT": "0"}

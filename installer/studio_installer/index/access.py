"""The proxy and the credentials for a URL, for our own requests and for uv's and git's."""

import base64
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from studio_installer.index.settings import Settings
from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.urls import host_of
from studio_installer.util import pip_internals


def normal_proxy(proxy: str) -> str:
    """Returns a proxy's full URL. Desktops write `socks://`, and people omit the scheme."""
    proxy = escape_userinfo(proxy if "://" in proxy else f"http://{proxy}")
    return proxy.replace("socks://", "socks5h://", 1)


def proxy_for(origin: str, settings: Settings) -> str | None:
    """Returns the proxy for a scheme and a host, by pip's rules, or None to go direct."""
    proxy = settings.proxy
    if proxy is None and not settings.ignores_proxy_variables:
        proxy = pip_internals.proxy_from_environment(origin)
    return normal_proxy(proxy) if proxy else None


def _basic(secret: bytes) -> str:
    return "Basic " + base64.b64encode(secret if b":" in secret else secret + b":").decode()


def _userinfo(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].rpartition("@")[0]


def authorization_for(url: str, settings: Settings, from_netrc: str | None) -> str | None:
    """Returns the Authorization header from this URL, from a configured one, or from netrc.

    Credentials go to the host that they were given for, and never from https down to http.
    """
    same_host = [
        known
        for known in settings.secret_urls
        if host_of(known) == host_of(url)
        and not (known.startswith("https:") and url.startswith("http:"))
    ]
    closest = sorted(same_host, key=lambda known: not url.startswith(without_userinfo(known)))
    given = [userinfo for each in (url, *closest[:1]) if (userinfo := _userinfo(each))]
    # As in pip, a name without a password comes after netrc.
    whole = (_basic(unquote_to_bytes(userinfo)) for userinfo in given if ":" in userinfo)
    names = (_basic(unquote_to_bytes(userinfo)) for userinfo in given)
    return next(whole, None) or from_netrc or next(names, None)


def netrc_authorization(origin: str) -> str | None:
    """Returns the Authorization header that the netrc file has for a host, as pip finds it."""
    found = pip_internals.netrc_login(origin)
    return _basic(":".join(found).encode()) if found else None


def child_variables(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the proxy, trust and git settings for what uv fetches itself.

    That is git repositories, and URLs that a package depends on.
    """
    variables = {}
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        inherited = environ.get(name) or environ.get(name.upper())
        if proxy := settings.proxy or inherited:
            is_ignored = settings.ignores_proxy_variables and not settings.proxy
            variables[name.upper()] = variables[name] = "" if is_ignored else normal_proxy(proxy)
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
            variables[f"GIT_CONFIG_VALUE_{count}"] = (
                f"Authorization: {_basic(unquote_to_bytes(_userinfo(url)))}"
            )
            count += 1
    return {**variables, "GIT_CONFIG_COUNT": str(count), "GIT_TERMINAL_PROMPT": "0"}

"""Chooses the proxy and the credentials for a URL, for the installer and for uv and git."""

import base64
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from studio_installer.index.settings import Settings
from studio_installer.model.credentials import escape_userinfo, without_userinfo
from studio_installer.model.urls import host_of
from studio_installer.util import pip_internals


def normal_proxy(proxy: str) -> str:
    """Returns a proxy's full URL. Desktop settings write `socks://`, and people omit the scheme."""
    proxy = escape_userinfo(proxy if "://" in proxy else f"http://{proxy}")
    return proxy.replace("socks://", "socks5h://", 1)


def proxy_for(origin: str, settings: Settings) -> str | None:
    """Returns the proxy for `scheme://host/` by pip's rules, or None for a direct connection."""
    proxy = settings.proxy
    if proxy is None and not settings.ignores_proxy_variables:
        proxy = pip_internals.proxy_from_environment(origin)
    return normal_proxy(proxy) if proxy else None


def _basic_auth(secret: bytes) -> str:
    return "Basic " + base64.b64encode(secret if b":" in secret else secret + b":").decode()


def _userinfo(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].rpartition("@")[0]


def authorization_for(url: str, settings: Settings, from_netrc: str | None) -> str | None:
    """Returns the Authorization header for a URL, or None if there are no credentials for it.

    They come from the URL itself, from a configured URL, or from netrc. Credentials are sent only
    to the host that they were given for, and never over http if they were given for https.
    """
    same_host = [
        known
        for known in settings.secret_urls
        if host_of(known) == host_of(url)
        and not (known.startswith("https:") and url.startswith("http:"))
    ]
    closest = sorted(same_host, key=lambda known: not url.startswith(without_userinfo(known)))
    userinfos = [_userinfo(each) for each in (url, *closest[:1])]
    for userinfo in userinfos:
        if ":" in userinfo:
            return _basic_auth(unquote_to_bytes(userinfo))
    # As in pip, netrc takes precedence over a user name without a password.
    if from_netrc:
        return from_netrc
    for userinfo in userinfos:
        if userinfo:
            return _basic_auth(unquote_to_bytes(userinfo))
    return None


def netrc_authorization(origin: str) -> str | None:
    """Returns the Authorization header that the netrc file has for a host, as pip finds it."""
    login = pip_internals.netrc_login(origin)
    return _basic_auth(":".join(login).encode()) if login else None


def child_variables(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables that give uv and git the proxy, CAs and credentials.

    They matter for what uv fetches itself: git repositories, and dependencies given by URL.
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
    # Git reads settings from these variables, which keeps credentials off its command line.
    inherited_count = environ.get("GIT_CONFIG_COUNT", "")
    count = int(inherited_count) if inherited_count.isdecimal() else 0
    for url in settings.secret_urls:
        if url.startswith("git+http"):
            scheme = url.removeprefix("git+").partition(":")[0]
            variables[f"GIT_CONFIG_KEY_{count}"] = f"http.{scheme}://{host_of(url)}/.extraHeader"
            variables[f"GIT_CONFIG_VALUE_{count}"] = (
                f"Authorization: {_basic_auth(unquote_to_bytes(_userinfo(url)))}"
            )
            count += 1
    return {**variables, "GIT_CONFIG_COUNT": str(count), "GIT_TERMINAL_PROMPT": "0"}

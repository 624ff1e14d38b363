"""Fetches the installer's own pinned, hash-checked dependencies, with the standard library and pip.

They are unpacked into the cache and never into the target venv, so that a broken venv cannot
prevent its own repair.
"""

import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from studio_installer.bootstrap.pins import TOOL_WHEELS, Pin, read_pins, wheel_folders
from studio_installer.bootstrap.tools import (
    are_tools_undamaged,
    platform_words,
    python_tag,
    tools_folder,
    unpack_tools,
)
from studio_installer.model.credentials import without_userinfo
from studio_installer.model.errors import (
    FREE_SPACE,
    MEMORY,
    OPEN_FILES,
    DiskError,
    InputError,
    InstallError,
    NetworkError,
    ShortageError,
)
from studio_installer.model.layout import OWN_INSTALLER
from studio_installer.model.request import RunOptions
from studio_installer.model.urls import is_url
from studio_installer.util.files import list_folder, write_atomically
from studio_installer.util.hashes import sha256_of
from studio_installer.util.locations import bundle_folder
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

if TYPE_CHECKING:
    import ssl

_DEFAULT_INDEX = "https://pypi.org/simple"

_MAX_RESPONSE_BYTES = 1 << 25
_KEPT_PIP_VARIABLES = (
    "PIP_CONFIG_FILE",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_NO_INDEX",
    "PIP_FIND_LINKS",
    "PIP_CERT",
    "PIP_CLIENT_CERT",
    "PIP_PROXY",
    "PIP_NO_PROXY_ENV",
    "PIP_TRUSTED_HOST",
    "PIP_TIMEOUT",
    "PIP_DEFAULT_TIMEOUT",
)


def activate_tools(options: RunOptions, run: Run) -> None:
    """Makes the pinned tools importable, fetching and unpacking them if need be."""
    folder = tools_folder(run.cache)
    if not are_tools_undamaged(folder):
        run.events.stage("bootstrap")
        wheels = _gather_wheels(options, run, read_pins())
        for wheel in wheels:
            # Kept, so that the tools can be repaired, bundled and given to venvs without a network.
            if wheel.parent != run.cache / TOOL_WHEELS:
                write_atomically(run.cache / TOOL_WHEELS / wheel.name, wheel.read_bytes())
        unpack_tools(wheels, folder, run)
        importlib.invalidate_caches()
    if str(folder) not in sys.path:
        sys.path.insert(1, str(folder))


def wheels_at_hand(venv: Path, run: Run) -> list[Path]:
    """Returns the undamaged wheels of the tools that the bundle, the cache or the venv has."""
    bundle = bundle_folder()
    folders = [
        *([bundle / "tools"] if bundle else []),
        run.cache / TOOL_WHEELS,
        venv / OWN_INSTALLER,
    ]
    found = (_find_wheel(pin, folders) for pin in read_pins())
    return list(filter(None, found))


def _is_compatible(filename: str) -> bool:
    abi, platforms = filename.removesuffix(".whl").split("-")[-2:]
    system, machine = platform_words()
    return abi in ("none", python_tag()) and any(
        tag == "any" or (tag.startswith(system) and tag.endswith(machine))
        for tag in platforms.split(".")
    )


def _find_wheel(pin: Pin, folders: list[Path]) -> Path | None:
    # A pure wheel comes first, as its name is the shortest.
    for name in sorted(filter(_is_compatible, pin.files), key=len):
        for folder in folders:
            path = folder / name
            if os.path.isfile(path) and sha256_of(path) == pin.files[name]:
                return path
    return None


def _gather_wheels(options: RunOptions, run: Run, pins: list[Pin]) -> list[Path]:
    """Returns the wheel of each pin, downloading those that are not on this machine."""
    if bundle := bundle_folder():
        return [_from_bundle(pin, bundle / "tools") for pin in pins]
    folders = wheel_folders(options.given.get("find_links", ()), run)
    if options.own_venv:
        folders.append(Path(options.own_venv, OWN_INSTALLER))
    found = {pin.name: _find_wheel(pin, folders) for pin in pins}
    if missing := [pin for pin in pins if found[pin.name] is None]:
        fetched = run.new_folder()
        pip_output = _download(options, run, missing, fetched)
        found |= {pin.name: _find_wheel(pin, [fetched]) for pin in missing}
        if None in found.values():
            raise _download_error(run, missing, pip_output)
    return [path for path in found.values() if path is not None]


def _from_bundle(pin: Pin, folder: Path) -> Path:
    if wheel := _find_wheel(pin, [folder]):
        return wheel
    raise InputError(
        f"The bundle's copy of {pin.name} in {folder} is damaged, or is for another system.",
        "Copy the bundle again, or make one for this machine with `bundle DIR --host FILE`.",
    )


def _download_error(run: Run, missing: list[Pin], pip_output: str) -> InstallError:
    if "Too many open files" in pip_output:
        return ShortageError(OPEN_FILES, "in pip")
    if "MemoryError" in pip_output:
        return ShortageError(MEMORY, "in pip")
    if "No space left" in pip_output or "File too large" in pip_output:
        return DiskError(f"No space is left in {run.cache}.", FREE_SPACE)
    if not _has_ssl():
        return InputError(
            "This Python was built without SSL, so it cannot fetch the installer's own tools.",
            "Start the installer with install.sh, or with another Python.",
        )
    names = " ".join(f"{pin.name}=={pin.version}" for pin in missing)
    words = ("Error", "ERROR", "error", "Could not fetch", "Looking in")
    lines = []
    for line in pip_output.splitlines():
        if any(word in line for word in words):
            lines.append(line.strip()[:400])
    cause = "\n  ".join(dict.fromkeys(lines[:1] + lines[-3:]))
    return NetworkError(
        f"Could not get the installer's own tools ({names}).\n  {cause}",
        "Check the network and pip's proxy, cert and index-url settings. Without a network, use a "
        "bundle, or `pip download --no-deps` those tools into a --find-links folder.",
    )


def _download(options: RunOptions, run: Run, pins: list[Pin], folder: Path) -> str:
    """Downloads the pinned wheels into `folder` with pip, and returns what pip printed.

    pip's own configuration supplies the proxy, the mirror and the certificates.
    """
    lines = []
    for pin in pins:
        hashes = " ".join(f"--hash=sha256:{digest}" for digest in pin.files.values())
        lines.append(f"{pin.name}=={pin.version} {hashes}\n")
    (folder / "pins.txt").write_text("".join(lines))
    arguments = "download --no-deps --only-binary=:all: --no-input --no-cache-dir -d . -r pins.txt"
    failed_outputs = []
    for pip in _pip_commands(options, run, folder):
        for env in _pip_environments(options, run, folder):
            command = [sys.executable, "-I", "-X", "utf8", *pip, *arguments.split(), "--retries=2"]
            status, output = run_process(command, env=env, cwd=folder, cancel=run.cancel)
            run.events.log(output)
            if status == 0:
                return output
        if "ERROR: " in output and "Traceback" not in output:
            return output
        failed_outputs.append(output)
    # Report the first pip that exists. The later ones are fallbacks, whose errors would mislead.
    for output in failed_outputs:
        if "No module named pip" not in output:
            return output
    return "Error: this Python has no pip, and none could be fetched."


def _pip_environments(options: RunOptions, run: Run, folder: Path) -> Iterator[dict[str, str]]:
    """Yields the environments to try pip in, in order.

    Settings are passed as variables, so that credentials stay off pip's command line.
    """
    env = dict(run.child_environment)
    for name in _KEPT_PIP_VARIABLES:
        if name in run.environ:
            env[name] = run.environ[name]
    env.update(PIP_CONSTRAINT=os.devnull, PIP_REQUIRE_VIRTUALENV="0", TMPDIR=str(folder))
    env.update(PIP_DISABLE_PIP_VERSION_CHECK="1")
    given = options.given
    links = [url if is_url(url) else Path(url).as_uri() for url in given.get("find_links", ())]
    if options.offline:
        links = [url for url in links if url.startswith("file:")]
        env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=" ".join(links) or folder.as_uri())
    elif links:
        env["PIP_FIND_LINKS"] = " ".join([*links, env.get("PIP_FIND_LINKS", "")])
    if "index_url" in given and not options.offline:
        yield {**env, "PIP_INDEX_URL": given["index_url"]}
        run.events.warning(
            "source-unreachable",
            f"The installer's own tools could not be fetched from {given['index_url']}; "
            "trying pip's configured index.",
        )
    in_venv = Path(options.venv or "", "pip.ini" if sys.platform == "win32" else "pip.conf")
    if options.venv and in_venv.is_file() and "PIP_CONFIG_FILE" not in env:
        yield {**env, "PIP_CONFIG_FILE": str(in_venv)}
    yield env


def _pip_commands(options: RunOptions, run: Run, folder: Path) -> Iterator[list[str]]:
    """Yields ways to start pip: the installed one, a wheel that Python ships, a fetched one."""
    yield ["-B", "-m", "pip"]
    for shipped in (
        Path(os.__file__).with_name("ensurepip") / "_bundled",
        Path("/usr/share/python-wheels"),
    ):
        for name in list_folder(shipped):
            if name.startswith("pip-"):
                yield ["-S", str(shipped / name / "pip")]
    if not options.offline and (wheel := _fetch_pip(options, run, folder)):
        yield ["-S", str(wheel / "pip")]


def _fetch_pip(options: RunOptions, run: Run, folder: Path) -> Path | None:
    if not _has_ssl():
        return None
    import base64
    import http.client
    import re
    import urllib.parse
    import urllib.request

    pin = next(pin for pin in read_pins() if pin.name == "pip")
    [name] = pin.files
    index = options.given.get("index_url") or run.environ.get("PIP_INDEX_URL")
    home = urllib.parse.urlsplit(index or _DEFAULT_INDEX)

    def read(url: str) -> bytes:
        request = urllib.request.Request(without_userinfo(url))
        if home.username and urllib.parse.urlsplit(url).hostname == home.hostname:
            secret = urllib.parse.unquote_to_bytes(f"{home.username}:{home.password or ''}")
            request.add_unredirected_header(
                "Authorization", "Basic " + base64.b64encode(secret).decode()
            )
        with urllib.request.urlopen(request, timeout=30, context=_tls_context(run)) as response:
            return bytes(response.read(_MAX_RESPONSE_BYTES))

    page = home.geturl().rstrip("/") + "/pip/"
    try:
        link = re.search(rf"""href=["']([^"']*{re.escape(name)})""", read(page).decode())
        if link is not None:
            (folder / name).write_bytes(read(urllib.parse.urljoin(page, link[1])))
    except (OSError, ValueError, http.client.HTTPException) as error:
        run.events.log(f"Could not fetch pip from {page}: {error}")
    return _find_wheel(pin, [folder])


def _has_ssl() -> bool:
    try:
        import ssl  # noqa: F401
    except ImportError:
        return False
    return True


def _tls_context(run: Run) -> "ssl.SSLContext":
    """Returns a TLS context that also trusts the certificates in pip's environment variables.

    pip's configuration files are ignored, because no pip is available to read them.
    """
    import ssl

    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for name in ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := run.environ.get(name):
            context.load_verify_locations(os.path.expanduser(path))
    return context

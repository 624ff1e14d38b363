"""Fetches the installer's own pinned, hash-checked dependencies, with the standard library and pip.

They are unpacked into the cache and never into the target: a broken venv must not break its repair.
"""

import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from studio_installer.model.credentials import without_userinfo
from studio_installer.model.errors import FREE_SPACE, DiskError, InputError, NetworkError
from studio_installer.model.request import RunOptions
from studio_installer.model.urls import is_url
from studio_installer.util.cache import discard_cached
from studio_installer.util.files import list_folder, write_whole
from studio_installer.util.hashes import sha256_of
from studio_installer.util.locations import bundle_folder
from studio_installer.util.pins import PINS, Pin, read_pins, wheel_folders
from studio_installer.util.process import run_process
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel

_INVENTORY = "inventory.json"
_DEFAULT_INDEX = "https://pypi.org/simple"


def activate_tools(options: RunOptions, run: Run) -> None:
    """Makes the pinned tools importable, fetching and unpacking them if need be."""
    key = f"{zlib.crc32(PINS.read_bytes()):08x}-{_python_tag()}-{'-'.join(_platform_words())}"
    folder = run.cache / "tools" / key
    if not _is_whole(folder):
        run.events.stage("bootstrap")
        _unpack(_gather(options, run, read_pins()), folder, run.new_folder())
    sys.path.insert(1, str(folder))


def _is_whole(folder: Path) -> bool:
    """Whether the unpacked tools are all there: scanners take uv.exe, and cleaners old files."""
    try:
        sizes = json.loads((folder / _INVENTORY).read_bytes())
        root = f"{folder}{os.sep}"
        return all(os.stat(root + name).st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


def _python_tag() -> str:
    abi = getattr(sys, "abiflags", "") or ("t" if "free-threading" in sys.version else "")
    return f"cp{sys.version_info.major}{sys.version_info.minor}{abi}"


def _platform_words() -> tuple[str, str]:
    """Returns what the platform tag of a wheel for this interpreter starts and ends with."""
    if sys.platform == "win32":
        return "win", next(
            (word for word in ("amd64", "arm64") if word in sys.version.lower()), "32"
        )
    machine = os.uname().machine
    if sys.platform == "darwin":
        return "macosx", machine
    try:
        return "manylinux" if os.confstr("CS_GNU_LIBC_VERSION") else "musllinux", machine
    except (OSError, ValueError):
        return "musllinux", machine


def _fits(filename: str) -> bool:
    abi, platforms = filename.removesuffix(".whl").split("-")[-2:]
    system, machine = _platform_words()
    return abi in ("none", _python_tag()) and any(
        tag == "any" or (tag.startswith(system) and tag.endswith(machine))
        for tag in platforms.split(".")
    )


def _find(pin: Pin, folders: list[Path]) -> Path | None:
    # A pure wheel comes first, as its name is the shortest.
    for name in sorted(filter(_fits, pin.files), key=len):
        for path in (folder / name for folder in folders):
            if os.path.isfile(path) and sha256_of(path) == pin.files[name]:
                return path
    return None


def _gather(options: RunOptions, run: Run, pins: list[Pin]) -> list[Path]:
    """Returns the wheel of each pin, downloading those that are not on this machine."""
    if bundle := bundle_folder():
        return [_from_bundle(pin, bundle / "tools") for pin in pins]
    store, folders = run.cache / "tools" / "wheels", wheel_folders(options, run)
    found = {pin.name: _find(pin, folders) for pin in pins}
    if missing := [pin for pin in pins if found[pin.name] is None]:
        fetched = run.new_folder()
        complaint = _download(options, run, missing, fetched)
        found |= {pin.name: _find(pin, [fetched]) for pin in missing}
        if None in found.values():
            raise _failure(run, missing, complaint)
    wheels = [path for path in found.values() if path is not None]
    for wheel in wheels:
        # Kept, so that the tools can be repaired, and bundled, without a network.
        if wheel.parent != store:
            write_whole(store / wheel.name, wheel.read_bytes())
    return wheels


def _from_bundle(pin: Pin, folder: Path) -> Path:
    if wheel := _find(pin, [folder]):
        return wheel
    raise InputError(
        f"The bundle's copy of {pin.name} in {folder} is damaged, or is for another system.",
        "Copy the bundle again, or make one for this machine with `bundle DIR --host FILE`.",
    )


def _failure(run: Run, missing: list[Pin], complaint: str) -> DiskError | NetworkError:
    if "No space left" in complaint or "File too large" in complaint:
        return DiskError(f"No space is left in {run.cache}.", FREE_SPACE)
    names = " ".join(f"{pin.name}=={pin.version}" for pin in missing)
    words = ("Error", "ERROR", "error", "Could not fetch", "Looking in")
    lines = [
        line.strip()[:400] for line in complaint.splitlines() if any(word in line for word in words)
    ]
    cause = "\n  ".join(dict.fromkeys(lines[:1] + lines[-3:]))
    return NetworkError(
        f"Could not get the installer's own tools ({names}).\n  {cause}",
        "Check the network and pip's proxy, cert and index-url settings. Without a network, use a "
        "bundle, or `pip download --no-deps` those tools into a --find-links folder.",
    )


def _download(options: RunOptions, run: Run, pins: list[Pin], folder: Path) -> str:
    """Returns what pip printed. Its own configuration supplies proxy, mirror and certificates."""

    (folder / "pins.txt").write_text(
        "".join(
            f"{pin.name}=={pin.version} "
            f"--hash=sha256:{' --hash=sha256:'.join(pin.files.values())}\n"
            for pin in pins
        )
    )
    arguments = "download --no-deps --only-binary=:all: --no-input --no-cache-dir -d . -r pins.txt"
    output = "Error: this Python has no pip, and none could be fetched."
    for pip in _pips(options, run, folder):
        for env in _pip_environments(options, run, folder):
            command = [sys.executable, "-I", "-X", "utf8", *pip, *arguments.split(), "--retries=2"]
            status, output = run_process(command, env=env, cwd=folder, cancel=run.cancel)
            run.events.log(output)
            if status == 0:
                return output
        if "ERROR: " in output and "Traceback" not in output:
            break
    return output


def _pip_environments(options: RunOptions, run: Run, folder: Path) -> Iterator[dict[str, str]]:
    """Yields the settings to try pip with. As variables, credentials stay off its argv."""
    env = dict(run.child_environment)
    kept = "CONFIG_FILE INDEX_URL EXTRA_INDEX_URL NO_INDEX FIND_LINKS CERT CLIENT_CERT PROXY"
    for name in (*kept.split(), "TRUSTED_HOST", "TIMEOUT", "DEFAULT_TIMEOUT"):
        if f"PIP_{name}" in run.environ:
            env[f"PIP_{name}"] = run.environ[f"PIP_{name}"]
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
            f"The installer's own tools could not be fetched from {given['index_url']}; "
            "trying pip's configured index."
        )
    yield env


def _pips(options: RunOptions, run: Run, folder: Path) -> Iterator[list[str]]:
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
    import base64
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
        with urllib.request.urlopen(request, timeout=30) as response:
            return bytes(response.read())

    page = home.geturl().rstrip("/") + "/pip/"
    try:
        link = re.search(rf"""href=["']([^"']*{re.escape(name)})""", read(page).decode())
        if link is not None:
            (folder / name).write_bytes(read(urllib.parse.urljoin(page, link[1])))
    except (OSError, ValueError) as error:
        run.events.log(f"Could not fetch pip from {page}: {error}")
    return _find(pin, [folder])


def _unpack(wheels: list[Path], folder: Path, draft: Path) -> None:
    import zipfile

    def extract(wheel: Path) -> dict[str, int]:
        with zipfile.ZipFile(wheel) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            for entry in entries:
                path = archive.extract(entry, draft)
                if ".data/scripts/" in entry.filename:
                    os.chmod(path, 0o755)
            return {entry.filename: entry.file_size for entry in entries}

    sizes = {
        name: size for part in in_parallel(extract, wheels, None, 2) for name, size in part.items()
    }
    (draft / _INVENTORY).write_text(json.dumps(sizes))
    folder.parent.mkdir(parents=True, exist_ok=True)
    if _is_whole(folder):
        return
    try:
        discard_cached(folder.parent.parent, folder)
        draft.rename(folder)
    except OSError:
        # Another run got there first.
        if not _is_whole(folder):
            raise

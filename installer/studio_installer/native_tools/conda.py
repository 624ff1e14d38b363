"""Has py-rattler solve and link packages of conda-forge. The installer downloads them itself."""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from studio_installer.bootstrap.pins import CONDA_PINS, read_pins, wheel_folders
from studio_installer.host.detect import detect_host
from studio_installer.index import Index, pinned_wheel
from studio_installer.model.credentials import redact, without_credentials
from studio_installer.model.errors import (
    FREE_SPACE,
    ConflictError,
    DiskError,
    InputError,
    NetworkError,
)
from studio_installer.model.goal import Goal
from studio_installer.model.host import Host
from studio_installer.model.markers import ASSUMED_GLIBC
from studio_installer.model.tables import Archive
from studio_installer.model.wording import filled_in
from studio_installer.native_tools.archives import unpack
from studio_installer.util import interpreter
from studio_installer.util.deleting import delete_scratch
from studio_installer.util.files import as_url, read_or_empty
from studio_installer.util.locations import bundle_folder
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

_WORKER = Path(__file__).with_name("conda_worker.py")
_SUBDIRS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("macos", "x86_64"): "osx-64",
    ("macos", "aarch64"): "osx-arm64",
    ("windows", "x86_64"): "win-64",
    ("windows", "aarch64"): "win-arm64",
}
_SOLVE_SECONDS = 600


def solve(
    specs: Sequence[str], cuda: str | None, goal: Goal, index: Index, run: Run
) -> tuple[str, tuple[Archive, ...]]:
    """Returns the version of the first spec's package, and the files that the goal's host needs."""
    host, mirror = goal.host, goal.request.conda_channel
    channel = as_url(index.address(mirror)) if mirror else "conda-forge"
    if index.offline and not channel.startswith("file:"):
        raise NetworkError("conda-forge cannot be asked offline.", "Run this without --offline.")
    subdir = _SUBDIRS.get((host.os, host.arch), "noarch")
    specs = [filled_in(spec, {"subdir": subdir, "toolkit": cuda}) for spec in specs]
    job = {"task": "solve", "channel": channel, "specs": specs, "subdir": subdir}
    answer = _ask_worker(job | {"virtual": _virtual_packages(host, cuda)}, goal, index, run)
    if answer.get("kind") == "SolverError":
        message = f"{channel} cannot give {', '.join(specs)} for {subdir}: {answer['error']}"
        raise ConflictError(redact(message), "Install that tool yourself, or use a fuller mirror.")
    if "MatchSpec" in answer.get("kind", ""):
        raise InputError(f"{specs} has a bad spec: {answer['error']}", "Correct the tool's row.")
    if "result" not in answer:
        message = f"{channel} could not be read: {answer['error']}"
        raise NetworkError(redact(message), "Check the network. --conda-channel names a mirror.")
    records = sorted(answer["result"], key=lambda record: record["name"])
    if unhashed := [record["name"] for record in records if not record["sha256"]]:
        message = f"{channel} lists no SHA-256 for {unhashed[0]}."
        raise NetworkError(redact(message), "Name another mirror with --conda-channel.")
    first = re.split(r"[^\w.+-]", specs[0])[0]
    version = next((record["version"] for record in records if record["name"] == first), "")
    files = (Archive(r["sha256"], without_credentials(r["url"]), size=r["size"]) for r in records)
    return version, tuple(files)


def link(
    files: Sequence[Path], folder: Path, prefix: Path, goal: Goal, index: Index, run: Run
) -> None:
    """Installs conda packages into a staging folder, which will be moved to `prefix`."""
    paths = {"files": list(map(str, files)), "folder": str(folder), "prefix": str(prefix)}
    answer = _ask_worker({"task": "link", **paths}, goal, index, run)
    if "result" not in answer:
        is_full = "space" in answer["error"].lower()
        message = f"The conda packages could not be installed into {prefix}: {answer['error']}"
        raise DiskError(message, FREE_SPACE) if is_full else InputError(message, "See the log.")
    # It names scratch folders, and the installer's own manifest takes its place.
    delete_scratch(folder / "conda-meta")


def rattler_wheel(goal: Goal, index: Index, run: Run) -> Path:
    """Returns py-rattler's wheel for the index's host."""
    [pin] = read_pins(CONDA_PINS)
    folders = wheel_folders(goal.request.find_links, run)
    if bundle := bundle_folder():
        folders.insert(0, bundle / "tools")
    return pinned_wheel(pin, folders, index)


def _virtual_packages(host: Host, cuda: str | None) -> list[tuple[str, str, str]]:
    """Describes a machine to conda's solver, as names, versions and build strings."""
    versions: dict[str, str | None] = {"__cuda": cuda}
    if host.os == "windows":
        versions["__win"] = "10"
    elif host.os == "macos":
        versions |= {"__unix": "0", "__osx": host.os_version or "13.0"}
    else:
        glibc = None if host.musl else host.glibc or ASSUMED_GLIBC
        versions |= {"__unix": "0", "__linux": "4.18", "__glibc": glibc}
    known = [(name, version, "0") for name, version in versions.items() if version]
    return [*known, ("__archspec", "1", host.arch)]


def _ask_worker(job: dict[str, Any], goal: Goal, index: Index, run: Run) -> dict[str, Any]:
    """Runs a job. The answer has its `result`, or else an `error` and maybe that error's `kind`."""

    def unpack_rattler(folder: Path) -> None:
        here = detect_host(run.environ, interpreter.running(), goal.tables)
        unpack(rattler_wheel(goal, index.for_host(here), run), folder, (), run)

    rattler, scratch = run.shared_folder("py-rattler", unpack_rattler), run.new_folder()
    # The job is a private file, so that a password in the channel stays off the command line.
    path = scratch / "job.json"
    path.write_text(json.dumps(job | {"rattler": str(rattler), "scratch": str(scratch)}), "utf-8")
    status, output = run_process(
        [sys.executable, "-I", "-S", "-B", _WORKER, path],
        env=run.child_environment | index.child_variables(),
        cancel=run.cancel,
        timeout=_SOLVE_SECONDS if job["task"] == "solve" else None,
    )
    answer: dict[str, Any] = json.loads(read_or_empty(path))
    delete_scratch(scratch)
    run.events.log(f"py-rattler ended with {status}: {answer.get('error', '')}{output}")
    if "task" in answer:
        return {"error": output.strip()[-300:] or "it did not finish"}
    return answer | {"error": answer.get("error", "").strip()[:600]}

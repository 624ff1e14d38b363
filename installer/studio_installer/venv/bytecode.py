"""Bytecode for the modules that a training job imports: compiled early, cached, and audited.

Without it the first job spends two thirds of its time compiling.
"""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from studio_installer.model.installed import MTIME, SIZE, Dist, FileRecord, Manifest
from studio_installer.util.cache import discard_cached
from studio_installer.util.files import link_or_copy, list_folder, on_disk, unique_name
from studio_installer.util.hashes import record_hash
from studio_installer.util.locations import constraints_folder
from studio_installer.util.process import Finished, run_process
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.venv import integrity
from studio_installer.venv.distributions import record_of

_WORKER = Path(__file__).with_name("compile_worker.py")
_MODULES_FOR_A_WORKER = 100
_MAX_WORKERS = 12


@cache
def warm_modules() -> tuple[str, ...]:
    """Returns the modules to compile ahead, relative to site-packages, in order of import."""
    with contextlib.suppress(OSError):
        lines = (constraints_folder() / "warm-modules.txt").read_text("utf-8").splitlines()
        rows = (line.split() for line in lines if line and not line.startswith("#"))
        return tuple(
            f"{folder}{name}.py".removeprefix("./") for folder, *names in rows for name in names
        )
    return ()


def source_of(compiled: str) -> str:
    """Returns the source file of a `.pyc`."""
    folder, _, name = compiled.partition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py"


def _run_worker(run: Run, python: str, action: str, paths: Sequence[str], *more: Path) -> Finished:
    work = run.new_folder() / "paths"
    work.write_bytes("\0".join(paths).encode("utf-8", "surrogatepass"))
    command: list[str | Path] = [python, "-I", "-S", "-B", _WORKER, action, work, *more]
    return run_process(command, env=run.child_environment, cancel=run.cancel)


class Compilers:
    """Workers that use idle cores, and stop between two files when the block ends."""

    def __init__(self, run: Run, python: str) -> None:
        self._run, self._python = run, python
        self._stop = run.new_folder() / "stop"
        self._tasks: list[Task[Finished]] = []

    def start(self, root: Path, site: str, dists: Iterable[Dist], cores: int) -> None:
        """Starts compiling. It goes from the last import back, and meets verification halfway."""
        owned = {path for dist in dists for path in dist.files}
        sources = [
            f"{root}/{path}"
            for name in reversed(warm_modules())
            if (path := f"{site}/{name}") in owned
        ]
        count = min(cores, math.ceil(len(sources) / _MODULES_FOR_A_WORKER), _MAX_WORKERS)
        for share in (sources[index::count] for index in range(count)):
            work = partial(_run_worker, self._run, self._python, "compile", share, self._stop)
            self._tasks.append(Task(work))

    def __enter__(self) -> "Compilers":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.touch()
        for task in self._tasks:
            with contextlib.suppress(Exception):
                task.result()


def present(
    root: Path, dists: Iterable[Dist], earlier: Mapping[str, FileRecord]
) -> dict[str, FileRecord]:
    """Returns a record of the distributions' bytecode, reusing those of unchanged files."""
    folders = {
        path.rpartition("/")[0] for dist in dists for path in dist.files if path.endswith(".py")
    }
    entries: dict[str, FileRecord] = {}
    for folder in folders:
        for name in list_folder(f"{root}/{folder}/__pycache__"):
            path = f"{folder}/__pycache__/{name}"
            with contextlib.suppress(OSError):
                status, known = os.stat(f"{root}/{path}"), earlier.get(path)
                if known is None or (known[SIZE], known[MTIME]) != (
                    status.st_size,
                    status.st_mtime_ns,
                ):
                    known = record_of(status, record_hash(f"{root}/{path}"))
                entries[path] = known
    return entries


def harmful(
    run: Run,
    python: str,
    root: Path,
    manifest: Manifest,
    folders: Iterable[str],
    *,
    deep: bool,
) -> list[str]:
    """Returns the bytecode that Python would trust, and should not."""
    known = manifest.bytecode
    found = integrity.compare(root, known, deep=deep).damaged
    changed = [path for path, kind in found.items() if kind != "missing-file"]
    since = 0 if deep else manifest.written_ns
    caches = integrity.folders_changed_since(
        root, (f"{folder}/__pycache__" for folder in folders), since
    )
    new = [
        path
        for cached in caches
        for name in list_folder(root / cached)
        if (path := f"{cached}/{name}") not in known
    ]
    bad = []
    for action, paths in (("compare", changed), ("load", new)):
        if paths:
            status, output = _run_worker(run, python, action, [f"{root}/{path}" for path in paths])
            numbers = map(int, re.findall(r"harmful (\d+)", output))
            # Damaged bytecode can crash whoever loads it.
            bad += [paths[number] for number in numbers] if status == 0 else paths
    return bad


class BytecodeCache:
    """Keeps each wheel's verified bytecode for the next venv.

    It stays valid there because uv's links keep the sources' times.
    """

    def __init__(self, cache: Path, python: str) -> None:
        self._cache = cache
        self._folder = cache / "bytecode" / python

    def restore(self, sha256: str, stage: Path) -> dict[str, FileRecord]:
        """Links a wheel's bytecode into a staging folder, if it is there and undamaged."""
        folder = self._folder / sha256[:12]
        try:
            entries: dict[str, FileRecord] = json.loads((folder / "index.json").read_bytes())
            flat = {str(number): entry for number, entry in enumerate(entries.values())}
            if integrity.compare(folder, flat, deep=True).damaged:
                raise ValueError
            for number, path in enumerate(entries):
                link_or_copy(f"{folder}/{number}", on_disk(stage, path))
        except (OSError, ValueError, TypeError, AttributeError):
            discard_cached(self._cache, folder)
            return {}
        return entries

    def keep(self, sha256: str, root: Path, entries: Mapping[str, FileRecord]) -> None:
        """Adds a wheel's bytecode from a venv, unless the cache has it."""
        folder, draft = self._folder / sha256[:12], self._folder / f"draft-{unique_name()}"
        if entries and not folder.exists():
            with contextlib.suppress(OSError):
                draft.mkdir(parents=True)
                for number, path in enumerate(entries):
                    os.link(f"{root}/{path}", f"{draft}/{number}")
                (draft / "index.json").write_text(json.dumps(entries))
                draft.rename(folder)
            discard_cached(self._cache, draft)

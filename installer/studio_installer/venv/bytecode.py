"""Precompiles, caches and audits the bytecode of the modules that a training job imports.

Without precompiled bytecode, the first job spends two thirds of its time compiling.
"""

import contextlib
import json
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from studio_installer.model.errors import InstallError
from studio_installer.model.installed import HASH, MTIME, SIZE, Dist, FileRecord, Manifest
from studio_installer.model.packages import LockedPackage
from studio_installer.util.cache import discard_cached
from studio_installer.util.files import link_or_copy, list_folder, on_disk, unique_name
from studio_installer.util.hashes import record_hash
from studio_installer.util.process import Finished, run_process
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.venv import integrity
from studio_installer.venv.distributions import record_of

_WORKER = Path(__file__).with_name("compile_worker.py")
_MAX_WORKERS = 12
_SOURCES_AT_ONCE = 200
"""How many source files all workers together take from the queue at a time."""
_SMALLEST_BLOCK = 40


def source_of(compiled: str) -> str:
    """Returns the source file of a `.pyc`."""
    folder, _, name = compiled.partition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py"


def _run_worker(run: Run, python: str, action: str, paths: Sequence[str], *more: Path) -> Finished:
    work = run.new_folder() / "paths"
    work.write_bytes("\0".join(paths).encode("utf-8", "surrogatepass"))
    command: list[str | Path] = [python, "-I", "-S", "-B", _WORKER, action, work, *more]
    return run_process(command, env=run.child_environment, cancel=run.cancel)


_WORTH_A_PROCESS = 10
"""Starting a worker takes about as long as compiling this many modules."""


class Compilers:
    """Compiles bytecode in background processes of low priority.

    Use it as a context manager. When the block ends, each worker stops after its current file.
    """

    def __init__(self, run: Run, python: str) -> None:
        self._run, self._python = run, python
        self._stop = run.new_folder() / "stop"
        self._tasks: list[Task[None]] = []

    def start(self, root: Path, sources: Iterable[str], cores: int) -> None:
        """Starts compiling `sources`, which are in import order and may be a lazy iterator."""
        workers = min(cores, _MAX_WORKERS)
        pending = iter(sources)
        pending_lock = threading.Lock()

        def next_block() -> list[str]:
            size = 0 if self._stop.exists() else max(_SOURCES_AT_ONCE // workers, _SMALLEST_BLOCK)
            with pending_lock:
                block = [f"{root}/{path}" for path in islice(pending, size)]
            return block if len(block) >= _WORTH_A_PROCESS else []

        for _ in range(workers):
            blocks_until_empty = iter(next_block, [])
            self._tasks.append(Task(partial(self._compile, blocks_until_empty)))

    def complete(self, root: Path, sources: Sequence[str], cores: int) -> None:
        """Starts compiling `sources`, most of which have bytecode, with one process per core."""
        workers = min(cores, _MAX_WORKERS, len(sources))
        for number in range(workers):
            share = [f"{root}/{path}" for path in sources[number::workers]]
            self._tasks.append(Task(partial(self._compile, [share])))

    def _compile(self, blocks: Iterable[Sequence[str]]) -> None:
        try:
            for block in blocks:
                # Verification compiles modules itself as it imports them. Working backwards through
                # the block meets it halfway, so that no module is compiled twice.
                _run_worker(self._run, self._python, "compile", block[::-1], self._stop)
        except (InstallError, OSError) as error:
            self._run.events.log(f"compiling ahead has stopped: {error!r}")

    def finish(self) -> None:
        """Waits until the workers have compiled everything."""
        for task in self._tasks:
            task.result(self._run.cancel)

    def __enter__(self) -> "Compilers":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.touch()
        for task in self._tasks:
            task.result()


def present(
    root: Path, dists: Iterable[Dist], earlier: Mapping[str, FileRecord]
) -> dict[str, FileRecord]:
    """Returns a file record for each of the distributions' bytecode files.

    Records in `earlier` are reused for files whose size and mtime have not changed.
    """
    folders = {
        path.rpartition("/")[0] for dist in dists for path in dist.files if path.endswith(".py")
    }
    entries: dict[str, FileRecord] = {}
    for folder in folders:
        for name in list_folder(f"{root}/{folder}/__pycache__"):
            path = f"{folder}/__pycache__/{name}"
            with contextlib.suppress(OSError):
                status = os.stat(f"{root}/{path}")
                size_and_mtime = (status.st_size, status.st_mtime_ns)
                known = earlier.get(path)
                if known is None or (known[SIZE], known[MTIME]) != size_and_mtime:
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
    """Returns the damaged bytecode files that Python would load, as their headers look valid."""
    known = manifest.bytecode
    damaged = integrity.compare(root, known, deep=deep).damaged
    changed = [path for path, kind in damaged.items() if kind != "missing-file"]
    since = 0 if deep else manifest.written_ns
    caches = integrity.folders_changed_since(
        root, (f"{folder}/__pycache__" for folder in folders), since
    )
    new = []
    for cache_folder in caches:
        for name in list_folder(root / cache_folder):
            path = f"{cache_folder}/{name}"
            if path not in known:
                new.append(path)
    bad = []
    for action, paths in (("compare", changed), ("load", new)):
        if paths:
            status, output = _run_worker(run, python, action, [f"{root}/{path}" for path in paths])
            numbers = map(int, re.findall(r"harmful (\d+)", output))
            # Damaged bytecode can crash the worker. All of its files then count as damaged.
            bad += [paths[number] for number in numbers] if status == 0 else paths
    return bad


class BytecodeCache:
    """Caches each wheel's verified bytecode, so that the next venv need not compile it again.

    The bytecode is valid in another venv because the installer preserves the mtimes of source
    files, whether it links or copies them.
    """

    def __init__(self, cache: Path, python: str) -> None:
        self._cache = cache
        self._folder = cache / "bytecode" / python

    def restore(self, sha256: str, stage: Path) -> dict[str, FileRecord]:
        """Links a wheel's bytecode into a staging folder, if it is cached and undamaged."""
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

    def keep_all(
        self,
        packages: Iterable[LockedPackage],
        dists: Mapping[str, Dist],
        root: Path,
        compiled: Mapping[str, FileRecord],
    ) -> None:
        """Caches the bytecode of these installed distributions, each under its wheel's hash."""
        compiled_of = {source_of(path): path for path in compiled}
        for package in packages:
            if package.name in dists and package.is_wheel and package.sha256:
                sources = compiled_of.keys() & dists[package.name].files.keys()
                paths = (compiled_of[source] for source in sources)
                self.keep(package.sha256, root, {path: compiled[path] for path in paths})

    def keep(self, sha256: str, root: Path, entries: Mapping[str, FileRecord]) -> None:
        """Caches one wheel's bytecode from a venv, unless all of it is cached already."""
        folder = self._folder / sha256[:12]
        draft = self._folder / f"draft-{unique_name()}"
        if _hashes(entries) <= _cached_hashes(folder):
            return
        with contextlib.suppress(OSError):
            draft.mkdir(parents=True)
            for number, path in enumerate(entries):
                os.link(f"{root}/{path}", f"{draft}/{number}")
            (draft / "index.json").write_text(json.dumps(entries))
            discard_cached(self._cache, folder)
            draft.rename(folder)
        discard_cached(self._cache, draft)


def _hashes(entries: Mapping[str, FileRecord]) -> set[str]:
    return {record[HASH] for record in entries.values()}


def _cached_hashes(folder: Path) -> set[str]:
    try:
        return _hashes(json.loads((folder / "index.json").read_bytes()))
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return set()

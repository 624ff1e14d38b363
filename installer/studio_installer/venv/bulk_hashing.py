"""Copies and hashes many files in worker processes, because threads would wait for the GIL."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from studio_installer.model.errors import ShortageError
from studio_installer.model.installed import FileRecord
from studio_installer.util.files import on_disk
from studio_installer.util.process import run_process
from studio_installer.util.run import Run
from studio_installer.util.tasks import in_parallel
from studio_installer.venv.distributions import compact_record
from studio_installer.venv.integrity import by_size, hashed_records
from studio_installer.venv.unsharing import largest_copy, unshare_text

_WORKER = Path(__file__).with_name("hash_worker.py")
_FEWEST_FILES = 2000
_MAX_WORKERS = 16
_NEIGHBOURS = 200
"""A worker gets runs of this many files, as those that write to one folder wait for each other."""


def unshared_and_hashed(
    root: Path, paths: Sequence[str], cores: int, run: Run
) -> dict[str, FileRecord]:
    """Copies the hard-linked text files, and returns the record of each file that can be read."""
    records: dict[str, FileRecord] = {}
    if cores > 1 and len(paths) >= _FEWEST_FILES:
        # More workers than cores, because a slow disk or a virus scanner makes each one wait.
        count = min(2 * cores, _MAX_WORKERS)
        large, small = by_size(root, paths)
        shares = [large[number::count] for number in range(count)]
        for number, start in enumerate(range(0, len(small), _NEIGHBOURS)):
            shares[number % count] += small[start : start + _NEIGHBOURS]
        for part in in_parallel(partial(_hash_in_worker, root, run=run), shares, run.cancel, count):
            records |= part
    # Retry the files that no worker hashed, so that their errors get the usual handling.
    rest = [path for path in paths if path not in records]
    unshare_text(root, rest, run.cancel)
    return records | hashed_records(root, rest, run.cancel)


def _hash_in_worker(root: Path, paths: Sequence[str], run: Run) -> dict[str, FileRecord]:
    folder = run.new_folder()
    output = ""
    listing, answer = folder / "paths.json", folder / "records.json"
    command: list[str | Path] = [sys.executable, "-I", "-S", "-B", _WORKER, listing, answer]
    try:
        listing.write_text(
            json.dumps([(on_disk(root, path), largest_copy(path)) for path in paths])
        )
        _, output = run_process(command, env=run.child_environment, cancel=run.cancel)
        records = json.loads(answer.read_bytes())
    except (OSError, ValueError, ShortageError) as error:
        run.events.log(f"a worker hashed nothing: {error!r} {output}")
        return {}
    pairs = zip(paths, records, strict=True)
    return {path: compact_record(*record) for path, record in pairs if record}

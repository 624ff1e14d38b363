"""Checks that the ranks of a job can train together: torchrun ... -m studio_runtime.cluster

The installer copies this file into every venv. It joins the ranks, compares their environments and
tries an all-reduce. Rank 0 prints one JSON object. Every rank exits 0 only if all is well.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import socket
import sys
import sysconfig
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from importlib import import_module, metadata
from typing import Any

# Docker's default of 64 MB is too little for NCCL, and for the workers of a data loader.
_LEAST_SHARED_MEMORY = 256 * 10**6
_ELEMENTS = 1 << 20
_DIFFERENCES_SHOWN = 8
_SECONDS_TO_READ_VERDICT = 5.0

Report = dict[str, Any]
"""What one rank says of itself."""


def describe_this_rank() -> Report:
    """Returns this rank's node, and what its venv should have and has."""
    runtime = import_module("studio_runtime")
    installed = {}
    for dist in metadata.distributions(path=[sysconfig.get_path("purelib")]):
        name = re.sub(r"[-_.]+", "-", dist.metadata["Name"] or "").lower()
        installed[name] = dist.version
    has_shared_memory = os.path.isdir("/dev/shm")
    return {
        "node": socket.gethostname(),
        "fingerprint": runtime.fingerprint,
        "versions": installed | {"Python": sys.version.split()[0]},
        "contents": runtime._CONTENTS,
        "shared_memory": shutil.disk_usage("/dev/shm").total if has_shared_memory else None,
    }


def problems_among(reports: Mapping[int, Report], world_size: int, seconds: float) -> Iterator[str]:
    """Yields what is wrong with the ranks, given the reports of those that have answered."""
    if silent := [rank for rank in range(world_size) if rank not in reports]:
        yield f"{_ranks(silent)} did not answer within {seconds:.0f} s."
    environments = {rank: _environment(report) for rank, report in sorted(reports.items())}
    # The environment that most ranks have is taken to be the intended one.
    usual = Counter(environments.values()).most_common(1)[0][0]
    first = next(rank for rank, each in environments.items() if each == usual)
    reference, its_name = reports[first], f"{reports[first]['node']} (rank {first})"
    ranks_with: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank, report in sorted(reports.items()):
        if environments[rank] != usual:
            how = _differences(report, reference)
            ranks_with[report["node"], f"differs from {its_name}: {how}."].append(rank)
        if (size := report["shared_memory"]) is not None and size < _LEAST_SHARED_MEMORY:
            small = f"has a /dev/shm of only {size // 10**6} MB. Give Docker --shm-size=1g."
            ranks_with[report["node"], small].append(rank)
    for (node, problem), ranks in ranks_with.items():
        yield f"{node} ({_ranks(ranks)}) {problem}"


def _environment(report: Report) -> str:
    return json.dumps([report["fingerprint"], report["versions"]], sort_keys=True)


def _differences(report: Report, reference: Report) -> str:
    here, there = report["versions"], reference["versions"]
    found = {
        name: f"{name} is {here.get(name, 'absent')}, not {there.get(name, 'absent')}"
        for name in here.keys() | there.keys()
        if here.get(name) != there.get(name)
    }
    for name in report["contents"].keys() | reference["contents"].keys():
        if report["contents"].get(name) != reference["contents"].get(name):
            found.setdefault(name, f"{name} was not installed from the same file")
    lines = [found[name] for name in sorted(found)]
    more = [f"and {len(lines) - _DIFFERENCES_SHOWN} more"] if lines[_DIFFERENCES_SHOWN:] else []
    return "; ".join(lines[:_DIFFERENCES_SHOWN] + more)


def _ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in ranks]
    return f"rank{'s' if numbers[1:] else ''} {', '.join(numbers)}"


class Job:
    """This rank's part in the check. The ranks talk through torch's store, which cannot hang."""

    def __init__(self, seconds: float, backend: str | None) -> None:
        self._torch, self._distributed = import_module("torch"), import_module("torch.distributed")
        self.rank, self.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self._seconds = seconds
        accelerators = {"cuda": "nccl", "xpu": "xccl"}
        present = (name for name in accelerators if self._is_available(name))
        self._device = "cpu" if backend == "gloo" else next(present, "cpu")
        self.backend = backend or accelerators.get(self._device, "gloo")
        self._store: Any = None

    def check(self) -> list[str]:
        """Returns the problems. Rank 0 finds them, and must pass them on with `announce`."""
        self._connect()
        reports = self._gather("report", describe_this_rank())
        problems = list(problems_among(reports, self.world_size, self._seconds)) if reports else []
        # With a rank missing, or with two versions of torch, an all-reduce may hang the GPUs.
        torches = {report["versions"].get("torch") for report in reports.values()}
        if not self._from_first_rank("go", len(reports) == self.world_size and len(torches) == 1):
            return problems
        failures = self._gather("all-reduce", self._all_reduce_in_time())
        for rank, report in reports.items():
            if failure := failures.get(rank, "it did not answer in time"):
                problems.append(f"{report['node']} (rank {rank}) failed the all-reduce: {failure}")
        return problems

    def announce(self, problems: list[str]) -> list[str]:
        """Returns rank 0's problems on every rank."""
        verdict: list[str] = self._from_first_rank("verdict", problems)
        # The store may end with rank 0, which therefore waits until the others have read it.
        with contextlib.suppress(RuntimeError):
            self._gather("done", None, _SECONDS_TO_READ_VERDICT)
        return verdict

    def _is_available(self, device: str) -> bool:
        return hasattr(self._torch, device) and getattr(self._torch, device).is_available()

    def _connect(self) -> None:
        is_torchruns = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        store = self._distributed.TCPStore(
            os.environ["MASTER_ADDR"],
            int(os.environ["MASTER_PORT"]),
            is_master=self.rank == 0 and not is_torchruns,
            timeout=timedelta(seconds=self._seconds),
            wait_for_workers=False,
        )
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = self._distributed.PrefixStore(f"studio-cluster/{attempt}", store)

    def _gather(self, topic: str, value: object, seconds: float = 0) -> dict[int, Any]:
        """Sends a value to rank 0. There, it returns the values that arrive in time."""
        self._store.set(f"{topic}/{self.rank}", json.dumps(value))
        values: dict[int, Any] = {}
        deadline = time.monotonic() + (seconds or self._seconds)
        while self.rank == 0 and len(values) < self.world_size and time.monotonic() < deadline:
            for rank in set(range(self.world_size)) - values.keys():
                if self._store.check([f"{topic}/{rank}"]):
                    values[rank] = json.loads(self._store.get(f"{topic}/{rank}"))
            time.sleep(0.05)
        return values

    def _from_first_rank(self, topic: str, value: object) -> Any:
        if self.rank == 0:
            self._store.set(topic, json.dumps(value))
        # Rank 0 may first wait for its own all-reduce, and then for the others'.
        self._store.wait([topic], timedelta(seconds=3 * self._seconds))
        return json.loads(self._store.get(topic))

    def _all_reduce_in_time(self) -> str:
        """Returns why the all-reduce failed, or an empty string."""
        outcome = [f"it did not end within {self._seconds:.0f} s."]

        def attempt() -> None:
            try:
                outcome.append(self._all_reduce())
            except (RuntimeError, ValueError) as error:
                outcome.append(" ".join(str(error).split())[-400:])

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        thread.join(self._seconds)
        return outcome[-1]

    def _all_reduce(self) -> str:
        if self._device != "cpu":
            gpus = getattr(self._torch, self._device)
            gpus.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus.device_count())
        self._distributed.init_process_group(
            self.backend,
            store=self._distributed.PrefixStore("group", self._store),
            rank=self.rank,
            world_size=self.world_size,
        )
        # Small whole numbers add up exactly, and a pattern shows data that lands in a wrong place.
        pattern = (self._torch.arange(_ELEMENTS) % 7).float()
        total = (pattern + self.rank % 5).to(self._device)
        self._distributed.all_reduce(total)
        expected = pattern * self.world_size + sum(rank % 5 for rank in range(self.world_size))
        is_right = self._torch.equal(total.cpu(), expected)
        self._distributed.destroy_process_group()
        return "" if is_right else "the sum is wrong. With NCCL, try NCCL_P2P_DISABLE=1."


def main() -> int:
    """Runs the check, and returns the exit status."""
    parser = argparse.ArgumentParser(prog="torchrun ... -m studio_runtime.cluster")
    parser.add_argument("--timeout", type=float, default=60, help="seconds to wait for a rank")
    parser.add_argument("--backend", help="nccl, xccl or gloo (default: by the hardware)")
    options = parser.parse_args()
    if not os.environ.keys() >= {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}:
        parser.error(
            "start this with torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"
        )
    job = Job(options.timeout, options.backend)
    try:
        problems = job.check()
        if job.rank == 0:
            report = {"ok": not problems, "world_size": job.world_size, "backend": job.backend}
            print(json.dumps(report | {"problems": problems}), flush=True)
        return 1 if job.announce(problems) else 0
    except RuntimeError as error:
        address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        message = f"rank {job.rank} has no contact with {address}, where the ranks meet: {error}"
        print(message, file=sys.stderr, flush=True)
        return 1


if __name__ == "__main__":
    # An all-reduce that hangs would keep Python from ending in the usual way.
    os._exit(main())

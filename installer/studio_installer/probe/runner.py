"""Runs the probe script in isolation, and carries on past a step that fails, hangs or crashes."""

import contextlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.util import process
from studio_installer.util.process import run_process
from studio_installer.util.run import Run

_SCRIPT = Path(__file__).with_name("script.py")
_QUIET = {
    **dict.fromkeys(
        ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1"
    ),
    "WANDB_MODE": "disabled",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}
# Under a launcher such as torchrun, srun or mpirun, the trainer would wait for its peers.
_LAUNCHER_VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
)
_SLOW_STEPS = ("compile", "amd_kernel", "smoke")
_NEED_TORCH = ("device", "inductor", "triton", "compile", "amd_kernel")


class Step(NamedTuple):
    kind: str
    argument: str = ""
    package: str | None = None
    title: str = ""


class StepFailure(NamedTuple):
    step: Step
    error: str
    trace: str = ""
    timed_out: bool = False


class ProbeOutput(NamedTuple):
    facts: dict[str, Any]
    failures: list[StepFailure]


class Target(NamedTuple):
    python: Path
    device: str
    archs: tuple[str, ...] = ()
    inside: Path | None = None
    """The folder that torch must come from."""
    env: Mapping[str, str] = {}
    unset: tuple[str, ...] = ()
    isolate: Callable[[int], Mapping[str, str]] = lambda index: {}
    """The variables under which only that device shows."""
    read_only: bool = False


def run_steps(
    run: Run,
    target: Target,
    steps: Sequence[Step],
    on_step: Callable[[Step], None] = lambda step: None,
) -> ProbeOutput:
    findings, pending = ProbeOutput({}, []), list(steps)
    while pending:
        # A fresh process has to import torch again before it can go on with it.
        resumed = pending[0].kind != "torch" and any(step.kind in _NEED_TORCH for step in pending)
        batch = [steps[0], *pending] if resumed else pending
        done, failure = _run_process(run, target, batch, findings.facts, on_step)
        pending = batch[max(done, resumed + 1) :]
        if failure is not None:
            findings.failures.append(failure)
            if failure.step.kind in ("torch", "device"):
                break
        if (index := findings.facts.pop("device.isolate", None)) is not None:
            target = target._replace(env={**target.env, **target.isolate(index)})
    return findings


def _run_process(
    run: Run,
    target: Target,
    steps: Sequence[Step],
    facts: dict[str, Any],
    on_step: Callable[[Step], None],
) -> tuple[int, StepFailure | None]:
    """Returns how many steps were started."""
    folder = run.new_folder()
    results = folder / "results"
    results.touch()
    spec = {
        "results": str(results),
        "steps": [step[:2] for step in steps],
        "inside": target.inside and str(target.inside),
        **{key: getattr(target, key) for key in ("device", "archs", "unset")},
        "env": dict(target.env),
    }
    (folder / "spec.json").write_text(json.dumps(spec), "utf-8")
    env = {k: v for k, v in run.child_environment.items() if k not in _LAUNCHER_VARIABLES}
    scratch = ("TMPDIR", "TEMP", "TMP", "HF_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    env |= {**_QUIET, **dict.fromkeys(scratch, str(folder))}
    watch = _Watch(results, steps, run.options.probe_timeout, on_step)
    command: list[str | Path] = [
        target.python,
        "-I",
        *["-B"] * target.read_only,
        "-X",
        "faulthandler",
        _SCRIPT,
        "spec.json",
    ]
    status, output = run_process(
        command, env=env, cwd=folder, cancel=run.cancel, overdue=watch.overdue
    )
    watch.read()
    run.events.log(
        f"probe: {[step.title or step.kind for step in steps[: watch.current + 1]]}\n"
        f"{output[-20000:]}"
    )
    facts.update({record["fact"]: record["value"] for record in watch.records if "fact" in record})
    step = steps[watch.current]
    ended = next((record for record in watch.records if record.get("end") == watch.current), None)
    failure = None
    if ended is None and status is None:
        failure = StepFailure(
            step, f"timed out: no sign of life for {watch.limit():g} seconds", timed_out=True
        )
    elif ended is None:
        failure = StepFailure(
            step, f"Python crashed with {process.describe_exit(status or 0)}", output[-4000:]
        )
    elif "error" in ended:
        failure = StepFailure(step, ended["error"].strip()[:2000], ended["trace"] + output[-4000:])
    if failure is not None:
        run.events.log(f"{step.title or step.kind}: {failure.error}\n{failure.trace}")
    return watch.current + 1, failure


class _Watch:
    """Follows the results file. Silence times out; slowness does not."""

    def __init__(
        self, path: Path, steps: Sequence[Step], seconds: float, on_step: Callable[[Step], None]
    ) -> None:
        self._path, self._steps, self._seconds, self._on_step = path, steps, seconds, on_step
        self._offset = 0
        self._last_sign = time.monotonic()
        self.records: list[dict[str, Any]] = []
        self.current = 0

    def limit(self) -> float:
        return self._seconds * (3 if self._steps[self.current].kind in _SLOW_STEPS else 1)

    def read(self) -> None:
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._offset += len(line) + 1
            self._last_sign = time.monotonic()
            with contextlib.suppress(ValueError):
                self.records.append(record := json.loads(line))
                if "begin" in record:
                    self.current = record["begin"]
                    self._on_step(self._steps[self.current])

    def overdue(self) -> bool:
        self.read()
        return time.monotonic() - self._last_sign > self.limit()

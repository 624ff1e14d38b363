"""Runs the probe script in a subprocess, and continues after a step fails, hangs or crashes."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from studio_installer.model.credentials import redact
from studio_installer.model.evidence import (
    Lookups,
    ProbeOutput,
    ProbeTarget,
    Step,
    StepFailure,
    merge_lookups,
)
from studio_installer.model.names import normalize
from studio_installer.model.wording import human_size
from studio_installer.util.option_values import with_secrets_filled_in
from studio_installer.util.process import Finished, address_space_limit, describe_exit, run_process
from studio_installer.util.run import Run

SCRIPT = Path(__file__).with_name("probe_script.py")
_SLOW_FACTOR = 3
_LONGEST_ERROR = 8000


def run_steps(
    steps: Sequence[Step],
    target: ProbeTarget,
    run: Run,
    on_step: Callable[[Step], None] = lambda step: None,
    *,
    ends_all: Callable[[StepFailure], bool] | None = None,
) -> ProbeOutput:
    """Runs the steps in one process. After a failure, the remaining steps run in a new one.

    Packages patch each other, so a step may fail only because of the steps before it. In that case
    the new process starts with the failed step, and the failure counts only if it repeats there. If
    `ends_all` is given, as in a trial of the search, the first failure for which it returns true
    ends the run of steps.
    """
    output = ProbeOutput({}, [])
    imported: list[str] = []
    pending = list(steps)
    torch_import = [step for step in steps[:1] if step.kind == "torch"]
    repeated: set[Step] = set()
    skipped: list[Step] = []
    while pending:
        preamble = [] if pending[0].kind == "torch" else torch_import
        batch = [*preamble, *pending]
        started, facts, failure = _run_process(batch, target, run, on_step)
        # Always advance past the preamble, so that the loop ends even if torch stops importing.
        pending = batch[max(started, len(preamble) + 1) :]
        if (index := facts.pop("device.isolate", None)) is not None:
            target = _only_device(index, target)
        imported += facts.pop("imported", ())
        output = output._replace(sought=merge_lookups(output.sought, _pop_sought(facts)))
        output.facts.update(facts)
        if failure is None:
            continue
        is_doubtful = _may_be_patched(failure.step, batch[: started - 1]) or (
            ends_all is None and _may_be_chance(failure, output.failures)
        )
        is_known = any(failure.errors == other.errors for other in output.failures)
        if is_doubtful and not is_known and failure.step not in repeated:
            run.events.log(f"trying again in a fresh process: {failure.step.title}")
            repeated.add(failure.step)
            pending.insert(0, failure.step)
            continue
        output.failures.append(failure)
        if failure.step.package == "torch" or (ends_all and ends_all(failure)):
            skipped += pending
            break
        skipped += [step for step in pending if _would_fail_too(step, failure)]
        pending = [step for step in pending if step not in skipped]
    for step in repeated.difference(failure.step for failure in output.failures):
        run.events.log(f"{step.title} passed alone, so its first failure does not count")
    return output._replace(imported=tuple(dict.fromkeys(imported)), skipped=tuple(skipped))


def _pop_sought(facts: dict[str, Any]) -> Lookups | None:
    """Removes from a process's facts the modules, distributions and programs that it looked for.

    Returns them, or None if the process did not report them.
    """
    if "sought" not in facts:
        return None
    modules, distributions, programs = facts.pop("sought")
    return Lookups(
        frozenset(modules), frozenset(map(normalize, distributions)), frozenset(programs)
    )


def _would_fail_too(step: Step, failure: StepFailure) -> bool:
    """Whether a step only loads more of a package that is already known to be broken.

    Such steps are skipped, because each failure costs a new process.
    """
    if step.package != failure.step.package or step.kind not in ("use", "command"):
        return False
    # One part of a package may lack an optional dependency while the other parts work.
    is_broken_part = failure.step.kind == "use" and not failure.missing_package
    return failure.step.kind == "import" or is_broken_part


def _may_be_patched(step: Step, before: Sequence[Step]) -> bool:
    """Whether earlier steps may have caused this one to fail, by doing more than its imports."""
    if step.starts_torch or step.kind == "run":
        return False
    loaded = {*step.needs, step.package} if step.kind in ("use", "command") else {*step.needs}
    return not all(
        earlier.starts_torch or (earlier.kind in ("import", "use") and earlier.package in loaded)
        for earlier in before
    )


def _may_be_chance(failure: StepFailure, counted: Sequence[StepFailure]) -> bool:
    """Whether a failure may be transient, as when a virus scanner has locked a new file.

    That can explain the first failure, but not a series of them.
    """
    step = failure.step
    return step.required and not (step.starts_torch or failure.timed_out or counted)


def _only_device(index: int, target: ProbeTarget) -> ProbeTarget:
    """Returns the target with only one GPU visible. `index` counts the GPUs visible so far."""
    if target.mask_variable is None:
        return target
    entry = target.mask_entries[index] if index < len(target.mask_entries) else str(index)
    return target._replace(env={**target.env, target.mask_variable: entry})


def _run_process(
    steps: Sequence[Step], target: ProbeTarget, run: Run, on_step: Callable[[Step], None]
) -> tuple[int, dict[str, Any], StepFailure | None]:
    """Runs the probe script once.

    Returns how many steps were started, the reported facts, and the last step's failure if any.
    """
    folder = run.new_folder()
    results = folder / "results"
    results.touch()
    spec = {
        "results": str(results),
        "steps": [(step.kind, _argument(step, run)) for step in steps],
        "inside": str(target.torch_inside or ""),
        "device": target.device,
        "working_folder": str(target.working_folder or ""),
        "archs": target.archs,
        "backends": [
            {
                "name": row.name,
                "device_type": row.device_type,
                "mark": row.version_mark,
                "word": row.version_word,
            }
            for row in target.backends
        ],
        "option_facts": dict(target.option_facts),
        # The script applies these after the venv's start-up hooks have set their own.
        "unset": target.unset,
        "env": dict(target.env),
    }
    (folder / "spec.json").write_text(json.dumps(spec), "utf-8")
    env = {name: value for name, value in run.child_environment.items() if name not in target.unset}
    env |= dict.fromkeys(target.scratch, str(folder))
    # As in the activated venv: DeepSpeed and others start the programs that they install by name.
    scripts = target.python.parent
    env["PATH"] = os.pathsep.join(filter(None, [str(scripts), env.get("PATH")]))
    env["VIRTUAL_ENV"] = str(scripts.parent)
    flags = ["-I", "-B"] if target.read_only else ["-I"]
    command: list[str | Path] = [target.python, *flags, "-X", "faulthandler", SCRIPT, "spec.json"]
    watch = _Watch(results, steps, target.timeout, on_step)
    finished = run_process(command, env=env, cwd=folder, cancel=run.cancel, overdue=watch.overdue)
    # A secret must be hidden before any part of the output is cut off.
    finished = finished._replace(output=redact(finished.output))
    watch.read()
    run.events.log(f"probe: {_timings(steps, watch)}\n{finished.output[-20000:]}")
    failure = _failure(steps[watch.current], watch, finished)
    if failure is not None:
        failure = failure._replace(on_gpu=target.device != "cpu")
        run.events.log(f"{failure.step.title}: {failure.error}\n{failure.trace}")
    facts = {record["fact"]: record["value"] for record in watch.records if "fact" in record}
    return watch.current + 1, facts, failure


def _argument(step: Step, run: Run) -> str:
    if step.kind == "run":
        return with_secrets_filled_in(step.argument, run.environ)
    return step.argument


def _timings(steps: Sequence[Step], watch: "_Watch") -> str:
    """Formats the steps that were started, with the duration of each one that passed."""
    passed = (record for record in watch.records if "seconds" in record)
    took = {record["end"]: f" {record['seconds']:.2f} s" for record in passed}
    started = enumerate(steps[: watch.current + 1])
    return ", ".join(step.title + took.get(number, "") for number, step in started)


def _failure(step: Step, watch: "_Watch", finished: Finished) -> StepFailure | None:
    """Returns how the last step of a process failed, or None if it passed."""
    end = next((record for record in watch.records if record.get("end") == watch.current), None)
    last_output = finished.output[-4000:]
    if end is None and finished.status is None:
        error = f"timed out: no sign of life for {watch.limit():g} seconds"
        return StepFailure(step, error, timed_out=True)
    if end is None:
        error = f"Python crashed with {describe_exit(finished.status or 0)}{_memory_limit_note()}"
        return StepFailure(step, error, last_output)
    if "errors" not in end:
        return None
    *earlier, last = (redact(error.strip())[:_LONGEST_ERROR] for error in end["errors"])
    return StepFailure(
        step,
        last,
        end["trace"] + last_output,
        modules=tuple(end.get("modules", ())),
        earlier_errors=tuple(earlier),
        missing=end["missing"],
        nearby=tuple(end.get("nearby", ())),
    )


def _memory_limit_note() -> str:
    """Describes the limit on address space, if any. Under one, libraries crash with no message."""
    limit = address_space_limit()
    return f", under a limit of {human_size(limit)} of memory (ulimit -v)" if limit else ""


class _Watch:
    """Reads the probe's results file as it grows.

    A step times out only when nothing is written for too long, however long it takes in total.
    """

    def __init__(
        self, path: Path, steps: Sequence[Step], seconds: float, on_step: Callable[[Step], None]
    ) -> None:
        self._path, self._steps, self._seconds, self._on_step = path, steps, seconds, on_step
        self._offset = 0
        self._last_sign = time.monotonic()
        self.records: list[dict[str, Any]] = []
        self.current = 0

    def limit(self) -> float:
        return self._seconds * (_SLOW_FACTOR if self._steps[self.current].slow else 1)

    def read(self) -> None:
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._offset += len(line) + 1
            self._last_sign = time.monotonic()
            with contextlib.suppress(ValueError):
                record = json.loads(line)
                self.records.append(record)
                if "begin" in record:
                    self.current = record["begin"]
                    self._on_step(self._steps[self.current])

    def overdue(self) -> bool:
        self.read()
        return time.monotonic() - self._last_sign > self.limit()

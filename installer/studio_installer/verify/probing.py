"""Runs the steps of a verification in two parallel processes."""

from collections.abc import Iterable
from functools import partial

from studio_installer.model.evidence import (
    ProbeOutput,
    ProbeTarget,
    Step,
    StepFailure,
    merge_lookups,
)
from studio_installer.util.run import Run
from studio_installer.util.tasks import Task
from studio_installer.verify.probe_runner import run_steps
from studio_installer.verify.steps import Steps

_STEP_SECONDS, _SLOW_STEP_SECONDS = 0.35, 0.7


def probe(steps: Steps, target: ProbeTarget, run: Run) -> ProbeOutput:
    """Runs the main steps and the slow steps in parallel, and returns their merged output."""

    def announce(step: Step) -> None:
        if step.package != "torch":
            run.events.stage("verify")
            run.events.expect("verify", _seconds_for(steps.main[steps.main.index(step) :]))
        run.events.working_on(step.title if step.kind != "smoke" else f"trying {step.capability}")

    run.events.expect("verify", _seconds_for(steps.main))
    run_main = partial(run_steps, steps.main, target, run, announce)
    run_slow = partial(run_steps, steps.slow, target, run)
    slow_task = Task(run_slow)
    main = run_main()
    slow = slow_task.result(run.cancel)
    # Retry alone: a cluster's GPU may accept only one process at a time, and a nearly full GPU has
    # room for only one.
    if steps.slow and _was_refused_the_device(main):
        main = run_main()
    if _failed_start(main):
        # Both processes start torch, and that failure should be reported only once.
        slow = slow._replace(failures=[each for each in slow.failures if each.step.slow])
    elif _failed_start(slow):
        slow = run_slow()
    return main._replace(
        facts=slow.facts | main.facts,
        failures=main.failures + slow.failures,
        sought=merge_lookups(main.sought, slow.sought),
    )


def _seconds_for(steps: Iterable[Step]) -> float:
    """Estimates how long the steps take once torch has started."""
    return sum(_SLOW_STEP_SECONDS if step.slow else _STEP_SECONDS for step in steps)


def _failed_start(output: ProbeOutput) -> StepFailure | None:
    """Returns the failure of torch's import or of its first kernel, if there is one."""
    return next((failure for failure in output.failures if failure.step.starts_torch), None)


def _was_refused_the_device(output: ProbeOutput) -> bool:
    failure = _failed_start(output)
    return failure is not None and failure.step.kind == "device" and not failure.timed_out

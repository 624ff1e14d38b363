"""`evidence_from`: what each failed step weighs, and which facts are kept."""

import pytest

from studio_installer.model.evidence import Capability, ProbeOutput, Step, StepFailure
from studio_installer.model.installed import Exports
from studio_installer.verify.steps import Steps
from studio_installer.verify.verdicts import evidence_from
from support.values import CPU_BUILD, GPU_BUILD, asking, failed_import, goal, import_of, plan_of

GOAL = goal("app")
PLAN = plan_of("torch", "torchvision", "app", "helper", asked=asking("app"), build=CPU_BUILD)
EXPORTS = {"app": Exports(optional=frozenset({"python-webkit", "docutils", "opencv-python"}))}
USE = Step("use", "loading app.Server", "app:Server", "app")
COMMAND = Step("command", "loading serve", "app.cli:serve", "app", required=False)
FUSED = Step("smoke", "fused", "fused.py", "app", capability="fused")
NEEDS_GPU = "RuntimeError: This trainer runs only on a GPU."


def evidence(*failures, passing=(), facts=None, **fields):
    steps = Steps([*(failure.step for failure in failures), *passing], [])
    output = ProbeOutput(facts or {}, list(failures))
    return evidence_from(output, steps, EXPORTS, PLAN._replace(**fields), GOAL)


def weight(found):
    weights = {
        "counts": found.failures,
        "flaw": found.flaws,
        "waits": found.waits_for_gpu,
        "warning": found.warnings,
        "extra": found.lacking_extras,
    }
    return next((name for name in weights if weights[name]), "recorded")


def failing(step, missing=None, **fields):
    error = f"ModuleNotFoundError: No module named {missing!r}" if missing else "TypeError: boom"
    return StepFailure(step._replace(**fields), error, missing=missing)


WEIGHTS = {
    "a requested package": (failed_import("app"), {}, "counts"),
    "a companion of torch": (failed_import("torchvision"), {}, "counts"),
    "a mere dependency": (failed_import("helper"), {}, "warning"),
    "a dependency that lacks a dropped module": (
        failing(import_of("helper"), "pkg_resources"),
        {},
        "flaw",
    ),
    "a requested package's promise": (failing(FUSED), {}, "counts"),
    "a check of no one package": (failing(FUSED, package=None), {}, "counts"),
    "a dependency's promise": (failing(FUSED, package="helper"), {}, "warning"),
    "a check that was expected to pass": (failing(FUSED, required=False), {}, "warning"),
    "a check that was not": (failing(FUSED, required=False, expected=False), {}, "recorded"),
    "a broken name": (failing(USE), {}, "counts"),
    "a name that lacks an extra": (failing(USE, "webkit"), {}, "extra"),
    "a name that lacks an extra of another name": (failing(USE, "cv2"), {}, "extra"),
    "a name that lacks an undeclared package": (failing(USE, "plots"), {}, "flaw"),
    "an extra is known by its whole name": (failing(USE, "utils"), {}, "flaw"),
    "a project's command": (failing(COMMAND, required=True), {}, "counts"),
    "a project's command for an extra": (failing(COMMAND, "webkit", required=True), {}, "warning"),
    "a library's only command": (failing(COMMAND), {}, "flaw"),
    "one of a library's commands": (
        failing(COMMAND),
        {"passing": [COMMAND._replace(title="loading train")]},
        "recorded",
    ),
    "torch was left out": (failing(import_of("app"), "torch"), {"build": None}, "recorded"),
    "a script needs that torch": (failing(FUSED, "torch"), {"build": None}, "counts"),
    "a GPU is yet to come": (failed_import("app", NEEDS_GPU), {"build": GPU_BUILD}, "waits"),
    "a GPU will never come": (failed_import("app", NEEDS_GPU), {}, "counts"),
    "a GPU is here": (failed_import("app", NEEDS_GPU, on_gpu=True), {"build": GPU_BUILD}, "counts"),
}


@pytest.mark.parametrize("case", WEIGHTS)
def test_what_a_failure_weighs(case):
    failure, fields, expected = WEIGHTS[case]
    assert weight(evidence(failure, **fields)) == expected


def test_only_what_passed_is_claimed_and_the_users_commands_are_not_listed():
    passing = [Step("smoke", "lora-step", capability="lora"), Step("run", "running a secret")]
    found = evidence(failing(FUSED, required=False), passing=passing)
    assert found.passed == ("lora-step",) and "the CPU (lora)" in found.summary
    assert found.capabilities == {
        "lora": Capability(True),
        "fused": Capability(False, "TypeError: boom"),
    }


@pytest.mark.parametrize(
    ("reported", "is_kept"),
    [
        ({"torch.version": "2.13.0"}, True),
        ({"torch.version": "2.14.0"}, False),
        ({"torch.version": "2.13.0", "triton.version": "3.7.0"}, False),
        ({}, True),
    ],
    ids=["the same torch", "another torch", "another triton", "torch did not import"],
)
def test_a_slow_fact_is_kept_while_nothing_that_it_rests_on_has_moved(reported, is_kept):
    plan = PLAN._replace(facts={"torch.version": "2.13.0", "compile.works": True})
    found = evidence_from(ProbeOutput(reported, []), Steps([], []), {}, plan, GOAL)
    assert ("compile.works" in found.facts) == is_kept

"""`blame` and `next_step`: whose fault a failed verification is, and what to try next."""

import pytest

from studio_installer.model.attempt import Applied, Attempt, Fail, Replan, SetHooksAside
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.evidence import Evidence, Step, StepFailure
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Exclusion, Plan
from studio_installer.model.request import Request
from studio_installer.model.requirements import Requirements
from studio_installer.reconcile.next_step import (
    MAX_FACT_REPLANS,
    after_failed_source_build,
    next_step,
)
from studio_installer.verify.blame import blame
from support.values import GPU_BUILD, GPU_HOST, SITE, asking, dist, goal, inventory

NAMES = ("torch", "trainer", "helper", "bitsandbytes", "torchao", "torchvision", "pip")
INSTALLED = inventory(*map(dist, NAMES))
PLAN = Plan(
    GPU_BUILD,
    requirements=Requirements(
        asking("trainer") + asking("bitsandbytes", "torchao", "pip", "torchvision", optional=True)
    ),
)
GOAL = goal("trainer", host=GPU_HOST)
HASHED = Attempt(has_hashed=True)


def traceback(*modules, order="last"):
    frames = (
        f'  File "/env/{SITE}/{module}/__init__.py", line 1, in <module>' for module in modules
    )
    return "\n".join([f"Traceback (most recent call {order}):", *frames])


def importing(package, error="RuntimeError: boom", *frames, **fields):
    step = Step("import", f"importing {package}", package, package)
    return StepFailure(step, error, f"{traceback(package, *frames)}\n{error}", **fields)


def training(*frames):
    return StepFailure(Step("smoke", "lora-step"), "RuntimeError: boom", traceback(*frames))


KERNEL = StepFailure(Step("device", "running a kernel", package="torch"), "no kernel image")
TORCH_IMPORT = StepFailure(Step("torch", "importing torch", package="torch"), "boom")


@pytest.mark.parametrize(
    ("failure", "blamed"),
    [
        (importing("trainer"), ["trainer"]),
        (importing("trainer", "boom", "helper", "torchao"), ["torchao", "helper", "trainer"]),
        (importing("bitsandbytes", "Try: pip install torchao"), ["bitsandbytes"]),
        (importing("trainer", f"see /env/{SITE}/pip/docs"), ["trainer"]),
        (importing("trainer", "ImportError", modules=("helper.old",)), ["helper", "trainer"]),
        (importing("trainer", "ImportError", modules=("absent",)), ["trainer"]),
        (training("trainer", "torch"), ["torch", "trainer"]),
        (
            training()._replace(trace=traceback("helper", "trainer", order="first")),
            ["helper", "trainer"],
        ),
        (
            training()._replace(trace='  File "C:\\env\\Lib\\site-packages\\helper.py", line 3'),
            ["helper"],
        ),
        (training(), []),
    ],
)
def test_blame_follows_the_traceback_and_never_the_words(failure, blamed):
    assert blame(failure, INSTALLED.dists) == blamed


def decide(*failures, attempt=HASHED, plan=PLAN, facts=None, fresh=NAMES, hooks=(), fallback=True):
    applied = Applied(INSTALLED._replace(hooks=hooks), fresh=frozenset(fresh))
    evidence = Evidence(facts or {}, failures)
    goal = GOAL._replace(config=GOAL.config._replace(request=Request(no_fallback=not fallback)))
    step = next_step(plan, evidence, applied, attempt, goal)
    match step:
        case Replan(learned) if learned.failed_torch_builds != attempt.failed_torch_builds:
            return "another build"
        case Replan(learned) if learned.exclusions:
            return "without " + ", ".join(exclusion.name for exclusion in learned.exclusions)
        case Replan(learned) if learned.distrusted:
            return "refetch " + ", ".join(learned.distrusted)
        case SetHooksAside(_, paths):
            return "set aside " + ", ".join(paths)
        case Fail(error):
            return f"exit {error.exit}"
    return type(step).__name__


NO_LIBRARY = "OSError: libgomp.so.1: cannot open shared object file"
FACTS = {"torch.collectives": False}
CASES = {
    "all passed": (decide(), "Done"),
    "new facts": (decide(facts=FACTS), "Replan"),
    "new facts come before a failure": (decide(importing("torchao"), facts=FACTS), "Replan"),
    "facts that never settle": (
        decide(facts=FACTS, attempt=Attempt(replans=MAX_FACT_REPLANS)),
        "exit 2",
    ),
    "any failure may be hidden damage": (
        decide(importing("trainer"), attempt=Attempt()),
        "HashFiles",
    ),
    "a required package": (decide(importing("trainer")), "StepBack"),
    "a system library": (decide(importing("trainer", NO_LIBRARY), attempt=Attempt()), "exit 7"),
    "a system library that only an extra needs": (
        decide(importing("torchao", NO_LIBRARY)),
        "without torchao",
    ),
    "a timeout": (decide(KERNEL._replace(timed_out=True), attempt=Attempt()), "exit 7"),
    "a kernel": (decide(KERNEL), "another build"),
    "a kernel, for the third time": (
        decide(KERNEL, attempt=HASHED._replace(failed_torch_builds=(GPU_BUILD,) * 2)),
        "exit 7",
    ),
    "the import of a torch that we chose": (decide(TORCH_IMPORT), "exit 7"),
    "the import of a torch that we found": (
        decide(TORCH_IMPORT, plan=PLAN._replace(build=GPU_BUILD._replace(provenance="adopted"))),
        "another build",
    ),
    "an extra": (decide(importing("torchao")), "StepBack"),
    "an extra, with no fallback": (decide(importing("torchao"), fallback=False), "without torchao"),
    "an extra whose message names pip": (
        decide(importing("bitsandbytes", "Try: pip install x"), fallback=False),
        "without bitsandbytes",
    ),
    "an extra that fails inside a sound one": (
        decide(importing("bitsandbytes", "boom", "pip"), fallback=False),
        "without bitsandbytes",
    ),
    "an extra that another takes down": (
        decide(importing("bitsandbytes", "boom", "torchao"), importing("torchao"), fallback=False),
        "without torchao",
    ),
    "an extra inside the trainer": (
        decide(training("trainer", "torchao"), fallback=False),
        "without torchao",
    ),
    "an extra that is still there as a dependency": (
        decide(
            training("trainer", "torchao"),
            plan=PLAN.excluding([Exclusion("torchao", "failed", "")]),
        ),
        "StepBack",
    ),
    "a companion that was there before": (
        decide(importing("torchvision"), fresh=()),
        "refetch torchvision",
    ),
    "a companion that we just fetched": (decide(importing("torchvision")), "without torchvision"),
    "a start-up hook of nobody's": (
        decide(importing("trainer"), hooks=("a.pth",)),
        "set aside a.pth",
    ),
    "a package's own start-up hook": (
        decide(importing("trainer"), hooks=(f"{SITE}/helper/__init__.py",)),
        "StepBack",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_next_step_after_a_verification(case):
    step, expected = CASES[case]
    assert step == expected


@pytest.mark.parametrize(("optional", "expected"), [(True, Replan), (False, Fail)])
def test_only_an_optional_source_package_is_given_up_when_its_build_fails(optional, expected):
    [requirement] = asking("app", url="file:///app", optional=optional)
    package = LockedPackage("app", "1.0", "directory", asked_as=requirement.key)
    plan = Plan(requirements=Requirements((requirement,)), packages=(package,))
    error = UnresolvableError("no build", "fix", packages=frozenset({"app"}), detail="")
    step = after_failed_source_build(error, plan, Attempt())
    assert isinstance(step, expected)
    assert not optional or plan.excluding(step.attempt.exclusions).has_given_up(requirement)

"""Which packages may be held back, at which releases, and whether a hold has helped."""

import pytest

from studio_installer.model.evidence import Capability, Step
from studio_installer.model.goal import CurrentState
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Exclusion, Held
from studio_installer.reconcile import holding
from studio_installer.reconcile.trials import Trial
from support.values import asking, failed_import, healthy, import_of, listed, plan_of, wheel

VENV = healthy("app")
SAVED = VENV.saved.state.resolution.plan
APP, OTHER = import_of("app"), import_of("other")
RUN, USE = Step("run", "running x"), Step("use", "loading app.Trainer")
LORA = Step("smoke", "lora-step", capability="lora")
PASSED_BEFORE = {
    "on the list": (APP, SAVED, {"passed_checks": (APP.title,)}, True),
    "new to the list": (OTHER, SAVED, {"passed_checks": (APP.title,)}, False),
    "with other releases": (APP, plan_of(wheel("app", "2.0")), {}, False),
    "the same commands": (RUN, SAVED, {"passed_checks": ()}, True),
    "a new command": (RUN, SAVED._replace(verify_commands=("x",)), {}, False),
    "no list: an import": (APP, SAVED, {}, True),
    "no list: a name": (USE, SAVED, {}, False),
    "no list: a capability": (LORA, SAVED, {"capabilities": {"lora": Capability(True)}}, True),
    "no list: an unproven capability": (LORA, SAVED, {}, False),
}


@pytest.mark.parametrize("case", PASSED_BEFORE)
def test_whether_these_releases_have_passed_a_check_before(case):
    step, plan, fields, expected = PASSED_BEFORE[case]
    saved = VENV.saved._replace(state=VENV.saved.state._replace(**fields))
    assert holding.has_passed_before(step, plan, VENV._replace(saved=saved)) == expected
    assert not holding.has_passed_before(step, plan, CurrentState(VENV.machine))


@pytest.mark.parametrize(
    ("failing", "free"), [("app", {"app", "extra", "hub"}), ("extra", {"extra", "hub"})]
)
def test_only_ordinary_releases_are_held_and_no_required_one_for_an_optional(tables, failing, free):
    names = ("app", "extra", "hub", "mine", "certifi", "torch", "torchvision", "nvidia-cublas-cu12")
    asked = asking("app") + asking("extra", optional=True)
    plan = plan_of(*names, LockedPackage("fork", "1.0", "vcs"), asked=asked)
    fixed = holding.unholdable_packages(failed_import(failing), plan, {"mine"}, tables)
    assert plan.versions.keys() - fixed == free


def test_earlier_releases_are_the_final_wheels_that_the_request_admits():
    files = [listed("hub", version) for version in ("0.9", "1.0", "1.1", "2.0rc1", "2.0", "3.0")]
    files += [listed("hub", "1.2", yanked=True), listed("hub", "1.3", filename="hub-1.3.tar.gz")]
    plan = plan_of(wheel("hub", "2.0"), asked=asking("hub", specifier=">=1"))
    assert [file.version for file in holding.earlier_wheels("hub", files, plan)] == ["1.1", "1.0"]


def test_each_suspect_takes_one_step_back_before_any_takes_two():
    earlier = {"a": [listed("a", "1.1"), listed("a", "1.0")], "b": [listed("b", "5.0")]}
    assert holding.ladders_of(earlier) == [("a", "1.1"), ("b", "5.0"), ("a", "1.0")]


def test_a_second_step_back_has_the_new_reason_and_remembers_the_newest_release():
    before = plan_of(wheel("hub", "2.0"), held=(Held("hub", "2.0", "3.0", "earlier"),))
    reasons = {"hub": Trial(before, failed_import("app"))}
    [held] = holding.with_holds(plan_of("hub"), reasons, before).held
    assert (held.version, held.newest) == ("1.0", "3.0")
    assert all(words in held.reason for words in ("2.0", "importing app", "boom"))


SAFE = {
    "an ordinary package goes back": (plan_of("hub"), True),
    "a guarded one goes back": (plan_of("certifi"), False),
    "a guarded one goes forward": (plan_of(wheel("certifi", "3.0")), True),
    "a pre-release comes": (plan_of(wheel("hub", "2.0rc1")), False),
    "a pre-release stays": (plan_of(wheel("beta", "1.0b1")), True),
    "an optional package is lost": (plan_of().excluding([Exclusion("x", "failed", "")]), False),
}


@pytest.mark.parametrize("case", SAFE)
def test_whether_a_hold_is_safe(tables, case):
    plan, expected = SAFE[case]
    base = plan_of(wheel("hub", "2.0"), wheel("certifi", "2.0"), wheel("beta", "1.0b1"))
    assert holding.is_safe(plan, base, tables) == expected


def trial(error, *blamed, passed=(OTHER,)):
    return Trial(SAVED, error and failed_import("app", error), passed, blamed)


HELPED = {
    "all passes": (trial(None), True),
    "nothing changes": (trial("at 0x7f in 12", "app"), False),
    "only addresses and numbers change": (trial("at 0xbe in 345", "app", "hub"), False),
    "another fault shows": (trial("no kernels", "plots"), True),
    "another fault of the held package": (trial("too old", "hub"), False),
    "a check that passed fails now": (trial("no kernels", "plots", passed=()), False),
}


@pytest.mark.parametrize("case", HELPED)
def test_whether_holding_hub_has_helped(case):
    after, expected = HELPED[case]
    assert holding.has_helped("hub", trial("at 0x7f in 12", "app"), after) == expected


def test_a_test_runners_same_last_line_is_progress_if_the_blame_has_moved_on():
    before = trial("FAILED (errors=1)", "hub")
    assert holding.has_helped("hub", before, trial("FAILED (errors=1)", "plots"))
    assert not holding.has_helped("hub", before, trial("FAILED (errors=1)", "plots", "hub"))

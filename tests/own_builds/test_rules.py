"""Which of the user's own builds may stay, and what the user's packages need of the plan."""

import pytest

from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Changes
from studio_installer.own_builds import rules
from support.values import CPU_BUILD, asking, dist, goal, healthy, inventory, plan_of, wheel

VENV = healthy("demo", "flash-attn")
TORCH, DEMO = wheel("torch", CPU_BUILD.version), wheel("demo")


def with_own(name="demo", version="1.1.dev0", **fields):
    dists = VENV.inventory.dists | {name: dist(name, version)}
    return VENV._replace(inventory=inventory(*dists.values(), by_hand={name})._replace(**fields))


def stays(package=DEMO, current=None, torch=TORCH, asked=(), upgrade=False):
    plan = plan_of(torch, package, asked=asked)
    return rules.may_stay(package, plan, goal(upgrade=upgrade), current or with_own(package.name))


STAYS = {
    "in a release's place": ({}, True),
    "kept by an earlier run": ({"package": LockedPackage("demo", "1.1.dev0", "adopted")}, True),
    "in the place of a URL": ({"package": LockedPackage("demo", "1.0", "archive")}, False),
    "against a required hash": ({"asked": asking("demo", hashes=("sha256:0",))}, False),
    "torch, which has its own rules": ({"package": TORCH}, False),
    "damaged": ({"current": with_own(damaged={"demo": {}})}, False),
    "it has just failed": ({"current": with_own()._replace(failed_own_builds={"demo"})}, False),
    "an extension whose torch stays": ({"package": wheel("flash-attn")}, True),
    "an extension whose torch moves": (
        {"package": wheel("flash-attn"), "torch": wheel("torch", "2.14.0")},
        False,
    ),
    "a plain package when torch moves": ({"torch": wheel("torch", "2.14.0")}, True),
    "a newer release, unasked": ({"package": wheel("demo", "2.0")}, True),
    "an upgrade to a newer release": ({"package": wheel("demo", "2.0"), "upgrade": True}, False),
    "an upgrade that finds none": ({"upgrade": True}, True),
    "an older build, and an upgrade that finds none": (
        {"current": with_own(version="0.9"), "upgrade": True},
        True,
    ),
}


@pytest.mark.parametrize("case", STAYS)
def test_whether_an_own_build_may_stay(case):
    arguments, expected = STAYS[case]
    assert stays(**arguments) == expected


LIMITS = {
    "the plan would take it away": ("demo", "<2", VENV, ["demo<2"]),
    "it was installed by hand": ("demo", "<2", with_own(version="1.5"), ["demo==1.5"]),
    "the plan meets it": ("demo", ">=1", VENV, []),
    "it is unmet already": ("demo", "<1", VENV, []),
    "it moves with torch": ("flash-attn", "<2", VENV, []),
}


@pytest.mark.parametrize("case", LIMITS)
def test_what_a_users_tool_keeps_of_a_dependency(tables, case):
    name, specifier, current, expected = LIMITS[case]
    needs, plan = {"tool": asking(name, specifier=specifier)}, plan_of(wheel(name, "3.0"))
    limits = rules.limits_for_dependents(needs, plan, current, tables)
    assert [item.line for item in limits] == expected


def test_an_adopted_build_has_no_source_and_is_not_reinstalled():
    plan = plan_of(wheel("demo", needed_by=("app",)), "app", reinstall=frozenset({"demo", "app"}))
    plan = rules.with_adopted(plan, {"demo"})
    assert plan.packages[0] == LockedPackage("demo", "1.0", "adopted", needed_by=("app",))
    assert plan.reinstall == {"app"} and rules.newly_kept(plan, with_own()) == {"demo"}
    assert not rules.newly_kept(plan, VENV)


@pytest.mark.parametrize(
    ("planned", "damage", "replaced", "left"),
    [
        ([DEMO], "missing-file", (DEMO,), set()),
        ([DEMO], "stale-launcher", (), {"demo"}),
        ([], "missing-file", (), {"demo"}),
    ],
    ids=["needed", "only its launcher", "not needed"],
)
def test_an_own_build_is_never_patched_with_a_releases_files(planned, damage, replaced, left):
    changes = Changes(repair={"demo": {"a.py"}, "app": {"b.py"}})
    found = inventory(damaged={"demo": {"a.py": damage}})
    answer = rules.without_repairs_of({"demo"}, changes, plan_of(*planned), found)
    assert answer == (Changes(replaced, {"app": {"b.py"}}), left)

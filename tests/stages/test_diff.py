"""`diff`: what to install, repair and remove."""

import pytest

from studio_installer.model.attempt import Applied
from studio_installer.model.errors import InstallError
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Exclusion, Plan
from studio_installer.model.requirements import Requirements
from studio_installer.model.upgrade import Upgrade
from studio_installer.stages.diff import diff
from support.values import SITE, asking, dist, inventory, shipped_tables, wheel

TREE = LockedPackage("app", "1.0", "vcs", "https://example.com/app", commit="first")
PROJECT = LockedPackage("app", "1.0", "directory", "file:///app")
FILE = f"{SITE}/a/__init__.py"
SHARED = f"{SITE}/nvidia/lib.so"


def changes(
    planned, *installed, locked=(), preinstalled=(), needs=None, found=None, rebuild=False, **plan
):
    applied = Applied(
        inventory(*installed, **(found or {})),
        locked_as={package.name: package for package in locked},
        user_installed=frozenset(preinstalled),
        needs=needs or {},
    )
    result = diff(
        Plan(packages=tuple(planned), **plan),
        applied,
        shipped_tables(),
        Upgrade(everything=rebuild),
    )
    return [package.name for package in result.install], result.repair, list(result.remove)


NOTHING = [], {}, []
CASES = {
    "the same": (changes([wheel("a")], dist("a"), locked=[wheel("a")]), NOTHING),
    "the same, spelled otherwise": (changes([wheel("a", "1.0.0")], dist("a")), NOTHING),
    "absent": (changes([wheel("a")]), (["a"], {}, [])),
    "another version": (changes([wheel("a", "2.0")], dist("a")), (["a"], {}, [])),
    "another wheel of that version": (
        changes([wheel("a", sha256="new")], dist("a"), locked=[wheel("a")]),
        (["a"], {}, []),
    ),
    "the same commit": (changes([TREE], dist("app"), locked=[TREE]), NOTHING),
    "another commit": (
        changes([TREE._replace(commit="second")], dist("app"), locked=[TREE]),
        (["app"], {}, []),
    ),
    "a wheel in place of a checkout": (
        changes([wheel("app")], dist("app"), locked=[TREE]),
        (["app"], {}, []),
    ),
    "a project": (changes([PROJECT], dist("app"), locked=[PROJECT]), NOTHING),
    "a project, on upgrade": (
        changes([PROJECT], dist("app"), locked=[PROJECT], rebuild=True),
        (["app"], {}, []),
    ),
    "damaged": (
        changes([wheel("a")], dist("a"), found={"damaged": {"a": {FILE: "missing-file"}}}),
        ([], {"a": {FILE}}, []),
    ),
    "damaged, and replaced anyway": (
        changes([wheel("a", "2.0")], dist("a"), found={"damaged": {"a": {FILE: "missing-file"}}}),
        (["a"], {}, []),
    ),
    "ours, and unneeded": (changes([], dist("a")), ([], {}, ["a"])),
    "the user's": (changes([], dist("a"), preinstalled=["a"]), NOTHING),
    "ours, but the user's needs it through another": (
        changes(
            [],
            dist("a"),
            dist("b"),
            dist("c"),
            dist("d"),
            preinstalled=["a"],
            needs={"a": {"b"}, "b": {"c", "a"}},
        ),
        ([], {}, ["d"]),
    ),
    "pip, which stays": (changes([], dist("pip")), NOTHING),
    "the user's, but a rule skips it": (
        changes([], dist("a"), preinstalled=["a"], exclusions=(Exclusion("a", "rule", "r", "id"),)),
        ([], {}, ["a"]),
    ),
    "the user's, and optional to us": (
        changes(
            [], dist("a"), preinstalled=["a"], exclusions=(Exclusion("a", "unavailable", "r"),)
        ),
        NOTHING,
    ),
    "the user's, and proved broken": (
        changes([], dist("a"), preinstalled=["a"], evict=frozenset("a")),
        ([], {}, ["a"]),
    ),
    "another torch's runtime, when torch moves": (
        changes(
            [wheel("torch", "2.0")],
            dist("torch"),
            dist("nvidia-cublas"),
            preinstalled=["nvidia-cublas"],
        ),
        (["torch"], {}, ["nvidia-cublas"]),
    ),
    "the same, when torch stays": (
        changes(
            [wheel("torch")], dist("torch"), dist("nvidia-cublas"), preinstalled=["nvidia-cublas"]
        ),
        NOTHING,
    ),
    "one of two owners of a file goes": (
        changes([wheel("a")], dist("a", "1.0", "nvidia/lib.so"), dist("b", "1.0", "nvidia/lib.so")),
        ([], {"a": {SHARED}}, ["b"]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_difference_between_a_plan_and_a_venv(case):
    found, expected = CASES[case]
    assert found == expected


def test_a_plan_that_would_remove_what_is_asked_for_is_a_bug_and_no_result(tables):
    applied = Applied(inventory(dist("trainer")))
    with pytest.raises(InstallError, match="would remove trainer") as raised:
        diff(Plan(requirements=Requirements(asking("trainer"))), applied, tables, Upgrade())
    assert raised.value.code == "internal"

"""What `lock` and `bundle` keep of the old lock and of the venv, and what they say of it."""

from pathlib import Path

import pytest

from studio_installer.model import locks
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Held, Plan
from studio_installer.model.upgrade import Upgrade
from studio_installer.shipping.starting_point import (
    about_broken_holds,
    describe_unverified,
    starting_point,
)
from support.values import CPU_BUILD, CPU_HOST, GPU_BUILD, GPU_HOST, shipped_tables, wheel

WINDOWS = CPU_HOST._replace(os="windows", glibc=None)
WITH_TORCH = {"app": "1.0", "torch": "2.13.0+cpu", "torchvision": "0.28.0+cpu"}
HELD = Held("app", "1.0", "2.0", "it does not import.")


def wheels(versions):
    return tuple(wheel(name, version) for name, version in versions.items())


def old(host=CPU_HOST, **versions):
    return locks.LockedMachine(host, packages=wheels(versions))


def venv(*packages, held=(), **versions):
    plan = Plan(packages=(*packages, *wheels(versions)), held=held)
    return locks.TestedVenv(Path("env"), plan, "3.12", CPU_HOST.platform)


def kept(host=CPU_HOST, lock=(), tested=None, **upgrade):
    return starting_point(host, lock, tested, shipped_tables(), Upgrade(**upgrade))


KEEPS = {
    "nothing": (kept(), {}),
    "the venv is ahead": (kept(lock=[old(app="1.9")], tested=venv(app="1.10")), {"app": "1.10"}),
    "the venv is behind": (kept(lock=[old(app="2.0")], tested=venv(app="1.0")), {"app": "2.0"}),
    "an upgrade": (kept(lock=[old(app="1.0")], tested=venv(lib="1.0"), everything=True), {}),
    "an upgrade of one": (kept(lock=[old(app="1.0", lib="1.0")], names={"app"}), {"lib": "1.0"}),
    "the venv's hardware": (kept(tested=venv(**WITH_TORCH)), WITH_TORCH),
    "other hardware": (
        kept(GPU_HOST, tested=venv(**WITH_TORCH)),
        {"app": "1.0", "torch": "2.13.0"},
    ),
    "the machine's own part": (
        kept(lock=[old(GPU_HOST, app="2.0"), old(**WITH_TORCH)]),
        WITH_TORCH,
    ),
    "a new machine takes the nearest part, less torch": (
        kept(GPU_HOST, [old(WINDOWS, app="2.0"), old(**WITH_TORCH)]),
        {"app": "1.0"},
    ),
}


@pytest.mark.parametrize(("start", "versions"), KEEPS.values(), ids=KEEPS)
def test_the_versions_that_are_kept(start, versions):
    assert start.versions == versions


def test_a_hold_outlasts_an_upgrade():
    assert kept(tested=venv(app="1.0", held=(HELD,)), everything=True).holds == (HELD,)


def from_git(commit):
    return LockedPackage("app", "1.0", "vcs", "https://h/app", commit=commit, asked_as="main")


def test_the_old_locks_commit_of_a_branch_beats_the_venvs():
    tested, lock = venv(from_git("tested")), [old()._replace(commits={"main": "locked"})]
    assert kept(tested=tested).commits == {"main": "tested"}
    assert kept(lock=lock, tested=tested).commits == {"main": "locked"}


APP, AS_TESTED, UNTESTED = Plan(packages=(wheel("app"),)), "All its versions", "there: app 1.0."
SAYS = {
    "no venv": (APP, None, "None of it is verified"),
    "the same": (APP._replace(build=CPU_BUILD), venv(**WITH_TORCH), AS_TESTED),
    "pip": (Plan(packages=(wheel("pip"),)), venv(), AS_TESTED),
    "another release": (APP, venv(app="0.9"), UNTESTED),
    "another file of that name": (APP, venv(wheel("app", sha256="other")), UNTESTED),
    "the user's own build": (APP, venv(LockedPackage("app", "1.0", "adopted")), UNTESTED),
    "another commit": (Plan(packages=(from_git("a"),)), venv(from_git("b")), UNTESTED),
    "another torch": (Plan(GPU_BUILD), venv(**WITH_TORCH), "there: torch 2.13.0+cu130."),
    "many": (Plan(packages=tuple(map(wheel, "abcdefghij"))), venv(), "h 1.0, and 2 more"),
}


@pytest.mark.parametrize(("plan", "tested", "words"), SAYS.values(), ids=SAYS)
def test_what_is_said_to_be_verified(tables, plan, tested, words):
    assert words in describe_unverified([plan], tested, tables)


@pytest.mark.parametrize(("version", "warnings"), [("0.9", 0), ("1.0", 0), ("2.0", 1)])
def test_only_a_release_past_a_hold_is_warned_of(version, warnings):
    plans = [APP, Plan(), Plan(packages=(wheel("app", version),))]
    assert len(list(about_broken_holds(plans, venv(held=(HELD,))))) == warnings

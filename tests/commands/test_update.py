"""`update` moves a studio's code and its packages together, or neither."""

import itertools
import os
import signal

import pytest

from studio_installer.checkouts.releases import highest_release
from support import wheels
from support.studios import Studio, git
from support.world import posix_only, thorough, wait_until

WAIT = "import time; open('../verifying', 'w'); time.sleep(60)"


@pytest.fixture
def studio(world):
    world.as_script = True
    return Studio(world)


def test_a_good_release_is_taken_a_bad_one_is_not_and_rollback_returns_both(world, studio):
    studio.install()
    edit = world.write("studio/settings.py", "PORT = 2")
    good = studio.release("2.0")
    news = {"current": studio.first, "available": good, "notes": ["Release 2.0"]}
    assert world.run("update", "--check")["update"] == news and studio.at == (studio.first, "1.0")
    assert world.run("update")["changes"] == [{"name": "core", "from": "1.0", "to": "2.0"}]

    studio.release("3.0", check="raise SystemExit('a bad release')")
    assert "a bad release" in world.run("update", exit=7).error
    assert studio.at == (good, "2.0")
    world.run("rollback")
    world.run()
    assert studio.at == (studio.first, "1.0") and edit.read_text() == "PORT = 2"
    assert git(studio.clone, "branch", "--show-current") == "main"


def test_an_edit_that_git_would_overwrite_and_a_plain_folder_are_refused(world, studio):
    studio.install()
    world.write("origin/settings.py", "PORT = 3")
    studio.release("2.0")
    world.write("studio/settings.py", "PORT = 2")
    assert "settings.py" in world.run("update", exit=2).error
    assert studio.at == (studio.first, "1.0")
    (studio.clone / ".git").rename(world.root / "elsewhere")
    assert "git init" in world.run("update", exit=2).error


@posix_only
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, getattr(signal, "SIGKILL", 9)], ids=["cancel", "kill"]
)
def test_an_update_that_is_stopped_leaves_the_old_studio(world, studio, number):
    studio.install()
    studio.release("2.0", check=WAIT)
    process = world.start("update")
    wait_until((world.root / "verifying").exists)
    os.kill(process.pid, number)
    process.communicate()
    if number != signal.SIGTERM:
        wait_until(lambda: world.start().wait() != 8)
    assert studio.at == (studio.first, "1.0")


def test_a_shallow_clone_at_a_tag_gets_the_highest_release_with_its_submodule(world):
    world.as_script = True
    world.env |= {"GIT_ALLOW_PROTOCOL": "file"}
    studio = Studio(world, 'update.tags = "v*"')
    studio.install("--depth=1", "--branch=v1.0")
    library = wheels.repository(world.root / "library", "library", branches=["main"])
    git(studio.origin, "submodule", "add", library.as_uri(), "library")
    highest = studio.release("1.10")
    studio.release("2.0rc1")
    world.run("update")
    assert studio.at == (highest, "1.10") and (studio.clone / "library/library.py").exists()
    assert world.run("update")["update"]["available"] is None


@pytest.mark.parametrize(
    ("tags", "pattern", "highest"),
    [
        ("v1.9 v1.10 v2.0rc1 weekly-3 vNext", "v*", "v1.10"),
        ("studio-2 studio-10 other-11", "studio-*", "studio-10"),
        ("nightly", "*", None),
    ],
)
def test_releases_are_ranked_by_their_versions(tags, pattern, highest):
    assert highest_release(tags.split(), pattern) == highest


BUILD = """
[[tool.studio-installer.step]]
name = "Building"
run = "python -c \\"import shutil; shutil.copy('check.py', '../built')\\""
inputs = ["check.py"]
"""
KILLER = """
import os, sys
from pathlib import Path

def watch(event, arguments):
    text = str(arguments[:2])
    changes_code = event == "subprocess.Popen" and ("'checkout'" in text or "install.py" in text)
    changes_venv = event in ("os.rename", "os.remove") and os.environ["STUDIO_INSTALL_VENV"] in text
    if changes_code or changes_venv:
        left = int(COUNTER.read_text()) - 1
        COUNTER.write_text(str(left))
        if left == 0:
            os.kill(int(os.environ["UPDATER"]), 9)
            os.kill(os.getpid(), 9)

COUNTER = Path(__file__).with_name("counter")
if any(word.endswith("install.py") for word in sys.orig_argv[1:2]):
    os.environ.setdefault("UPDATER", str(os.getpid()))
    sys.addaudithook(watch)
"""


def is_built(world, studio):
    return (world.root / "built").read_text() == (studio.clone / "check.py").read_text()


@posix_only
@pytest.mark.parametrize("stride", [9, *thorough(1)])
def test_a_kill_at_any_point_of_an_update_leaves_one_whole_release(world, stride):
    """The points are each move of the checkout, the handover, and each change to the venv."""
    studio = Studio(world, BUILD)
    studio.install()
    old, new = studio.at, (studio.release("2.0"), "2.0")
    killer = world.write("killer/sitecustomize.py", KILLER).parent
    seen = set()
    for point in itertools.count(3 if stride > 1 else 1, stride):
        world.write("killer/counter", str(point))
        process = world.start("update", env={"PYTHONPATH": killer})
        process.communicate()
        # The new release's installer may outlive the updater by a moment.
        world.run("--wait", "30")
        assert studio.at in (old, new) and is_built(world, studio), point
        assert not git(studio.clone, "status", "--porcelain")
        seen.add(studio.at)
        if process.returncode == 0:
            break
        if studio.at == new:
            world.run("rollback")
    assert seen == {old, new} and point > 15


def test_steps_are_built_again_as_soon_as_the_code_goes_back(world):
    studio = Studio(world, BUILD)
    studio.install()
    studio.release("2.0")
    world.run("update")
    studio.release("3.0", check="raise SystemExit(1)")
    world.run("update", exit=7)
    assert studio.at[1] == "2.0" and is_built(world, studio)
    world.run("rollback")
    assert studio.at[1] == "1.0" and is_built(world, studio)


def test_a_start_updates_but_neither_repeats_a_failure_nor_ends_a_rollback(world):
    studio = Studio(world, 'update.on-start = true\nrun.default = "python check.py"')
    studio.install()
    good = studio.release("2.0")
    assert world.run("run")["changes"] == [{"name": "core", "from": "1.0", "to": "2.0"}]
    studio.release("3.0", check="raise SystemExit('a bad release')")
    assert "a bad release" in world.run("run").said("warning")
    assert "resolve" not in world.run("run").stages and studio.at == (good, "2.0")

    world.run("rollback"), world.run("rollback")
    assert "stays rolled back" not in world.run("run").said("warning") and studio.at[1] == "2.0"
    world.run("rollback")
    mended = studio.release("4.0")
    assert "stays rolled back" in world.run("run").said("warning") and studio.at[1] == "1.0"
    world.run("update")
    git(studio.clone, "remote", "set-url", "origin", world.root / "gone")
    assert "starts without an update" in world.run("run").said("warning")
    assert studio.at == (mended, "4.0")

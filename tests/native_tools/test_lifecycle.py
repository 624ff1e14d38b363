"""A native tool is installed, proven, repaired, rolled back, locked and bundled with its venv."""

import json
import shutil

import pytest

from support import wheels
from support.tools import BROKEN, Toolbox, sha256
from support.world import posix_only

pytestmark = posix_only
LINKS = {"top/share/same": "greeting", "top/data": "share"}


@pytest.fixture
def box(world):
    return Toolbox(world)


def test_a_tool_is_installed_repaired_upgraded_rolled_back_and_removed(world, box):
    box.offer(box.row("1", links=LINKS))
    run = world.run(*box.options, "--tool", "greeter")
    folder = world.venv / "tools/greeter"
    assert run["tools"] == {"greeter": {"version": "1", "path": str(folder), "row": "greeter-1"}}
    assert box.says("greeter", "two  $words") == "hello 1 two  $words"
    code = "import studio_runtime as s; print(s.tool('greeter'), s.can('greeter'), s.tool('git'))"
    assert world.evaluate(code) == f"{folder} True None"
    assert not world.run()["changed"]

    (folder / "top/data").unlink()
    (folder / "top/share/greeting").write_text("my own greeting\n")
    assert world.run("check", exit=1).kinds == {"missing-file", "modified-file"}
    assert "greeting was set aside" in world.run().said("warning")
    assert (folder / "top/data/same").read_text() == "hello 1\n"

    box.offer(box.row("2"))
    assert world.run("upgrade", "greeter")["changed"] == ["greeter"]
    assert box.says("greeter") == "hello 2"
    shutil.rmtree(world.cache / "wheels")
    assert not world.run("rollback", "--offline").said("warning")
    assert box.says("greeter") == "hello 1" and (folder / "top/data").is_symlink()

    assert world.run("remove", "greeter")["tools"] == {}
    assert box.says("greeter") is None and not folder.exists()


def test_the_first_row_that_works_is_used_and_the_first_failure_is_the_error(world, box):
    broken, absent = box.row("3", program=BROKEN), box.row("2")
    (world.served / "tools/greeter-2.tar.gz").unlink()
    box.offer(broken, absent, box.row("1"))
    run = world.run(*box.options, "--tool", "greeter")
    assert run["tools"]["greeter"]["version"] == "1" and "it is broken" in run.said("warning")
    before = world.tree()
    for rows, status in ([broken, absent], 7), ([absent, broken], 5):
        box.offer(*rows)
        world.run(exit=status)
        assert world.tree() == before
    assert "--tool-mirror none" in world.run("--tool-mirror", "none", exit=3).error
    assert "'greeter'?" in world.run("--tool", "greetr", exit=2).error


def test_a_tool_never_takes_a_program_of_the_venv_or_of_a_package(world, box):
    box.offer(box.row("1", links={"top/bin/python": "greeter", "top/bin/train": "greeter"}))
    world.run(*box.options, "--tool", "greeter")
    assert world.evaluate("print(1)") == "1" and box.says("train") == "hello 1"
    wheels.wheel(world.links, "trainer", script="train")
    world.run("add", "trainer", "-f", world.links)
    assert "trainer" in (world.venv / "bin/train").read_text()
    world.run("check", "--deep")


def test_a_wheel_is_a_tool_apart_from_the_venvs_packages(world, box):
    code = {"greeter_bin/__init__.py": "import helper; print(helper.VERSION); raise SystemExit"}
    wheels.wheel(world.links, "greeter-bin", files=code, requires=["helper==1"], script="greeter")
    for version in ("1", "2"):
        wheels.wheel(world.links, "helper", version)
    row = 'id = "w"\nname = "greeter"\nrequirements = ["greeter-bin"]\nverify = "greeter"'
    box.offer(f"[[tool]]\n{row}")
    run = world.run(*box.options, "--tool", "greeter", "--add", "helper", "-f", world.links)
    assert run.packages == {"helper": "2"} and box.says("greeter") == "1"


def test_a_lock_and_a_bundle_bring_their_own_tools(world, box):
    box.offer(box.row("2", program=BROKEN), box.row("1"))
    wheels.wheel(world.links, "helper")
    world.keep_tools_wheels()
    options = [*box.options, "--tool", "greeter", "--add", "helper", "-f", world.links]
    world.run(*options)
    host = world.write("here.json", json.dumps(world.run("detect")["host"]))
    lock = world.root / "pylock.toml"
    world.run("lock", lock, "--host", host)
    world.run("lock", lock, "--host", host, "--check")
    world.run("bundle", world.root / "bundle")
    digest = sha256(world.served / "tools/greeter-1.tar.gz")
    assert digest in lock.read_text() and digest in (world.venv / "pylock.toml").read_text()

    shutil.rmtree(world.root / "rules")
    shutil.rmtree(world.venv)
    world.run("--lock", lock, "--no-torch")
    assert box.says("greeter") == "hello 1"
    shutil.rmtree(world.venv)
    shutil.rmtree(world.cache / "wheels")
    shutil.rmtree(world.served)
    world.run(script=world.root / "bundle/install.py")
    assert box.says("greeter") == "hello 1"
    assert not world.run()["changed"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (('name = "greeter"', 'name = "../up"'), "needs a name"),
        (('sha256 = "', 'sha256 = "00'), "64 hexadecimal digits"),
        (("top/bin/*", "../../bin/*"), "not a path inside the tool"),
        (('verify = "greeter"', ""), "verify it with"),
        (('verify = "greeter"', 'verify = "\'"'), "not a command line"),
        (("programs", 'conda = ["x"]\nprograms'), "exactly one of"),
    ],
)
def test_a_bad_row_is_named(world, box, change, complaint):
    box.offer(box.row("1").replace(*change))
    assert complaint in world.run("plan", "--no-resolve", *box.options, exit=2).error

"""What a stack needs and the machine lacks is supplied, and what the machine has is used."""

import shutil

import pytest

from studio_installer.pythons import headers, search
from support import wheels
from support.tools import PROGRAM, Toolbox
from support.world import ROOT, linux_only, posix_only

pytestmark = posix_only


@pytest.fixture
def box(world):
    box = Toolbox(world)
    box.hide_machines_tools()
    wheels.torch(world.links)
    box.options = [*box.options[1:], "-f", world.links]
    return box


def downloads(box):
    return [request for request in box.server.requests if "/tools/" in str(request)]


def test_a_compiler_comes_with_triton_unless_the_machine_has_one_that_works(world, box):
    wheels.wheel(world.links, "triton")
    box.offer(box.row("1", name="cc", env={"CC": "{venv}/bin/cc"}))
    planned = world.run("plan", *box.options, "--add", "triton")
    assert "cc" in planned["tools"] and "would be supplied" in planned.said("decision")
    assert planned["sizes"]["download"] > 0 and not list(world.cache.glob("wheels/*/cc-*"))
    assert {"kind": "tool", "name": "cc", "selected": True}.items() <= next(
        choice for choice in planned["choices"] if choice["name"] == "cc"
    ).items()

    own = world.write("bin/cc", "#!/bin/sh\n")
    own.chmod(0o755)
    assert world.run(*box.options, "--add", "triton")["tools"] == {}

    own.write_text("#!/bin/sh\nexit 1\n")
    run = world.run()
    assert "triton needs it" in run.said("decision") and "bytes)" in run.said("decision")
    assert world.evaluate("import os; print(os.environ['CC'])") == f"{world.venv}/bin/cc"
    assert world.evaluate("import os; print(os.environ['CC'])", {"CC": "mine"}) == "mine"
    assert not run["hooks"] and "hook" not in run.said("warning")

    assert world.run("--tool", "none")["tools"] == {}
    assert "cc" in world.run("remove", "none")["tools"]
    assert world.run("remove", "triton")["tools"] == {}


def test_a_needed_tool_that_cannot_be_had_costs_a_warning(world, box):
    wheels.wheel(world.links, "torchcodec")
    box.offer(box.row("1", name="ffmpeg"))
    archive = world.served / "tools/ffmpeg-1.tar.gz"
    archive.rename(world.root / "later")
    run = world.run(*box.options, "--add", "torchcodec")
    assert "ffmpeg is missing" in run.said("warning")
    assert run["capabilities"]["ffmpeg"]["works"] is False
    (world.root / "later").rename(archive)
    assert not world.run()["tools"]
    assert world.run("--retry-optional")["capabilities"]["ffmpeg"]["works"]


def test_git_is_supplied_for_a_git_requirement_but_not_by_plan(world, box):
    repository = wheels.repository(world.root / "library", "library", branches=["main"])
    real = f'#!/bin/sh\nPATH=/usr/bin:/bin exec {shutil.which("git")} "$@"\n'
    box.offer(box.row("1", name="git", program=real, verify="git --version"))
    options = [*box.options, "--add", f"library @ git+{repository.as_uri()}@main"]
    planned = world.run("plan", *options)
    assert "git" in planned["tools"] and not planned["resolved"] and not downloads(box)
    run = world.run(*options)
    assert "library" in run.packages and box.says("git", "--version").startswith("git version")


def test_conda_packages_are_solved_linked_at_their_prefix_and_follow_a_move(world, box):
    box.conda_channel("words", "1.0", {"share/greeting": "hello\n"})
    files = {"bin/greeter": PROGRAM + "echo /opt/placeholder\n"}
    channel = box.conda_channel("greeter", "1.5", files, ["bin/greeter"], depends=["words"])
    row = 'id = "c"\nname = "greeter"\nconda = ["greeter 1.*"]\nprograms = ["bin/*"]'
    box.offer(f'[[tool]]\n{row}\nverify = "greeter"')
    options = [*box.options, "-f", ROOT / ".tools/conda", "--tool", "greeter"]
    world.run(*options, exit=3)
    run = world.run(*options, "--conda-channel", channel)
    assert run["tools"]["greeter"]["version"] == "1.5"
    assert box.says("greeter") == f"hello\n{world.venv}/tools/greeter"

    world.venv = world.venv.rename(world.root / "moved")
    world.run("--venv", world.venv, env={"STUDIO_INSTALL_CONDA_CHANNEL": None})
    assert box.says("greeter") == f"hello\n{world.venv}/tools/greeter"


@linux_only
def test_a_new_venv_with_triton_looks_for_a_python_with_headers(world, box, monkeypatch):
    wheels.wheel(world.links, "triton")
    box.offer(box.row("1", name="cc"))
    asked = []
    for module in (headers, search):
        monkeypatch.setattr(module, "has_headers", lambda python: asked.append(python) or False)
    run = world.run(*box.options, "--add", "triton")
    assert "needs Python's headers" in run.said("warning") and asked
    assert "headers" not in world.run().said("warning")

"""`lock` and `bundle` hand out what the venv has tested, and a lock can hold optional features."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import tomli

from support import wheels
from support.projects import run_uv, write_project
from support.wheels import offer
from support.world import INSTALL, ROOT, RUNNING_PYTHON, linux_only

pytestmark = linux_only


def locked(path):
    entries = tomli.loads(path.read_text())["packages"]
    return {entry["name"]: entry["version"] for entry in entries}


@pytest.fixture
def held_back(world):
    """A venv of a project, in which the newest `sheets` failed, and the user has added `mine`."""
    offer(world.links, "notes", {"1.0": "from sheets import load"}, requires=["sheets"])
    offer(world.links, "sheets", {"1.0": "def load(): pass", "2.0": ""})
    offer(world.links, "mine", {"1.0": ""})
    folder = write_project(world.root / "studio", "studio", ["notes"], buildable=False)
    options = ["--project", folder, "--no-torch", "--find-links", world.links]
    assert world.run(*options, "--add", "mine").packages["sheets"] == "1.0"
    offer(world.links, "notes", {"2.0": ""}, requires=["sheets"])
    return options


def test_a_projects_lock_takes_the_venvs_versions_and_holds_and_not_its_additions(world, held_back):
    path = world.root / "studio/pylock.toml"
    command = ["lock", path, *held_back, *world.host(python=RUNNING_PYTHON)]
    assert "All its versions are that venv's" in world.run(*command)["text"]
    assert locked(path) == {"notes": "1.0", "sheets": "1.0"}

    assert "Not verified there: notes 2.0" in world.run(*command, "--upgrade")["text"]
    assert locked(path) == {"notes": "2.0", "sheets": "1.0"}
    # The venv is behind the lock now, and does not move it back.
    world.run(*command, "--check")

    path.unlink()
    assert "None of it is verified" in world.run(*command, "--reset")["text"]
    assert locked(path)["sheets"] == "2.0"

    write_project(world.root / "studio", "studio", ["notes", "sheets>1"], buildable=False)
    assert "The venv is held at 1.0" in world.run(*command).said("warning")


def test_a_bundle_is_the_venv_with_its_additions_and_holds(world, held_back):
    world.keep_tools_wheels()
    run = world.run("bundle", world.root / "bundle")
    assert run.packages.items() >= {"notes": "1.0", "sheets": "1.0", "mine": "1.0"}.items()
    assert [held["name"] for held in run["held"]] == ["sheets"]


def test_other_machines_get_the_release_of_torch_that_was_tested(world):
    world.serve()
    wheels.torch(world.vendor / "cpu")
    world.run("-r", world.write("stack.txt", "torch"), "--backend", "cpu")
    for version in ("2.13.0+cu130", "2.14.1+cu130", "2.14.1+cpu"):
        wheels.torch(world.vendor / version.partition("+")[2], version)
    path = world.root / "pylock.toml"
    run = world.run("lock", path, *world.host("sm_89", python=RUNNING_PYTHON))
    assert locked(path) == {"torch": "2.13.0+cu130"}
    assert "Not verified there: torch 2.13.0+cu130" in run["text"]


@pytest.fixture
def featured(world):
    world.serve()
    for variant in ("cpu", "cu130"):
        wheels.torch(world.vendor / variant, f"2.13.0+{variant}")
    offer(
        world.general,
        "core",
        {"1.0": "", "2.0": ""},
        requires=['voices; extra == "talk"'],
        extras=["talk"],
    )
    for name in ("voices", "server", "linter"):
        wheels.wheel(world.general, name)
    extras = {"tts": ["core[talk]"], "serve": ["server", "core==1.0"], "new": ["core==2.0"]}
    folder = write_project(
        world.root / "studio",
        "studio",
        ["core", "torch"],
        extras=extras,
        groups={"dev": ["linter"]},
        buildable=False,
    )
    hosts = [word for arch in (None, "sm_89") for word in world.host(arch, python=RUNNING_PYTHON)]
    return ["lock", folder / "pylock.toml", "--project", folder, *hosts]


def test_features_that_are_named_to_lock_are_for_those_who_ask(world, featured):
    command = [*featured, "--extra", "tts,serve", "--group", "dev"]
    assert "on request --extra tts" in world.run(*command)["text"]
    world.run(*command, "--check")
    planning = ["plan", "--lock", featured[1], *featured[2:4], *featured[-2:], "--no-resolve"]
    for asked, added in [
        ([], set()),
        (["--extra", "tts"], {"voices"}),
        (["--extra", "serve", "--group", "dev"], {"server", "linter"}),
    ]:
        run = world.run(*planning, *asked)
        assert run.packages.keys() == {"torch", "core", *added} and not run.said("warning")
        assert (run["variant"], run.packages["core"]) == ("cu130", "==1.0")
    world.make_venv()
    options = ["--python", world.python, "-r", featured[1], "--extra=cpu", "--extra=tts"]
    run_uv(world, world.root, "pip", "install", *options)
    assert world.installed().keys() == {"torch", "core", "voices"}


@pytest.mark.thorough
def test_features_that_exclude_each_other_are_refused(world, featured):
    run = world.run(*featured, "--extra", "serve,new", exit=4)
    assert "--extra new" in run.error and "core" in run.said("warning")
    assert not featured[1].exists()


@pytest.mark.thorough
def test_a_default_machine_gets_the_oldest_glibc_that_has_wheels(world):
    wheels.wheel(world.links, "toolkit", "1.0", tag="py3-none-manylinux_2_34_x86_64")
    wheels.wheel(world.links, "colours", "1.0")
    wheels.wheel(world.links, "colours", "1.0", tag="py3-none-manylinux_2_39_x86_64")
    settings = {"environments": ["sys_platform == 'linux' and platform_machine == 'x86_64'"]}
    folder = write_project(world.root / "studio", "studio", ["toolkit", "colours"], uv=settings)
    path, options = folder / "pylock.toml", ["--project", folder, "--no-torch"]
    run = world.run("lock", path, *options, "--find-links", world.links, "--python", "3.12")
    assert "glibc 2.34" in run["text"] and "will not serve" not in run.said("warning")
    planning = ["plan", *options, "--lock", path, "--no-resolve"]
    world.run(*planning, *world.host(glibc="2.35"))
    assert "glibc 2.34 or newer" in world.run(*planning, *world.host(glibc="2.31"), exit=3).error


def test_each_command_of_the_maintainers_guide_works_as_printed(world):
    """The example's own files are used. Its packages are stand-ins."""
    world.serve()
    for variant in ("cpu", "cu130"):
        wheels.torch(world.vendor / variant, f"2.13.0+{variant}")
    files = {"swift/__init__.py": "", "swift/cli.py": "def main(): pass"}
    files["ms_swift-3.5.dist-info/entry_points.txt"] = "[console_scripts]\nswift = swift.cli:main\n"
    wheels.wheel(world.general, "ms-swift", "3.5", files=files)
    wheels.wheel(world.general, "bitsandbytes", "0.51.0")
    studio = shutil.copytree(ROOT / "examples/swift-studio", world.root / "studio")
    guide = (ROOT / "docs/maintainers.md").read_text("utf-8")
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", guide)).splitlines()
    assert len(lines) >= 6
    env = world.variables({"STUDIO_INSTALL_VENV": None})
    env["PATH"] = f"{sys.base_prefix}/bin:{env['PATH']}"
    for line in lines:
        command = line.replace("INSTALLER", shlex.quote(str(INSTALL.parent)))
        done = subprocess.run(
            command, shell=True, cwd=studio, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    assert (
        "ms-swift" in (studio / "pylock.toml").read_text() and (studio / ".venv/bin/swift").exists()
    )


@pytest.mark.thorough
def test_another_stack_takes_only_the_venvs_sources_and_versions(world, held_back):
    path, host = world.root / "pylock.toml", world.host(python=RUNNING_PYTHON)
    world.run("lock", path, "-r", world.write("other.txt", "sheets"), "--no-torch", *host)
    assert locked(path) == {"sheets": "1.0"}
    world.run("--reset", "--lock", path, "--no-torch")
    assert "installed from a lock" in world.run("lock", path, *host, exit=2).error

"""`check` examines environments that other tools made or changed, and `adopt` takes them over."""

import shutil
import sys
from pathlib import Path

import pytest

from support import wheels
from support.world import BASE_PYTHON, posix_only


@pytest.fixture
def foreign(world):
    """A venv that only another tool has touched. `app` needs `base<2`, with an extra."""
    world.make_venv()
    wheels.wheel(world.links, "base", "2.0")
    old = {"base/__init__.py": "OLD = True\n"}
    wheels.wheel(world.links, "speed")
    wheels.wheel(
        world.links, "base", files=old, extras=["fast"], requires=["speed; extra == 'fast'"]
    )
    wheels.wheel(
        world.links,
        "app",
        files={"app/__init__.py": "from base import OLD\n"},
        requires=["base[fast]<2"],
    )
    install_by_name(world, "app", "base==1.0", "speed")
    return world


def install_by_name(world, *requirements):
    world.by_hand("install", "--find-links", world.links, *requirements)


def test_a_working_venv_is_offered_adoption_and_is_looked_after_from_then_on(foreign):
    before = foreign.tree(ours=True)
    checked = foreign.run("check", "--find-links", foreign.links, exit=1)
    assert checked.kinds == {"not-installed"} and foreign.tree(ours=True) == before
    [offer] = checked["offers"]

    foreign.run(*offer["arguments"])
    request = foreign.run("list")["request"]
    assert (request["add"], request["no-torch"]) == (["app"], True)
    assert foreign.run()["changed"] == []
    (foreign.site / "base/__init__.py").unlink()
    assert foreign.run().packages == dict.fromkeys(["app", "base", "speed"], "1.0")
    assert foreign.run("remove", "app").packages == {}


def test_a_broken_venv_is_diagnosed_refused_and_then_repaired_with_its_own_packages(foreign):
    install_by_name(foreign, "base==2.0")
    before = foreign.tree()
    checked = foreign.run("check", "--find-links", foreign.links, exit=1)
    details = " ".join(problem["detail"] for problem in checked["problems"])
    assert (
        "it needs base[fast]<2, and 2.0 is installed" in details and "cannot import name" in details
    )
    assert "gets base[fast]<2, or another release of app" in checked["offers"][0]["effects"]

    refused = foreign.run("adopt", "--find-links", foreign.links, exit=7)
    assert foreign.tree() == before and not (foreign.venv / ".studio").exists()
    repaired = foreign.run(*refused["error"]["actions"][0]["arguments"])
    assert [tuple(each.values()) for each in repaired["changes"]] == [("base", "2.0", "1.0")]


def test_changes_by_hand_become_the_request_and_the_lock(installed):
    wheels.wheel(installed.links, "helper", "2.0")
    for name in ("plots", "gone"):
        wheels.wheel(installed.links, name)
    wheels.wheel(installed.links, "plots", "2.0")
    installed.run("add", "plots==1.0", "gone")
    install_by_name(installed, "helper==2.0", "plots==2.0")
    installed.by_hand("uninstall", "gone")
    installed.by_hand("install", "-e", wheels.studio(installed.root / "mine", name="mine"))
    checked = installed.run("check", exit=1)
    titles = [offer["title"] for offer in checked["offers"]]
    assert titles == ["Repair", "Keep what was changed by hand"], checked["problems"]

    adopted = installed.run("adopt")
    assert [each["name"] for each in adopted["changes"]] == ["gone", "helper", "mine", "plots"]
    assert installed.run("list")["request"]["add"] == [
        f"-e {installed.root / 'mine'}",
        "plots==2.0",
    ]
    rerun = installed.run()
    assert rerun["changed"] == [] and "resolve" not in rerun.stages
    (installed.site / "helper/__init__.py").unlink()
    assert installed.run().packages["helper"] == "2.0"


def test_a_change_that_the_users_file_forbids_is_not_adopted(installed):
    installed.run(*installed.asking("trainer", "helper<2"))
    wheels.wheel(installed.links, "helper", "2.0")
    install_by_name(installed, "helper==2.0")
    assert "line 2 asks for helper<2, and 2.0 is installed" in installed.run("adopt", exit=4).error


def test_a_venv_with_torch_is_adopted_with_that_torch(world):
    world.make_venv()
    world.small_stack()
    install_by_name(world, "torch", "trainer", "helper")
    assert world.run("adopt", "--find-links", world.links)["torch"] == "2.13.0+cpu"
    assert world.run()["changed"] == []


@posix_only
def test_a_conda_environment_is_examined_but_never_changed(world):
    root = world.root / "conda"
    library = root / "lib/python{}.{}".format(*sys.version_info)
    for folder in (root / "conda-meta", root / "bin", library / "site-packages"):
        folder.mkdir(parents=True)
    shutil.copy(BASE_PYTHON, root / "bin/python3")
    for path in (Path(sys.base_prefix) / library.relative_to(root)).iterdir():
        if path.name != "site-packages":
            (library / path.name).symlink_to(path)
    broken = wheels.wheel(
        world.links, "app", files={"app/__init__.py": "import base"}, requires=["base"]
    )
    shutil.unpack_archive(broken, library / "site-packages", "zip")

    environment = {"STUDIO_INSTALL_VENV": None, "CONDA_PREFIX": root}
    checked = world.run("check", exit=1, env=environment)
    assert checked.kinds == {"unmet-dependency", "verification-failed"}
    assert (checked["repair"], checked["offers"]) == (None, [])
    shutil.unpack_archive(wheels.wheel(world.links, "base"), library / "site-packages", "zip")
    assert world.run("check", env=environment).packages == {"app": "1.0", "base": "1.0"}
    assert "conda" in world.run("adopt", "--venv", root, exit=2).error

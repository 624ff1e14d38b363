"""`ship` writes the installer into a studio's folder, as one file that stands alone."""

import os
import shutil
import subprocess

import pytest

from studio_installer import __version__
from support import wheels
from support.world import ROOT, posix_only, thorough

NAMES = ["install.bat", "install.ps1", "install.py", "install.sh"]


@pytest.fixture
def studio(world):
    world.run("ship", world.root / "studio")
    return world.root / "studio"


def contents(folder):
    return {name: (folder / name).read_bytes() for name in NAMES}


def unpacked(world):
    [folder] = (world.cache / "shipped").iterdir()
    return folder


def test_the_bytes_are_the_same_each_time_and_from_a_shipped_copy(world, studio):
    assert sorted(os.listdir(studio)) == NAMES
    world.run("ship", world.root / "again", script=studio / "install.py")
    assert contents(world.root / "again") == contents(studio)
    assert __version__ in (studio / "install.py").read_text().splitlines()[0]
    assert __version__ in world.text("--version", script=studio / "install.py")


@pytest.mark.parametrize("ending", [b"\r\n", *thorough(b"\n")])
def test_the_files_survive_autocrlf(world, studio, ending):
    for name, content in contents(studio).items():
        (studio / name).write_bytes(content.replace(b"\r\n", b"\n").replace(b"\n", ending))
    world.run("detect", script=studio / "install.py")
    world.run("ship", studio)


@pytest.mark.parametrize(
    "name", ["install.py", "install.sh", *thorough("install.bat", "install.ps1")]
)
def test_an_edited_or_foreign_file_is_not_replaced(world, studio, name):
    (studio / name).write_bytes(b"echo mine\n" + (studio / name).read_bytes())
    before = contents(studio)
    assert name in world.run("ship", studio, exit=2).error
    assert contents(studio) == before


def test_the_checkout_is_not_shipped_into(world):
    world.run("ship", ROOT, exit=2)


def test_the_project_beside_it_is_the_default_and_follows_a_move(world, studio):
    wheels.wheel(world.links, "helper")
    pyproject = wheels.project(studio, "my-studio") / "pyproject.toml"
    text = pyproject.read_text().replace(
        "[build-system]", 'dependencies = ["helper"]\n[build-system]'
    )
    pyproject.write_text(f'{text}[tool.studio-installer]\nvenv = ".venv"\n')
    del world.env["STUDIO_INSTALL_VENV"]
    first = world.run("--no-torch", "-f", world.links, script=studio / "install.py")
    assert first.packages.keys() == {"helper", "my-studio"}

    copy = shutil.copytree(studio, world.root / "copy", symlinks=True)
    world.run(script=copy / "install.py")
    world.venv = copy / ".venv"
    assert world.evaluate("import my_studio; print(my_studio.__file__)").startswith(str(copy))

    world.run("--project", "none", *world.asking("helper"), "--venv", world.venv)
    assert world.run(script=copy / "install.py").packages.keys() == {"helper"}


@pytest.mark.thorough
def test_a_pyproject_without_our_table_is_not_taken(world, studio):
    wheels.project(studio, "my-studio")
    assert "install the default stack" in world.run("ship", studio).said("warning")
    assert "my-studio" not in world.run(*world.small_stack(), script=studio / "install.py").packages


@pytest.mark.thorough
def test_a_damaged_copy_in_the_cache_is_unpacked_again(world, studio):
    world.run("detect", script=studio / "install.py")
    (unpacked(world) / "installer/studio_installer/cli.py").write_text("")
    (unpacked(world) / "constraints/gpus.toml").unlink()
    world.run("detect", script=studio / "install.py")
    world.run("clean", script=studio / "install.py")


def test_a_cut_install_py_says_so(world, studio):
    script = studio / "install.py"
    script.write_bytes(script.read_bytes()[:-5000])
    assert "damaged" in world.run("detect", script=script, exit=2).error


@posix_only
def test_code_is_not_run_from_a_folder_that_others_can_write(world, studio):
    world.run("detect", script=studio / "install.py")
    planted = unpacked(world) / "installer/studio_installer/cli.py"
    planted.write_bytes(b"raise SystemExit(99)".ljust(planted.stat().st_size))
    (world.cache / "shipped").chmod(0o777)
    world.run("detect", script=studio / "install.py")


@pytest.mark.parametrize("old", ["python2.7", "python3.6", "python3.9"])
def test_an_old_python_is_sent_to_the_starter(world, studio, old):
    if not shutil.which(old) or subprocess.run([old, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs {old}")
    assert "install.sh" in world.run(python=old, script=studio / "install.py", exit=2).error


def test_commands_that_would_not_be_installed_are_warned_of(world, studio):
    project = '[project]\nname = "mine"\nversion = "1"\nscripts = { mine = "mine:main" }\n'
    for more, warns in (("", True), ("[tool.uv]\npackage = false", False)):
        world.write("studio/pyproject.toml", project + more)
        run = world.run("plan", "--no-resolve", "--project", studio)
        assert ("no [build-system]" in run.said("warning")) is warns


def test_a_lock_that_names_this_machines_folders_says_so(world, studio):
    options = [*world.small_stack(), *world.host()]
    assert str(world.links) in world.run("lock", studio / "pylock.toml", *options).said("warning")
    assert str(world.links) not in world.run("lock", "pylock.toml", *options).said("warning")

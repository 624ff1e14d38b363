"""Every venv has a `studio-install` that needs no checkout, cache or network."""

import shutil
import subprocess

import pytest

from studio_installer.model.layout import OWN_COMMAND
from support import wheels
from support.studios import describe
from support.world import assert_repairs, posix_only


@posix_only
def test_it_works_on_its_own_venv_from_anywhere_with_no_cache(world):
    world.keep_tools_wheels()
    wheels.wheel(world.links, "base")
    world.run(*world.asking("base"), "--no-torch")
    shutil.rmtree(world.cache)
    wheels.wheel(world.links, "plots")
    link = world.bin / "studio-install"
    link.symlink_to(world.venv / OWN_COMMAND)
    other = world.root / "other"
    variables = world.variables({"STUDIO_INSTALL_VENV": other, "VIRTUAL_ENV": other})

    world.python.unlink()
    command = ["studio-install", "add", "plots"]
    subprocess.run(command, env=variables, cwd=world.root / "home", check=True)
    assert world.installed().keys() >= {"base", "plots"} and not other.exists()
    subprocess.run(["studio-install", "uninstall", "--yes"], env=variables, check=True)
    assert not world.venv.exists()


@posix_only
@pytest.mark.parametrize("table", ["", 'cache-dir = ".cache"'])
def test_it_finds_its_cache_where_no_variable_names_one(world, table):
    world.keep_tools_wheels()
    world.run(*describe(world, table))
    variables = world.variables({"STUDIO_INSTALL_CACHE_DIR": None})
    listing = subprocess.check_output([world.venv / OWN_COMMAND, "list"], env=variables, text=True)
    assert "core" in listing
    assert (world.root / "studio/.cache/studio-installer").is_dir() == bool(table)


def test_it_is_audited_and_repaired(installed):
    (installed.venv / OWN_COMMAND).unlink()
    assert_repairs(installed, "missing-file", changed=[])


def test_a_package_with_a_command_of_that_name_does_not_keep_the_venv_unhealthy(world):
    wheels.wheel(world.links, "studio-installer", script="studio-install")
    world.run(*world.asking("studio-installer"), "--no-torch")
    assert world.run()["problems"] == []

"""Verification refuses nothing that works, and passes nothing that does not."""

import pytest

from support import wheels
from support.wheels import offer


def with_script(world, code, *needs):
    """Returns the options for a required check of the capability `mine`."""
    world.write("rules/mine.py", code)
    return world.rules(f'[[smoke]]\nid = "mine"\nscript = "mine.py"\nneeds = {list(needs)}')


def without_torch(world, *lines):
    return [*world.asking(*lines), "--no-torch"]


@pytest.mark.parametrize(
    "patch", ["trainer.PACKING = True", "trainer.step = lambda: __import__('os').abort()"]
)
def test_a_check_that_fails_only_after_another_packages_import_passes(world, patch):
    offer(world.links, "trainer", dict.fromkeys(["1", "2"], "PACKING = False\ndef step(): pass"))
    offer(world.links, "tuner", {"1": f"import trainer\n{patch}"})
    check = with_script(world, "import trainer\nassert not trainer.PACKING\ntrainer.step()")
    run = world.run(*without_torch(world, "tuner", "trainer"), *check)
    assert run["capabilities"]["mine"]["works"] and not run["held"]
    assert "mine passed alone" in run.log


def test_a_check_that_fails_alone_as_well_counts(world):
    offer(world.links, "tuner", {"1": "def step(): raise ValueError('the loss is nan')"})
    check = with_script(world, "import tuner\ntuner.step()")
    assert "the loss is nan" in world.run(*without_torch(world, "tuner"), *check, exit=7).error


def test_a_script_sees_the_activated_venv(world):
    wheels.wheel(world.links, "jit", script="jit-ninja")
    code = (
        "import os, subprocess, sys\nsubprocess.run(['jit-ninja'], check=True)\n"
        "assert os.path.samefile(os.environ['VIRTUAL_ENV'], sys.prefix)"
    )
    run = world.run(*without_torch(world, "jit"), *with_script(world, code))
    assert run["capabilities"]["mine"]["works"]


def test_a_command_does_not_see_the_variables_that_an_import_has_set(world):
    offer(world.links, "tuner", {"1": "import os\nos.environ['TUNER_LOADED'] = '1'"})
    command = "python -c \"import os; print('loaded:', os.getenv('TUNER_LOADED'))\""
    assert "loaded: None" in world.run(*without_torch(world, "tuner"), "--verify", command).log

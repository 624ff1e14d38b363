"""Verification refuses nothing that works, and passes nothing that does not."""

import pytest

from support import wheels
from support.wheels import offer
from support.world import not_macos


def with_script(world, code, *needs):
    """Returns the options for a required check of the capability `mine`."""
    world.write("rules/mine.py", code)
    return world.rules(f'[[smoke]]\nid = "mine"\nscript = "mine.py"\nneeds = {list(needs)}')


def without_torch(world, *lines):
    return [*world.asking(*lines), "--no-torch"]


@pytest.mark.parametrize(
    "patch",
    [
        "trainer.PACKING = True",
        pytest.param("trainer.step = lambda: __import__('os').abort()", marks=pytest.mark.thorough),
    ],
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


LAZY = """
def __dir__(): return ["Trainer", "Server"]
def __getattr__(name):
    if name == "Trainer":
        {trainer}
    elif name == "Server":
        import {server}
    else:
        raise AttributeError(name)
"""
USES = '[[use]]\nid = "lazy"\nnames = ["lazy:Server", "lazy:Trainer", "lazy:Gone", "lazy.gone"]\n'


def offer_lazy(world, trainer="pass", server="os", **options):
    offer(world.links, "lazy", {"1.0": LAZY.format(trainer=trainer, server=server)}, **options)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("raise TypeError('no such field')", marks=pytest.mark.thorough),
        "dict.no_such_field",
    ],
)
def test_a_name_that_people_use_must_load(world, fault):
    offer_lazy(world, trainer=fault)
    options = [*without_torch(world, "lazy"), *world.rules(USES)]
    assert "loading lazy.Trainer" in world.run(*options, exit=7).error
    assert "--skip-check" in world.run(*options, "--skip-check", "lazy").said("warning")


def test_a_name_that_lacks_an_extra_is_only_recorded(world):
    offer_lazy(world, server="webkit", requires=['python-webkit; extra == "serve"'])
    run = world.run(*without_torch(world, "lazy"), *world.rules(USES))
    assert "No module named 'webkit'" in run.log and not run.said("warning")
    assert "there is no lazy:Gone" in run.log


def test_a_name_that_lacks_an_undeclared_package_is_a_warning(world):
    offer_lazy(world, server="webkit")
    run = world.run(*without_torch(world, "lazy"), *world.rules(USES))
    assert "No installed package provides webkit" in run.said("warning")


@pytest.mark.parametrize("name", ["lazy:", "lazy.Trainer()", "a:b:c"])
def test_a_malformed_name_is_refused(world, name):
    rules = world.rules(f'[[use]]\nid = "lazy"\nnames = ["{name}"]')
    assert name in world.run("plan", "--no-resolve", *rules, exit=2).error


@pytest.mark.parametrize(("extra", "status"), [("pytest", 7), ("webkit", 0)])
def test_a_projects_own_command_must_load_unless_it_is_for_an_extra(world, extra, status):
    folder = wheels.studio(world.root / "app", name="app")
    for kind in ("wheel", "editable"):
        files = {
            "app.py": "import os",
            "app_cli.py": "import webkit",
            "app-1.0.dist-info/entry_points.txt": "[console_scripts]\napp = app_cli:main\n",
        }
        requires = [f'{extra}; extra == "more"']
        wheels.wheel(folder / "built" / kind, "app", files=files, requires=requires)
    run = world.run("--project", folder, "--no-torch", "--find-links", world.links, exit=status)
    assert "loading the command app" in (run.error if status else run.said("warning"))


GPU_ONLY = (
    "import torch\nif not torch.cuda.is_available():\n"
    "    raise NotImplementedError('This trainer runs only on a GPU.')\n"
)


@not_macos
def test_a_package_that_needs_a_gpu_waits_for_the_first_run_that_sees_one(world):
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_90"])
    offer(world.links, "tuner", {"1.0": f"{GPU_ONLY}1 / 0"})
    world.nvidia("9.0")
    world.run(*world.asking("torch"), "--gpu", "sm_90")
    world.nvidia()
    assert "first run that sees one" in world.run("--add", "tuner").said("warning")
    assert "verify" not in world.run().stages
    world.nvidia("9.0")
    assert "ZeroDivisionError" in world.run(exit=7).error


def test_a_package_that_needs_a_gpu_is_refused_beside_a_cpu_torch(world):
    wheels.torch(world.links)
    offer(world.links, "tuner", {"1.0": "", "2.0": GPU_ONLY})
    assert "--gpu sm_90" in world.run(*world.asking("tuner"), exit=7)["error"]["fix"]


@not_macos
def test_a_package_that_is_made_of_triton_kernels_needs_a_compiler(world):
    world.nvidia("9.0")
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_90"], requires=["triton"])
    files = {
        "triton/__init__.py": "def jit(_): raise RuntimeError('Failed to find C compiler.')",
        "triton/language.py": "constexpr = int",
    }
    wheels.wheel(world.links, "triton", "3.7.0", files=files)
    wheels.wheel(world.links, "liger-kernel")
    run = world.run(*world.asking("torch"))
    assert run["capabilities"]["triton"]["works"] is False
    assert "triton does not work here. No C compiler" in run.said("warning")
    error = world.run("--add", "liger-kernel", exit=7).error
    assert "liger-kernel" in error and "build-essential" in error


@pytest.mark.thorough
def test_a_name_that_lacks_an_extra_does_not_spoil_a_trial(world):
    releases = {"1.0": LAZY.format(trainer="pass", server="webkit"), "2.0": "1 / 0"}
    offer(world.links, "lazy", releases, requires=['webkit; extra == "serve"'])
    assert world.run(*without_torch(world, "lazy"), *world.rules(USES)).packages["lazy"] == "1.0"


@pytest.mark.thorough
def test_a_failure_in_a_trial_counts_only_if_it_repeats_alone(world):
    offer(world.links, "trainer", {"1.0": "PACKING = False", "2.0": "1 / 0"})
    patch = "import trainer\ntrainer.PACKING = True"
    offer(world.links, "tuner", {"1": patch}, requires=["trainer"])
    check = with_script(world, "import trainer\nassert not trainer.PACKING")
    assert world.run(*without_torch(world, "tuner"), *check).packages["trainer"] == "1.0"


@pytest.mark.thorough
def test_a_module_that_a_package_does_without_is_not_what_it_lacks(world):
    fallback = "try: import ujson\n        except ImportError: from os import gone"
    offer_lazy(world, trainer=fallback)
    assert "'gone'" in world.run(*without_torch(world, "lazy"), *world.rules(USES), exit=7).error


def test_a_check_that_is_new_to_a_proven_venv_gets_a_search(world):
    offer(world.links, "hub", {"1.0": "def fetch(): pass", "2.0": ""})
    offer_lazy(world, trainer="from hub import fetch", requires=["hub"])
    assert world.run(*without_torch(world, "lazy")).packages["hub"] == "2.0"
    assert world.run(*world.rules(USES)).packages["hub"] == "1.0"

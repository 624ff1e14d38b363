"""The probe survives noise, hangs and crashes, and knows what the system can lack."""

import pytest

from support import wheels
from support.world import linux_only, not_macos, posix_only

QUICK = ("--probe-timeout", "2")


def test_the_working_directory_is_never_imported(world):
    world.as_script = True
    marker = world.write("imported", "")
    for name in ("torch.py", "torch/__init__.py", "pip.py", "json.py", "packaging/__init__.py"):
        world.write(name, f"open({str(marker)!r}, 'a').write({name!r})")
    world.run(*world.small_stack(), env={"PYTHONPATH": "."})
    assert marker.read_text() == ""


def test_torch_must_come_from_the_venv(installed):
    wheels_own = installed.site / "torch"
    installed.write("elsewhere/torch/__init__.py", (wheels_own / "__init__.py").read_text())
    installed.write("elsewhere/torch/version.py", (wheels_own / "version.py").read_text())
    (installed.site / "a.pth").write_text(
        f"import sys; sys.path.insert(0, {str(installed.root / 'elsewhere')!r})"
    )
    assert "outside the venv" in installed.run("check", exit=1)["problems"][0]["detail"]
    assert "a.pth was set aside" in installed.run().said("warning")


def test_what_packages_print_does_not_confuse_the_probe(world):
    noise = (
        "import os, atexit; say = lambda: os.write(1, b'hello\\n{\"ok\": false}\\n\\xff\\xfe'); "
        "say(); atexit.register(say)"
    )
    options = world.small_stack()
    wheels.torch(world.links, on_import=noise)
    world.make_venv()
    (world.site / "sitecustomize.py").write_text(noise)
    assert world.run(*options)["runtime"]["torch.collectives"] is True
    assert world.run()["changed"] == []
    (world.site / "trainer/loop.py").unlink()
    assert world.run()["changed"] == ["trainer"]
    assert (world.site / "sitecustomize.py").read_text() == noise


@not_macos
@pytest.mark.parametrize(
    ("moment", "stage"),
    [
        pytest.param("on_import", "importing torch", marks=pytest.mark.thorough),
        ("on_device", "running a kernel"),
    ],
)
def test_a_hang_names_its_stage_and_is_no_damage(world, moment, stage):
    world.nvidia("8.6")
    wheels.torch(
        world.links, "2.13.0+cu130", gpus=["sm_86"], **{moment: "import time; time.sleep(600)"}
    )
    wheels.torch(world.links, "2.11.0+cu128", gpus=["sm_86"])
    run = world.run(*world.asking(), *QUICK, exit=7)
    assert f"{stage} (torch 2.13.0+cu130): timed out" in run.error
    assert run.stages.count("stage") == 1


HANGS_AT_EXIT = (
    "import atexit, threading, time; atexit.register(time.sleep, 600); "
    "threading.Thread(target=time.sleep, args=[600]).start()"
)


def test_a_hang_at_exit_is_no_failure(world):
    wheels.torch(world.links, on_import=HANGS_AT_EXIT)
    assert world.run(*world.asking(), *QUICK)["runtime"]["torch.collectives"] is True


@pytest.mark.thorough
def test_a_hang_in_compile_leaves_only_that_fact_unknown(world):
    wheels.torch(world.links, on_import=HANGS_AT_EXIT, on_compile="import time; time.sleep(600)")
    runtime = world.run(*world.asking(), "--deep", "--probe-timeout", "1")["runtime"]
    assert (runtime["torch.collectives"], runtime["compile.works"]) == (True, None)


@pytest.mark.thorough
def test_slow_imports_are_no_hang(world):
    files = {f"slow{n}.py": "import time; time.sleep(0.7)" for n in range(5)}
    wheels.torch(world.links, on_import="import slow0, slow1, slow2, slow3, slow4", files=files)
    assert world.run(*world.asking(), *QUICK)["runtime"]["torch.version"] == "2.13.0+cpu"


@posix_only
@not_macos
@pytest.mark.parametrize(
    ("moment", "stage"),
    [
        pytest.param("on_import", "importing torch", marks=pytest.mark.thorough),
        ("on_device", "running a kernel"),
    ],
)
def test_a_crash_names_signal_stage_and_package(world, moment, stage):
    world.nvidia("8.6")
    wheels.torch(
        world.links, "2.13.0+cu130", gpus=["sm_86"], **{moment: "os.kill(os.getpid(), 11)"}
    )
    run = world.run(*world.asking(), exit=7)
    assert f"{stage} (torch 2.13.0+cu130): Python crashed with signal SIGSEGV" in run.error


def test_an_optional_package_that_aborts_is_left_out(world):
    world.small_stack()
    wheels.wheel(world.links, "fragile", files={"fragile.py": "import os; os.abort()"})
    group = world.rules('[[package]]\nname = "fragile"\ngroup = "mine"\nrequired = false')
    run = world.run(*world.asking("trainer"), *group, "--with", "mine")
    assert "fragile" not in world.installed() and "importing fragile: Python crashed" in run.said(
        "warning"
    )
    assert world.run()["changed"] == []
    assert "fragile 1.0" in world.run("--add", "fragile==1.0", exit=7).error


@not_macos
def test_rules_still_follow_from_the_metadata_of_a_torch_that_crashes(world):
    world.make_venv()
    world.by_hand("install", wheels.torch(world.root, "2.11.0", hip="7.13", on_import="os.abort()"))
    mine = world.rules(
        '[[rule]]\nid = "mine"\nreason = "r"\nwhen = { backend = "rocm" }\nskip = ["torchao"]'
    )
    assert "torchao" in world.run("plan", *world.asking("torchao"), *mine).skipped


@not_macos
@pytest.mark.parametrize(
    ("moment", "error", "fix"),
    [
        (
            "on_import",
            "[WinError 126] The specified module could not be found. Error loading c10.dll",
            "vc_redist",
        ),
        pytest.param(
            "on_import",
            "[WinError 206] The filename or extension is too long",
            "LongPathsEnabled",
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            "on_import",
            "libze_loader.so.1: cannot open shared object file",
            "libze1",
            marks=pytest.mark.thorough,
        ),
        ("on_device", "Unable to open /dev/kfd read-write: Permission denied", "usermod"),
    ],
)
def test_a_missing_prerequisite_gets_its_fix_and_no_other_build(world, moment, error, fix):
    world.nvidia("8.6")
    wheels.torch(
        world.links, "2.13.0+cu130", gpus=["sm_86"], **{moment: f"raise OSError({error!r})"}
    )
    wheels.torch(world.links, "2.11.0+cu128", gpus=["sm_86"])
    run = world.run(*world.asking(), exit=7)
    assert fix in run["error"]["fix"] and run.stages.count("stage") == 1


@linux_only
def test_a_closed_device_node_is_the_cause(world):
    world.kfd(110000, usable=False)
    wheels.torch(world.links, "2.13.0+rocm7.2")
    assert "usermod -aG render" in world.run(*world.asking(), exit=7)["error"]["fix"]


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("Failed to find C compiler.", "build-essential"),
        ("fatal error: Python.h: No such file", "python3-dev"),
    ],
)
def test_what_only_compile_needs_is_a_warning(world, error, fix):
    wheels.torch(world.links, on_compile=f"raise RuntimeError({error!r})")
    run = world.run(*world.asking(), "--deep")
    assert run["runtime"]["compile.works"] is False and fix in run.said("warning")


def test_a_package_that_an_error_only_mentions_is_not_blamed(world):
    world.small_stack(), wheels.wheel(world.links, "pip", "26.0")
    advice = "raise RuntimeError('Try: pip install other')"
    wheels.wheel(world.links, "fragile", files={"fragile.py": advice})
    rows = (
        f'[[package]]\nname = "{n}"\ngroup = "mine"\nrequired = false\n' for n in ("fragile", "pip")
    )
    run = world.run(*world.asking("trainer"), *world.rules("".join(rows)), "--with", "mine")
    assert run.skipped == {"fragile": "optional"} and "pip" in world.installed()


def test_the_module_that_an_error_is_about_is_named(world):
    world.small_stack()
    wheels.wheel(
        world.links, "trainer", requires=["helper"], files={"trainer.py": "from helper import gone"}
    )
    assert "(trainer 1.0, helper 1.0)" in world.run(*world.asking("trainer"), exit=7).error


def test_a_launchers_variables_do_not_reach_verification(world):
    options = world.small_stack()
    wheels.torch(
        world.links, on_import="assert 'RANK' not in os.environ and os.environ['HF_HUB_OFFLINE']"
    )
    assert world.run(*options, env={"RANK": "3"})["ok"]

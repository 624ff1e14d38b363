"""Verification proves what a venv can do, and runs the user's own commands."""

import pytest

from support import wheels
from support.world import linux_only, not_macos

FAILS = "raise RuntimeError('the kernel is missing')"


def with_check(world, code, keys=""):
    """Returns the options for a capability `fused` of the package `kernels`."""
    world.write("rules/fused.py", code)
    return world.rules(
        f'[[smoke]]\nid = "fused"\nscript = "fused.py"\nneeds = ["kernels"]\n'
        f'package = "kernels"\n{keys}'
    )


def can(world, capability):
    return world.evaluate(f"import studio_runtime; print(studio_runtime.can({capability!r}))")


@pytest.fixture
def kernels(world):
    wheels.torch(world.links)
    wheels.wheel(world.links, "kernels", "2.0")
    return world


def test_what_is_proven_is_in_the_result_the_venv_and_the_terminal(kernels):
    text = kernels.text(*kernels.asking("kernels"), *with_check(kernels, "import kernels"))
    assert ["fused", "works"] in [line.split() for line in text.splitlines()]
    for command in ("install", "check"):
        capabilities = kernels.run(command)["capabilities"]
        assert capabilities["fused"] == capabilities["torch"] == {"works": True, "reason": None}
        assert capabilities["lora"]["works"] is None
    assert [can(kernels, name) for name in ("fused", "lora", "unknown")] == [
        "True",
        "False",
        "False",
    ]


def test_a_requested_package_must_keep_its_promise(kernels):
    run = kernels.run(*kernels.asking("kernels"), *with_check(kernels, FAILS), exit=7)
    assert "kernels 2.0" in run.error and "the kernel is missing" in run.error


def test_a_dependency_that_breaks_its_promise_is_a_warning(kernels):
    wheels.wheel(kernels.links, "tuner", requires=["kernels"])
    run = kernels.run(*kernels.asking("tuner"), *with_check(kernels, FAILS))
    assert run["capabilities"]["fused"]["works"] is False and can(kernels, "fused") == "False"
    assert "fused does not work here with this kernels" in run.said("warning")


def test_an_optional_package_that_breaks_its_promise_is_left_out(kernels):
    row = '[[package]]\nname = "kernels"\ngroup = "fast"\nrequired = false\nversion = ">=1"'
    run = kernels.run(*kernels.asking("torch"), *with_check(kernels, FAILS, row), "--with", "fast")
    assert "kernels" not in run["packages"]
    assert run["capabilities"]["fused"]["works"] is False


@pytest.mark.parametrize(
    ("expected", "warns"),
    [pytest.param("{}", True, marks=pytest.mark.thorough), ('{ backend = "rocm" }', False)],
)
def test_an_unpromised_capability_is_warned_of_only_as_a_surprise(kernels, expected, warns):
    check = with_check(kernels, FAILS, f"required = false\nexpected = {expected}")
    run = kernels.run(*kernels.asking("kernels"), *check)
    assert run["capabilities"]["fused"]["works"] is False
    assert ("fused" in run.said("warning")) == warns


def test_a_skipped_check_is_remembered_warned_of_and_not_claimed(kernels):
    options = [*kernels.asking("kernels"), *with_check(kernels, FAILS)]
    assert "'fused'" in kernels.run(*options, "--skip-check", "fuzed", exit=2).error
    kernels.run(*options, "--skip-check", "fused")
    rerun = kernels.run()
    assert "--skip-check" in rerun.said("warning") and "verify" not in rerun.stages
    assert can(kernels, "fused") == "False"


def test_a_command_runs_in_the_venv_and_the_working_folder_without_a_shell(world):
    world.write("my check.py", "import sys, trainer\nopen('seen', 'a').write(sys.argv[1])")
    world.run(*world.small_stack())
    world.run("--verify", "python 'my check.py' '$HOME;'", "--verify", "train")
    world.run()
    assert (world.root / "seen").read_text() == "$HOME;"
    world.run("--deep")
    assert (world.root / "seen").read_text() == "$HOME;" * 2


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("python -c \"raise SystemExit('no model')\"", 7, "no model"),
        ("no-such-program", 7, "no-such-program"),
        ("python -c 'open", 2, "quot"),
        (" ", 2, "empty"),
    ],
)
def test_a_command_that_fails_changes_nothing(installed, command, status, said):
    before = installed.tree()
    assert said in installed.run("--verify", command, exit=status).error
    assert installed.tree() == before


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "nvidia-smi"),
        pytest.param(
            "CUDA out of memory. Tried to allocate 2.00 MiB",
            "nvidia-smi",
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            "CUDA_HOME does not exist, unable to compile CUDA op(s)",
            "toolkit",
            marks=pytest.mark.thorough,
        ),
        ("libGL.so.1: cannot open shared object file", "libgl1"),
        pytest.param("No module named '_lzma'", "liblzma-dev", marks=pytest.mark.thorough),
    ],
)
def test_a_fault_of_the_machine_ends_the_search_with_its_own_fix(world, error, fix):
    wheels.torch(world.links)
    wheels.wheel(world.links, "tuner", "1.0")
    wheels.wheel(world.links, "tuner", "2.0", files={"tuner.py": f"raise ImportError({error!r})"})
    assert fix in world.run(*world.asking("tuner"), exit=7)["error"]["fix"]


@not_macos
def test_a_known_extension_has_its_kernel_run_also_as_a_dependency(world):
    world.nvidia("8.6")
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_86"])
    wheels.wheel(world.links, "causal-conv1d", "1.7.0")
    wheels.wheel(world.links, "tuner", requires=["causal-conv1d"])
    run = world.run(*world.asking("tuner"))
    assert "causal_conv1d_fn" in run["capabilities"]["causal-conv1d"]["reason"]
    assert "causal-conv1d does not work here" in run.said("warning")
    assert "flash-attn" not in run["capabilities"]
    assert "causal_conv1d_fn" in world.run("--add", "causal-conv1d", exit=7).error


def test_every_known_extension_has_a_check(tables):
    checked = {smoke.package for smoke in tables.smokes}
    parts = {extension.name for extension in tables.extensions if extension.same_version_as}
    # xformers' check runs mslk's kernel.
    assert {extension.name for extension in tables.extensions} - parts - {"mslk"} <= checked


ONE_AT_A_TIME = """
import fcntl, time
if "holder" not in globals():
    is_main = "inductor" in open("spec.json").read()
    time.sleep(0 if is_main == {main_is_first} else 0.5)
    globals()["holder"] = open({lock!r}, "w")
    try:
        fcntl.flock(globals()["holder"], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    time.sleep(1)
"""


@linux_only
@pytest.mark.parametrize("main_is_first", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_a_gpu_that_takes_one_process_at_a_time_is_given_one(world, main_is_first):
    code = ONE_AT_A_TIME.format(main_is_first=main_is_first, lock=str(world.root / "gpu"))
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_89"], on_device=code)
    world.nvidia("8.9")
    world.write("rules/fused.py", FAILS)
    row = '[[smoke]]\nid = "fused"\nscript = "fused.py"\nrequired = false\nbeside = true'
    run = world.run(*world.asking("torch"), *world.rules(row))
    assert "compile.works" in run["runtime"]
    assert run["capabilities"]["torch"]["works"] is True
    assert "the kernel is missing" in run["capabilities"]["fused"]["reason"]

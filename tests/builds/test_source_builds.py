"""Source packages are built against the chosen torch, which is a stand-in here."""

import os
import shutil

import pytest

from studio_installer.builds.needs import build_variables, first_error
from studio_installer.builds.toolchain import Toolchain
from studio_installer.model.tables import Extension
from support import wheels
from support.tools import Toolbox
from support.values import shipped_tables
from support.world import INSTALL, linux_only, not_macos

pytestmark = not_macos
SEES_TORCH = "import torch\nSEEN = torch.__version__\n"


def seen(world):
    return world.evaluate("import fastops; print(fastops.SEEN)")


@pytest.fixture
def two_torches(world):
    for version in ("2.12.0+cpu", "2.13.0+cpu"):
        wheels.torch(world.links, version)
    return world


@pytest.mark.parametrize(
    ("code", "declared"),
    [
        (SEES_TORCH, []),
        pytest.param(SEES_TORCH, ["torch"], marks=pytest.mark.thorough),
        pytest.param("SEEN = __import__('torch').__version__", [], marks=pytest.mark.thorough),
    ],
    ids=["undeclared", "declared", "hidden"],
)
def test_a_build_sees_the_chosen_torch_and_follows_it(two_torches, code, declared):
    world = two_torches
    wheels.setup_py_sdist(world.links, "fastops", code, build_requires=declared)
    run = world.run(*world.asking("fastops"), "--torch", "2.12")
    assert seen(world) == "2.12.0+cpu" and "Building fastops" in run.said("decision")
    world.run("--torch", "2.13")
    assert seen(world) == "2.13.0+cpu"


def test_a_second_venv_takes_the_wheel_from_the_cache(two_torches):
    world, calls = two_torches, two_torches.write("calls", "")
    code = f"{SEES_TORCH}print('called', file=open({str(calls)!r}, 'a'))"
    wheels.setup_py_sdist(world.links, "fastops", code)
    world.run(*world.asking("fastops"))
    before = calls.read_text()
    shutil.rmtree(world.venv)
    world.run(*world.asking("fastops"))
    assert before and calls.read_text() == before and seen(world) == "2.13.0+cpu"


@pytest.mark.thorough
def test_a_backends_warnings_are_not_shown(two_torches):
    code = "import warnings\nwarnings.warn('license classifiers are deprecated')"
    wheels.setup_py_sdist(two_torches.links, "fastops", code)
    assert "classifiers" not in two_torches.text(*two_torches.asking("fastops"))


@pytest.mark.parametrize("by_variable", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_build_constraint_limits_the_build_alone(two_torches, by_variable):
    world, limits = two_torches, two_torches.write("build.txt", "codegen<2")
    for version in ("1.0", "2.0"):
        wheels.wheel(world.links, "codegen", version)
    code = "import codegen\nSEEN = codegen.VERSION"
    wheels.setup_py_sdist(world.links, "fastops", code, build_requires=["codegen"])
    options = [] if by_variable else ["--build-constraint", limits]
    env = {"PIP_BUILD_CONSTRAINT": limits} if by_variable else {}
    run = world.run(*world.asking("fastops", "codegen"), *options, env=env)
    assert (seen(world), run["packages"]["codegen"]) == ("1.0", "2.0")


@linux_only
def test_under_host_build_dependencies_are_this_machines(two_torches):
    world = two_torches
    host = world.write("host.json", '{"os": "windows", "arch": "x86_64", "python": "3.12"}')
    wheels.wheel(world.links, "codegen", "1.0")
    wheels.wheel(world.links, "codegen", "2.0", tag="py3-none-win_amd64")
    code = "import codegen\nassert codegen.VERSION == '1.0'"
    wheels.setup_py_sdist(world.links, "fastops", code, build_requires=["codegen"])
    run = world.run("plan", "--host", host, *world.asking("fastops", "codegen"))
    assert run["packages"].items() >= {("fastops", "1.0"), ("codegen", "2.0")}


@pytest.mark.thorough
def test_a_bundle_carries_built_wheels_and_extensions(two_torches):
    world, bundle = two_torches, two_torches.root / "bundle"
    world.keep_tools_wheels()
    wheels.setup_py_sdist(world.links, "fastops", SEES_TORCH)
    for series in ("2.12", "2.14"):
        wheels.wheel(world.links, "mamba-ssm", f"2.8.3+torch{series}")
    world.run("bundle", bundle, *world.asking("fastops", "mamba-ssm"))
    shutil.rmtree(world.links)
    run = world.run(
        script=bundle / INSTALL.name, env={"STUDIO_INSTALL_CACHE_DIR": world.root / "c"}
    )
    assert (seen(world), run["packages"]["mamba-ssm"]) == ("2.12.0+cpu", "2.8.3+torch2.12")


@pytest.fixture
def cuda_source(world):
    world.nvidia("8.6")
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_86"])
    code = (
        "import os, torch  # for CUDAExtension(...)\n"
        "SEEN = [os.environ[name] for name in ('CUDA_HOME', 'TORCH_CUDA_ARCH_LIST')]"
    )
    wheels.setup_py_sdist(world.links, "fastops", code)
    world.tool("c++", "")
    folders = world.env["PATH"].split(os.pathsep)
    world.env["PATH"] = os.pathsep.join(f for f in folders if not shutil.which("nvcc", path=f))
    return world


def install_toolkit(world, version):
    nvcc = world.write(
        f"sysroot/usr/local/cuda-{version}/bin/nvcc", f"#!/bin/sh\necho 'release {version}, V1'\n"
    )
    nvcc.chmod(0o755)
    return nvcc.parent.parent


@linux_only
def test_a_toolkit_of_another_major_version_is_named_before_the_build(cuda_source):
    home = install_toolkit(cuda_source, "12.8")
    run = cuda_source.run(*cuda_source.asking("fastops"), env={"CUDA_HOME": home}, exit=4)
    assert "toolkit 13.x" in run.error and f"12.8 in {home}" in run.error


@linux_only
def test_the_build_gets_the_fitting_toolkit_and_this_gpu_alone(cuda_source):
    _, fitting, _ = (install_toolkit(cuda_source, each) for each in ("12.8", "13.0", "13.2"))
    cuda_source.run(*cuda_source.asking("fastops"))
    assert seen(cuda_source) == str([str(fitting), "8.6"])


@linux_only
def test_a_build_gets_a_supplied_nvcc_in_place_of_a_toolkit_that_does_not_fit(cuda_source):
    world, box = cuda_source, Toolbox(cuda_source)
    box.offer(box.row("13.0", name="nvcc", env={"CUDA_HOME": "{tool}/top"}))
    options = [*world.asking("fastops"), *box.options[2:], "--torch-index-url", "none"]
    run = world.run(*options, env={"CUDA_HOME": install_toolkit(world, "12.8")})
    assert "tools/nvcc/top" in seen(world) and "a source build needs it" in run.said("decision")
    assert list(world.run()["tools"]) == ["nvcc"]


def test_a_missing_compiler_is_named_before_the_build(cuda_source):
    run = cuda_source.run(*cuda_source.asking("fastops"), env={"CXX": "absent++"}, exit=4)
    assert "needs a C++ compiler" in run.error and "Install one." not in run.error


@pytest.mark.parametrize(("cores", "gigabytes", "jobs"), [(32, 16, 3), (2, 64, 2), (8, 1, 1)])
def test_jobs_are_limited_by_cores_and_memory(cores, gigabytes, jobs):
    machine = Toolchain(True, (), cores, gigabytes << 30)
    extension, cuda = (
        Extension("flash-attn", gigabytes_per_job=5),
        shipped_tables().backend_named("cuda"),
    )
    variables = build_variables(extension, cuda, ["sm_86"], machine)
    assert variables["MAX_JOBS"] == str(jobs)


@pytest.mark.parametrize(
    "error",
    [
        "ops.c:1:13: error: 'WIDTH' undeclared here",
        'ops.cu(7): error: identifier "width" is undefined',
        "ops.cpp(3): fatal error C1083: Cannot open include file: 'cuda.h'",
        "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
    ],
)
def test_a_failure_starts_with_the_compilers_first_error(error):
    warnings = ["ops.c:2: warning: unused variable"] * 10
    output = [*warnings, error, *warnings, "ninja: build stopped.", "error: command 'gcc' failed"]
    assert first_error("\n".join(output)).splitlines()[0].strip() == error


def test_no_binary_for_one_package_beats_only_binary_for_all(world):
    for name in ("allowed", "other"):
        wheels.sdist(world.links, world.root / "scratch", name)
    lines = ["--only-binary :all:", "--no-binary allowed", "allowed"]
    assert world.run("plan", *world.asking(*lines), "--no-torch")["packages"]["allowed"] == "1.0"
    world.run("plan", *world.asking(*lines, "other"), "--no-torch", exit=4)

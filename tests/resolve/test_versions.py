"""A stack gets the releases, the build and the Python that its user would choose."""

import sys

import pytest

from studio_installer.model.packages import PackageFile
from studio_installer.resolve.outdated_rules import far_newer_release
from support import pythons, wheels
from support.world import linux_only, not_macos

pytestmark = not_macos


@pytest.fixture
def gpu(world):
    world.server = world.serve()
    for version in ("2.13.0+cu130", "2.11.0+cu130"):
        wheels.torch(world.vendor / "cu130", version)
    return world


def planned(world, *lines, options=(), arch="sm_86", exit=0, env=None, **facts):
    arguments = [*world.host(arch, **facts), *world.asking(*lines), *options]
    return world.run("plan", *arguments, exit=exit, env=env)


@pytest.mark.parametrize(
    "lines",
    [("launcher", "settings"), pytest.param(("settings", "launcher"), marks=pytest.mark.thorough)],
)
def test_choosing_torch_brings_no_release_candidate(gpu, lines):
    for version in ("2.3.1", "2.4.0"):
        wheels.wheel(gpu.general, "settings", version)
    wheels.wheel(gpu.general, "launcher", "1.3.8", requires=["settings<2.4"])
    wheels.wheel(gpu.general, "launcher", "1.4.0rc1", requires=["settings>=2.4"])
    assert planned(gpu, *lines).packages["launcher"] == "1.3.8"
    assert planned(gpu, *lines, options=["--pre"]).packages["launcher"] == "1.4.0rc1"
    assert planned(gpu, *lines, "settings>=2.4").packages["launcher"] == "1.4.0rc1"


def test_a_release_candidate_that_a_dependent_asks_for_is_taken(gpu):
    wheels.wheel(gpu.general, "server", "1.0")
    wheels.wheel(gpu.general, "server", "2.0", requires=["kernels>=0.5rc1"])
    for version in ("0.4", "0.5rc1"):
        wheels.wheel(gpu.general, "kernels", version)
    packages = planned(gpu, "server").packages
    assert (packages["server"], packages["kernels"]) == ("2.0", "0.5rc1")


@pytest.mark.parametrize(
    ("torch", "name", "is_kept"),
    [
        ("2.11.0", "nvidia-cutlass-dsl", True),
        pytest.param("2.11.0", "nvidia-cudnn-frontend", True, marks=pytest.mark.thorough),
        pytest.param("2.11.0", "nvidia-cuda-nvcc", True, marks=pytest.mark.thorough),
        ("2.11.0", "mkl", True),
        ("2.11.0+xpu", "mkl", False),
        ("2.11.0", "nvidia-cudnn-cu12", False),
        pytest.param("2.11.0+cpu", "triton", False, marks=pytest.mark.thorough),
    ],
)
def test_a_pin_is_dropped_only_if_the_frozen_torch_brought_that_package(gpu, torch, name, is_kept):
    wheels.wheel(gpu.general, name, "1.0")
    run = planned(gpu, f"torch=={torch}", f"{name}==1.0")
    assert (name in run.packages, name in run.said("warning")) == (is_kept, not is_kept)


def test_a_gpu_that_is_newer_than_the_tables_gets_the_newest_build(gpu):
    wheels.torch(gpu.vendor / "cu134", "2.16.0+cu134")
    new = {"arch": "sm_130", "nvidia_driver": "650.10.01"}
    assert planned(gpu, "torch", **new)["torch"] == "2.16.0+cu134"
    wheels.torch(gpu.links, "2.18.0+cu140")
    assert planned(gpu, "torch", **new)["torch"] == "2.18.0+cu140"


@pytest.mark.parametrize(
    ("arch", "variant"),
    [("sm_130", "cu140"), pytest.param("gfx1400", "rocm11.0", marks=pytest.mark.thorough)],
)
def test_a_variant_that_is_newer_than_the_tables_can_be_named(gpu, arch, variant):
    wheels.torch(gpu.vendor / variant, f"2.18.0+{variant}")
    for options in (["--backend", variant], ["--torch", f"2.18.0+{variant}"]):
        assert planned(gpu, "torch", arch=arch, options=options)["torch"] == f"2.18.0+{variant}"


def test_an_unknown_variant_among_the_known_ones_is_still_a_slip(gpu):
    assert "Did you mean" in planned(gpu, "torch", options=["--backend", "cu131"], exit=2).error


@pytest.mark.parametrize("pin", ["2.9.0a0+1a2b3c4.nv25.9", "2.2.2"])
def test_a_torch_that_cannot_be_had_is_traced_to_its_line(gpu, pin):
    pins = gpu.write("image-pins.txt", f"torch=={pin}")
    assert "image-pins.txt" in planned(gpu, "torch", env={"PIP_CONSTRAINT": pins}, exit=3).error


def test_an_extra_that_the_chosen_release_lacks_is_named(gpu):
    wheels.wheel(gpu.general, "labkit", "0.1")
    wheels.wheel(gpu.general, "labkit", "0.2", extras=["speedups"], python=">=3.13")
    warnings = planned(gpu, "labkit[speedups]").said("warning")
    assert "labkit 0.1 has no extra 'speedups'" in warnings


@pytest.mark.parametrize("options", [[], pytest.param(["--no-torch"], marks=pytest.mark.thorough)])
def test_a_named_package_that_is_far_behind_is_named_with_the_reason(gpu, options):
    wheels.wheel(gpu.general, "tuner", "2025.7.2")
    wheels.wheel(gpu.general, "tuner", "2026.5.8", requires=["quantizer>=0.49"])
    wheels.wheel(gpu.general, "quantizer", "0.49.0", tag="py3-none-win_amd64")
    warning = planned(gpu, "tuner", options=options).said("warning")
    assert "tuner 2025.7.2 is far behind its newest release, 2026.5.8" in warning
    assert "quantizer" in warning
    assert not planned(gpu, "tuner<2026", options=options).said("warning")


def test_a_named_package_is_not_far_behind_for_the_sake_of_a_dependency(gpu):
    for version in ("1.0", "2.0"):
        wheels.wheel(gpu.general, "files", version)
    wheels.wheel(gpu.general, "reader", requires=["files"])
    wheels.wheel(gpu.general, "tables", "2.0", requires=["files"])
    wheels.wheel(gpu.general, "tables", "5.0", requires=["files<2"])
    run = planned(gpu, "reader", "tables", options=["--no-torch"])
    assert run.packages["tables"] == "5.0" and not run.said("warning")


@pytest.mark.parametrize(
    ("releases", "newest"),
    [
        ({"1.1": None, "1.2": None}, None),
        ({"1.1": None, "1.2": None, "1.3": None}, "1.3"),
        ({"2.0": None}, "2.0"),
        ({"2.0rc1": None}, None),
        ({"1.0": "2026-01-01", "2.0": "2026-02-01"}, None),
        ({"1.0": "2025-01-01", "2.0": "2026-02-01"}, "2.0"),
    ],
)
def test_how_far_is_far_behind(releases, newest):
    files = [
        PackageFile("a", version, "", "", upload_time=day) for version, day in releases.items()
    ]
    assert far_newer_release("1.0", files) == newest


def test_a_wheel_for_a_newer_glibc_is_refused_with_that_reason(gpu):
    wheels.wheel(gpu.general, "toolkit", "6.11", tag="cp310-abi3-manylinux_2_34_x86_64")
    error = planned(gpu, "toolkit==6.11", glibc="2.28", exit=4).error
    assert "only for glibc 2.34 or newer, and this system has 2.28" in error


def offer_science(world, python, *, with_source):
    """`trainer` pins a release of `science` whose one wheel is for this version of Python."""
    wheels.wheel(world.links, "trainer", requires=["science==1.12"])
    wheels.wheel(world.links, "science", "2.0")
    wheels.wheel(world.links, "science", "1.12", tag=f"cp{python.replace('.', '')}-none-any")
    if with_source:
        failure = "raise SystemExit('no Fortran compiler')"
        wheels.sdist(world.links, world.root / "scratch", "science", "1.12", before=failure)
    return [*world.asking("trainer"), "--no-torch"]


@linux_only
@pytest.mark.parametrize("with_source", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_a_new_venv_gets_the_python_for_which_the_stack_has_wheels(
    world, other_archive, with_source
):
    pythons.offer(world, other_archive)
    run = world.run(*offer_science(world, other_archive.short, with_source=with_source))
    assert f"science==1.12 has wheels for Python {other_archive.short}" in run.said("warning")
    assert world.evaluate("import sys, science; print(sys.version)").startswith(other_archive.short)
    assert not world.run()["changed"]


@pytest.mark.parametrize("with_source", [True, False])
def test_a_venv_that_keeps_its_python_is_told_which_one_has_wheels(world, with_source):
    other = f"3.{sys.version_info.minor + 1}"
    world.make_venv()
    error = world.run(*offer_science(world, other, with_source=with_source), exit=4).error
    assert f"--python {other}" in error

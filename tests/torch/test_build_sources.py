"""The chosen build is installed from its own index, held, and switched as a set."""

import json
import subprocess
import sys

import pytest

from support import wheels
from support.world import ROOT, assert_repairs, linux_only, not_macos

pytestmark = not_macos
CUDA = "2.14.0+cu126"


@pytest.fixture
def gpu(world):
    """An Ampere card on a 12.x driver, a vendor index, and a newer torch on the general one."""
    world.server = world.serve()
    world.nvidia("8.6", driver="560.35.05")
    wheels.torch(world.general, "2.16.0")
    wheels.torch(world.vendor / "cu126", CUDA, gpus=["sm_86"])
    wheels.torchvision(world.vendor / "cu126", "0.29.0+cu126", "2.14.0")
    return world


def test_the_gpu_build_is_chosen_and_verified_on_the_gpu(gpu):
    run = gpu.run(*gpu.asking())
    assert (run["backend"], run["torch"], run["serves"]) == ("cuda", CUDA, ["sm_86"])
    assert "GPU" in run["verified"] and run["runtime"]["torch.device_type"] == "cuda"


def test_only_torch_and_its_own_come_from_the_vendor(gpu):
    wheels.torch(
        gpu.vendor / "cu126", CUDA, gpus=["sm_86"], requires=["nvidia-cublas-cu12", "filelock"]
    )
    for folder, cublas, filelock in (
        (gpu.vendor / "cu126", "1.0", "9.0"),
        (gpu.general, "2.0", "1.0"),
    ):
        wheels.wheel(folder, "nvidia-cublas-cu12", cublas)
        wheels.wheel(folder, "filelock", filelock)
    wheels.torchvision(gpu.general, "0.29.2", "2.14.0")
    wheels.wheel(gpu.general, "timm", requires=["torchvision"])
    packages = gpu.run(*gpu.asking("timm"))["packages"]
    assert packages.items() >= {
        ("nvidia-cublas-cu12", "2.0"),
        ("filelock", "1.0"),
        ("torchvision", "0.29.0+cu126"),
    }
    assert not any(path.startswith("/whl/cu126/filelock") for _, path in gpu.server.requests)


def test_a_later_package_cannot_replace_the_build(gpu):
    wheels.wheel(gpu.general, "eager", "1.0", requires=["torch>=2.14"])
    wheels.wheel(gpu.general, "eager", "2.0", requires=["torch>=2.15"])
    assert gpu.run(*gpu.asking("eager"))["packages"].items() >= {("eager", "1.0"), ("torch", CUDA)}
    assert "torch>=2.15" in gpu.run("--add", "eager>=2", exit=4).error
    assert gpu.installed()["torch"] == CUDA


@pytest.mark.parametrize(
    "cap",
    [
        "torch<2.13",
        pytest.param("torch>=2.4,<2.13", marks=pytest.mark.thorough),
        pytest.param("torch==2.11.0", marks=pytest.mark.thorough),
    ],
)
def test_a_cap_in_the_stack_takes_the_best_build_under_it(gpu, cap):
    for version in ("2.13.0", "2.11.0", "2.10.0"):
        wheels.torch(gpu.vendor / "cu126", f"{version}+cu126", gpus=["sm_86"])
    wheels.wheel(gpu.general, "cautious", requires=[cap])
    assert gpu.run("plan", *gpu.asking("cautious"))["torch"] == "2.11.0+cu126"


@pytest.mark.parametrize("asked", [pytest.param(("torchvision",), marks=pytest.mark.thorough), ()])
def test_the_odd_companion_alone_is_replaced(gpu, asked):
    gpu.run(*gpu.asking(*asked))
    gpu.by_hand("install", wheels.torchvision(gpu.root, "0.29.0+cpu", "2.14.0"))
    assert_repairs(gpu, "drift" if asked else "mismatched-package", changed=["torchvision"])
    assert gpu.installed()["torchvision"] == "0.29.0+cu126"


@pytest.mark.thorough
def test_an_unlabelled_companion_is_judged_by_its_import(gpu):
    gpu.make_venv()
    gpu.by_hand(
        "install",
        next(gpu.vendor.glob("cu126/torch-*")),
        wheels.torchvision(gpu.root, "0.29.0", "2.14.0"),
    )
    assert gpu.run(*gpu.asking())["changed"] == ["studio-runtime", "torchvision"]
    assert gpu.installed()["torchvision"] == "0.29.0+cu126"


@pytest.mark.parametrize(
    "start", ["cpu", pytest.param("rocm7.2", marks=[linux_only, pytest.mark.thorough])]
)
def test_new_hardware_switches_the_whole_set(world, start):
    world.serve()
    for variant, gpus in ((start, ["gfx1100"]), ("cu130", ["sm_120"])):
        runtime = (
            "triton-rocm"
            if variant == "rocm7.2"
            else "nvidia-cublas"
            if variant == "cu130"
            else None
        )
        wheels.torch(
            world.vendor / variant,
            f"2.14.0+{variant}",
            gpus=gpus,
            requires=[runtime] if runtime else [],
        )
        wheels.torchvision(world.vendor / variant, f"0.29.0+{variant}", "2.14.0")
        wheels.wheel(world.vendor / variant, runtime or "unused")
    if start != "cpu":
        world.kfd(110000)
    assert world.run(*world.asking(), "--with", "vision")["variant"] == start
    world.kfd(0, vendor=0)
    world.nvidia("12.0")
    assert_repairs(world, "wrong-build")
    assert world.installed() == {
        "torch": "2.14.0+cu130",
        "torchvision": "0.29.0+cu130",
        "nvidia_cublas": "1.0",
    }


def test_a_pinned_variant_stays(gpu):
    gpu.run(*gpu.asking(), "--backend", "cu126")
    gpu.nvidia("12.0")
    run = gpu.run()
    assert run["changed"] == [] and "sm_120" in run.said("warning")


@pytest.mark.parametrize(
    "tool",
    [
        pytest.param("raise SystemExit(6)", marks=pytest.mark.thorough),
        "print('Driver/library version mismatch')\nraise SystemExit(18)",
    ],
)
def test_a_gpu_venv_survives_a_machine_that_shows_no_gpu(gpu, tool):
    wheels.torch(gpu.vendor / "cpu", "2.16.0+cpu")
    gpu.run(*gpu.asking())
    gpu.tool("nvidia-smi", tool)
    for options in ((), ("--upgrade",), ("--with", "vision")):
        assert gpu.run(*options)["torch"] == CUDA


def test_a_hidden_gpu_gets_its_build_and_is_verified_once_it_shows(gpu):
    run = gpu.run(*gpu.asking(), env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert run["torch"] == CUDA and "unverified" in run.said("warning") and "CPU" in run["verified"]
    assert "GPU" in gpu.run()["verified"]


def test_what_has_no_wheel_is_found_before_the_large_download(gpu):
    wheels.wheel(gpu.general, "xformers", "0.0.35", tag="py3-none-linux_s390x")
    wheels.sdist(
        gpu.general,
        gpu.root,
        "native",
        before="raise SystemExit(\"error: command 'gcc' failed: No such file or directory\")",
    )
    wheels.torch(gpu.vendor / "cu126", CUDA, gpus=["sm_86"], files={"torch/big": bytes(3_000_000)})
    failed = gpu.run(*gpu.asking("native"), exit=4)
    assert "native" in failed.error and "C compiler" in failed.error
    assert gpu.server.sent < 1_000_000
    run = gpu.run(*gpu.asking(), "--with", "xformers")
    assert run.skipped["xformers"] == "optional" and "xformers is left out" in run.said("warning")
    assert "xformers has no wheel for Python" in gpu.run("--add", "xformers>0", exit=4).error
    assert "resolve" not in gpu.run().stages


def test_a_build_that_cannot_compute_gives_way_to_the_next(gpu):
    wheels.torch(gpu.vendor / "cu126", CUDA, gpus=["sm_86"], kernels=[])
    assert "no kernel image" in gpu.run(*gpu.asking(), exit=7).error
    wheels.torch(gpu.vendor / "cu128", "2.11.0+cu128", gpus=["sm_86"])
    run = gpu.run(*gpu.asking())
    assert run["torch"] == "2.11.0+cu128" and "trying 2.11.0+cu128" in run.said("warning")
    assert gpu.run()["changed"] == []


def test_every_gpu_meant_for_use_must_compute(gpu):
    gpu.nvidia("8.6", "6.1", driver="560.35.05")
    wheels.torch(gpu.vendor / "cu126", CUDA, gpus=["sm_86", "sm_61"], kernels=["sm_86"])
    error = gpu.run(*gpu.asking(), exit=7).error
    assert f"running a kernel (torch {CUDA})" in error and "no kernel image" in error


@pytest.mark.thorough
def test_a_card_that_is_left_out_is_not_tried(gpu):
    gpu.nvidia("3.0", "8.6", driver="560.35.05")
    wheels.torch(gpu.vendor / "cu126", CUDA, gpus=["sm_30", "sm_86"], kernels=["sm_86"])
    assert "GPU" in gpu.run(*gpu.asking())["verified"]


def test_a_release_newer_than_the_tables_is_taken(gpu):
    gpu.nvidia("8.6")
    wheels.torch(gpu.vendor / "cu132", "2.99.0+cu132", gpus=["sm_86"])
    assert gpu.run("plan", *gpu.asking())["torch"] == "2.99.0+cu132"


def test_a_labelled_build_in_the_users_sources_wins_and_the_vendor_is_not_asked(gpu):
    wheels.torch(gpu.links, "2.9.0+cu126", gpus=["sm_86"])
    wheels.torch(gpu.links, "2.16.0+cpu")
    assert gpu.run(*gpu.asking())["torch"] == "2.9.0+cu126"
    assert not any(path.startswith("/whl") for _, path in gpu.server.requests)


@linux_only
def test_the_general_index_stands_in_only_for_the_same_backend(gpu):
    gpu.env["PIP_RETRIES"] = "0"
    dead = ["--torch-index-url", "http://127.0.0.1:9/whl", *gpu.asking()]
    assert "127.0.0.1:9" in gpu.run("plan", *dead, exit=5).error
    gpu.nvidia("8.6")
    run = gpu.run("plan", *dead)
    assert (run["torch"], run["variant"]) == ("2.16.0", "cuda") and "is used instead" in run.said(
        "warning"
    )
    gpu.run("plan", *dead, "--backend", "cpu", exit=5)
    gpu.nvidia()
    assert gpu.run("plan", *dead)["backend"] == "cpu"


def test_a_gpu_wheel_that_stands_in_on_a_cpu_asks_for_no_driver(world):
    wheels.torch(world.links, "2.11.0", cuda="13.0", requires=["nvidia-cudnn-cu13"])
    wheels.wheel(world.links, "nvidia-cudnn-cu13")
    run = world.run("plan", *world.asking(), *world.host())
    assert (run["backend"], run["torch"]) == ("cpu", "2.11.0")
    assert "driver" not in run.said("warning")


def test_amds_index_gets_its_device_extra_and_its_source_package(world):
    world.serve()
    amd = world.vendor / "amd/rocm/whl-next"
    extras = [
        f'amd-torch-device-{arch}; extra == "device-{arch}"' for arch in ("gfx1151", "gfx1100")
    ]
    wheels.torch(
        amd,
        "2.14.0+rocm10.1.0",
        requires=["rocm", *extras],
        extras=["device-gfx1151", "device-gfx1100"],
    )
    wheels.sdist(amd, world.root, "rocm", "10.1.0", build_requires=["builder"])
    wheels.wheel(amd, "amd-torch-device-gfx1151")
    wheels.wheel(world.general, "builder"), wheels.wheel(world.general, "rocm", "99.0")
    run = world.run(*world.asking(), "--gpu", "gfx1151")
    assert world.installed() == {
        "torch": "2.14.0+rocm10.1.0",
        "rocm": "10.1.0",
        "amd_torch_device_gfx1151": "1.0",
    }
    assert run["serves"] == ["gfx1151"] and world.run()["changed"] == []


def test_a_plan_for_another_system_resolves_for_that_system(gpu):
    host = {
        "os": "windows",
        "arch": "x86_64",
        "python": "3.13",
        "nvidia_driver": "560.94",
        "gpus": [{"vendor": "nvidia", "name": "RTX 3060"}],
    }
    wheels.wheel(
        gpu.general,
        "app",
        requires=[
            'only-windows; sys_platform == "win32"',
            'only-old; python_version < "3.13"',
            "triton",
        ],
    )
    wheels.wheel(gpu.general, "only-windows", tag="cp313-cp313-win_amd64")
    (
        wheels.triton(gpu.general, "3.8.0", "triton-windows"),
        wheels.triton(gpu.general, "3.9.0", "triton-windows"),
    )
    run = gpu.run("plan", *gpu.asking("app"), "--host", gpu.write("host.json", json.dumps(host)))
    assert run["packages"] == {
        "app": "1.0",
        "only-windows": "1.0",
        "torch": CUDA,
        "triton-windows": "3.8.0",
        "studio-runtime": "1",
    }


def test_a_missing_python_gets_its_command(world):
    assert "python install 3.99" in world.run("--python", "3.99", exit=3).error


def test_python_names_the_interpreter_of_a_new_venv_only(world):
    world.run(*world.small_stack(), "--python", "{}.{}".format(*sys.version_info))
    assert "name a new folder" in world.run("--python", "3.99", exit=2).error


def test_the_lag_report_names_what_the_tables_lack(world):
    server = world.serve()
    wheels.torch(world.vendor / "cu132", "2.99.0+cu132")
    listing = world.write(
        "saved.html",
        '<a href="torch-2.16.0%2Bcu199-cp312-cp312-win_amd64.whl"></a><a '
        'href="torch-2.11.0%2Bcu128-cp312-cp312-win_amd64.whl"></a>',
    )
    command = [
        sys.executable,
        ROOT / "scripts/table_lag.py",
        f"{server.url}/whl/cu132/torch/",
        listing,
    ]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1
    assert [line.split(":")[0] for line in run.stdout.splitlines()] == [
        "release 2.99.0",
        "variant cu199",
    ]


@pytest.mark.thorough
@linux_only
def test_an_integrated_gpu_is_no_reason_to_replace_a_cards_build(gpu):
    gpu.pci(1, "8086", "7d55")
    wheels.torch(gpu.vendor / "xpu", "2.14.0+xpu", gpus=["arc-igpu"])
    gpu.run(*gpu.asking())
    gpu.nvidia()
    assert gpu.run()["torch"] == CUDA
    assert gpu.run("--backend", "xpu")["torch"] == "2.14.0+xpu"

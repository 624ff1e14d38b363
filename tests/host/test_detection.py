"""Finding GPUs without torch, from captured text, fake tools and fake device trees."""

import json

import pytest

from studio_installer.host import amd, detect, nvidia, windows
from studio_installer.host.gpus import identify
from studio_installer.host.machine import Machine
from studio_installer.model.host import DetectionWarning, Gpu, Host
from studio_installer.model.torch import TorchConstraints
from studio_installer.torch.selection import select
from studio_installer.util.process import Finished
from support import wheels
from support.world import linux_only, not_macos

FIELDS = ("index", "uuid", "name", "compute_cap", "driver_version", "memory.total", "pci.device_id")


def archs(run):
    return [gpu.get("arch") for gpu in run["host"]["gpus"]]


def test_every_row_is_read_and_markers_are_unknown():
    text = (
        "WARNING: infoROM is corrupted\n0, GPU-a, NVIDIA H200, 9.0, 580.178.04, 143771, "
        "0x233510DE\n1, GPU-b, NVIDIA GB10, [N/A], ERR!, [N/A], [N/A]\n"
    )
    found = nvidia.parse_query(text, FIELDS)
    assert found.driver == "580.178.04"
    assert found.gpus == (
        Gpu("nvidia", "NVIDIA H200", "sm_90", None, "2335", "GPU-a"),
        Gpu("nvidia", "NVIDIA GB10", uuid="GPU-b"),
    )


@not_macos
def test_an_unreadable_capability_comes_from_the_name(world):
    banner, row = (
        "KMD Version: 610.47  CUDA UMD Version: ERR!",
        "0, GPU-a, NVIDIA GeForce GTX 1080 Ti, [N/A], 610.47, 11264, [N/A]",
    )
    world.tool("nvidia-smi", f"import sys\nprint({row!r} if sys.argv[1:] else {banner!r})")
    assert world.run("plan", "--no-resolve")["variant"] == "cu126"


@not_macos
def test_an_old_driver_is_asked_without_the_capability(world):
    world.tool(
        "nvidia-smi",
        "import sys\nif 'compute_cap' in ' '.join(sys.argv): "
        "sys.exit(2)\nprint('0, GPU-a, Tesla T4, 470.86')",
    )
    host = world.run("detect")["host"]
    assert (host["nvidia_driver"], host["gpus"][0]["arch"]) == ("470.86", "sm_75")


@linux_only
def test_a_hanging_tool_leaves_the_gpu_unknown_not_absent(world, tables):
    world.tool(
        "nvidia-smi",
        "import signal, subprocess, time\nsignal.signal(15, signal.SIG_IGN)\n"
        "subprocess.Popen(['sleep', '600'])\ntime.sleep(600)",
    )
    found = detect.linux(Machine(world.env, tool_seconds=0.5), tables.vendors)
    host = identify(detect.with_gpus(Host("linux", "x86_64", "3.12"), found), tables)
    selection = select(host, TorchConstraints(), tables)
    assert selection.backend == "cuda" and "did not answer" in selection.unverified


def test_a_doubt_is_known_by_its_cause_however_it_is_worded(tables):
    def unverified(detection_warning):
        gpus = (Gpu("nvidia", arch="sm_89"),)
        host = Host("linux", "x86_64", "3.12", gpus=gpus, detection_warnings=(detection_warning,))
        return select(host, TorchConstraints(), tables).unverified

    assert unverified(DetectionWarning("nvidia", "new words", "nvidia-reboot")) == "new words"
    assert unverified(DetectionWarning("nvidia", "new words")) is None
    # As in a host file of the first release.
    assert unverified(DetectionWarning("nvidia", "the NVIDIA driver did not answer in time"))


@linux_only
def test_a_mismatch_advises_a_reboot(world):
    world.pci(1, "10de", "2684")
    world.tool(
        "nvidia-smi",
        "print('Failed to initialize NVML: Driver/library version mismatch')\nraise SystemExit(18)",
    )
    run = world.run("plan", "--no-resolve")
    assert run["serves"] == ["sm_89"] and "Reboot" in run.said("warning")


@linux_only
def test_wsl_keeps_the_tool_off_the_path(world):
    world.nvidia("8.6", "8.6", driver="572.60")
    world.write("sysroot/proc/version", "Linux version 6.6.87.2-microsoft-standard-WSL2")
    world.write("sysroot/dev/dxg", "")
    (world.sysroot / "usr/lib/wsl/lib").mkdir(parents=True)
    (world.bin / "nvidia-smi").rename(world.sysroot / "usr/lib/wsl/lib/nvidia-smi")
    run = world.run("detect")
    assert run["host"]["wsl"] and archs(run) == ["sm_86", "sm_86"]


@linux_only
def test_amd_under_wsl_is_found_through_windows(world):
    world.write("sysroot/proc/version", "microsoft")
    world.write("sysroot/dev/dxg", "")
    adapter = {"Name": "AMD Radeon RX 7900 XTX", "PNPDeviceID": "PCI\\VEN_1002&DEV_744C&SUBSYS_1"}
    world.tool("powershell.exe", f"print({json.dumps(adapter)!r})")
    assert archs(world.run("detect")) == ["gfx1100"]


@linux_only
def test_a_card_without_a_driver_is_a_refusal_and_a_container_without_the_card_is_not(world):
    world.pci(1, "10de", "2684")
    assert "Install NVIDIA driver" in world.run("plan", "--no-resolve", exit=3).error
    world.write("sysroot/sys/module/nvidia/version", "580.95.05\n")
    assert "--gpus all" in world.run("plan", "--no-resolve").said("warning")


def test_tools_without_hardware_mean_no_gpu():
    idle = Finished(
        9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    )
    assert nvidia.diagnose((), None, [idle], wsl=False).gpus == ()


@linux_only
@pytest.mark.parametrize(
    ("targets", "vendor", "serves"),
    [((100306, 120000), 4098, ["gfx1200"]), ((110000,), 4318, []), ((120001,), 4098, ["gfx1201"])],
)
def test_the_right_amd_card_is_believed(world, targets, vendor, serves):
    world.kfd(*targets, vendor=vendor)
    assert world.run("plan", "--no-resolve")["serves"] == serves


@linux_only
def test_the_pci_bus_names_cards_and_ignores_what_is_no_gpu(world):
    world.pci(1, "1002", "74a1", kind="0x120000")
    world.pci(2, "8086", "e20b")
    world.pci(3, "10de", "22ba", kind="0x040300")
    world.pci(4, "1a03", "2000")
    assert archs(world.run("detect")) == ["gfx942", "arc-b"]


@pytest.mark.parametrize(
    ("target", "arch"), [(90010, "gfx90a"), (90402, "gfx942"), (110501, "gfx1151")]
)
def test_a_kfd_target_names_its_architecture(target, arch):
    assert (
        amd.gpu_of({"simd_count": 1, "vendor_id": 4098, "gfx_target_version": target}).arch == arch
    )


def test_windows_names_its_adapters_and_the_nvidia_driver(tables):
    rows = [
        {"Name": "Remote Display", "PNPDeviceID": "SWD\\REMOTE", "DriverVersion": None},
        {
            "Name": "NVIDIA GeForce RTX 4060",
            "PNPDeviceID": "pci\\ven_10DE&dev_2882",
            "DriverVersion": "32.0.15.6094",
        },
    ]
    adapters = windows.parse_cim("\ufeff" + json.dumps(rows), tables.vendors)
    assert [adapter.gpu.pci_id for adapter in adapters] == ["2882"]
    assert windows.nvidia_driver(adapters) == "560.94"
    assert windows.parse_cim("Access denied", tables.vendors) is None
    assert windows.parse_clinfo("  Name:  gfx1201\n  Name: Intel(R) UHD") == ["gfx1201"]


def test_apple_silicon_is_seen_through_rosetta():
    from studio_installer.model.host import Interpreter

    mac = detect.parse_sysctl(
        "hw.optional.arm64: 1\nmachdep.cpu.brand_string: Apple M2\nkern.osproductversion: 14.5\n"
    )
    host = detect.for_python(mac, Interpreter("3.12.1", "", "cpython", "x86_64", "", "", ""))
    assert (host.emulated, host.os_version, host.gpus[0].name) == (True, "14.5", "Apple M2")
    assert detect.parse_sysctl("sysctl: unknown oid 'hw.optional.arm64'\n").gpus == ()


@not_macos
def test_detect_prints_a_host_file_that_plan_reads(world):
    world.nvidia("12.0", driver="576.02")
    stdout, _ = world.start("detect", env={"CUDA_VISIBLE_DEVICES": "0"}).communicate()
    assert json.loads(stdout)["env"] == {"CUDA_VISIBLE_DEVICES": "0"}
    planned = world.run("plan", "--no-resolve", "--host", world.write("host.json", stdout))
    assert planned["torch"] == world.run("plan", "--no-resolve")["torch"]


NEW_ACCELERATOR = """
[[vendor]]
name = "acme"
pci_vendor = "1ace"
accelerator_class = true
driver_file = "/sys/module/acme/version"

[[gpu]]
vendor = "acme"
arch = "anvil"
pci = "0001"

[[backend]]
name = "npu"
vendor = "acme"
title = "Acme"
device_type = "cpu"
labels = "npu"
version_mark = "npu"

[[variant]]
name = "npu"
backend = "npu"
index_path = "pytorch/npu"
builds = [{ platforms = ["linux-x86_64", "linux-aarch64"], torch = ">=2.10", archs = ["anvil"] }]

[[rule]]
id = "new-driver"
reason = "It tests the driver's fact."
when = { driver = ">=7" }
warn = "The driver is new."
"""


@linux_only
def test_a_new_kind_of_accelerator_takes_only_a_constraint_file(world):
    world.pci(1, "1ace", "0001", kind="0x120000")
    world.write("sysroot/sys/module/acme/version", "7.2-rc1\n")
    rules = world.rules(NEW_ACCELERATOR)
    host = world.run("detect", *rules)["host"]
    assert host["drivers"] == {"acme": "7.2"} and host["gpus"][0]["arch"] == "anvil"

    host_file = world.write("host.json", json.dumps(host))
    planned = world.run("plan", "--no-resolve", "--host", host_file, "--backend", "npu", *rules)
    assert planned["serves"] == ["anvil"] and "The driver is new." in planned.said("warning")
    assert "acme" in world.run("plan", "--no-resolve", "--host", host_file, exit=2).error

    version = "__version__ = '2.13.0+npu'\ncuda = hip = None\nnpu = '7'\n"
    wheels.torch(world.links, "2.13.0+npu", files={"torch/version.py": version})
    stack = ("-r", world.write("requirements.txt", "torch"), "--find-links", world.links)
    assert world.run(*stack, *rules)["runtime"]["torch.backend"] == "npu"

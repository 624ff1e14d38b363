"""Which listed torch wheels are usable, and in which order they are tried."""

import pytest

from studio_installer.model.metadata import write_metadata
from studio_installer.model.request import Request
from studio_installer.model.torch import TorchBuild, TorchCandidate
from studio_installer.torch import candidates
from support.values import CPU_HOST, GPU_HOST, goal, listed

CPU, GPU = goal(), goal(host=GPU_HOST)
OLD_DRIVER = goal(host=GPU_HOST._replace(drivers={"nvidia": "560.35"}))
CAPPED = goal(host=CPU_HOST, request=Request(torch="<2.13"))
CPU_BESIDE_GPU = goal(host=GPU_HOST, request=Request(backend="cpu"))


def machine(wanted):
    return wanted.host, wanted.selection, wanted.tables


def build(version):
    label = version.partition("+")[2]
    return TorchBuild("cuda", label, version)


def offered(*versions):
    return [TorchCandidate(build(version)) for version in versions]


WHEELS = {
    "a build for this GPU": (GPU, "2.13.0+cu130", None, ("cuda", "cu130", False)),
    "a CPU build on a GPU machine": (GPU, "2.13.0+cpu", None, None),
    "a build for a newer driver": (OLD_DRIVER, "2.13.0+cu130", None, None),
    "a variant that no table knows": (GPU, "2.99.0+cu199", None, ("cuda", "cu199", False)),
    "no label, on a vendor's index": (GPU, "2.5.1", "cu121", ("cuda", "cu121", False)),
    "no label, elsewhere": (GPU, "2.13.0", None, ("cuda", "cu130", False)),
    "no label, and no GPU": (CPU, "2.13.0", None, ("cpu", "cu130", True)),
    "no label, and the CPU is asked for beside a GPU": (CPU_BESIDE_GPU, "2.13.0", None, None),
    "above the user's cap": (CAPPED, "2.13.0+cpu", None, None),
    "no label, above the user's cap": (CAPPED, "2.13.0", None, None),
}


@pytest.mark.parametrize("case", WHEELS)
def test_the_build_of_a_wheel(case):
    wanted, version, home, expected = WHEELS[case]
    file = listed("torch", version, source="https://me:secret@mirror.test/whl")
    found = candidates.judge_wheel(file, *machine(wanted), home=home)
    assert (found and (found.backend, found.variant, found.stands_in)) == expected
    assert found is None or found.source == "https://mirror.test/whl"


@pytest.mark.parametrize(("pre", "place"), [(False, 3), (True, 0)])
def test_the_newest_release_comes_first_and_a_nightly_last_unless_asked_for(pre, place):
    expected = ["2.13.0+cu130", "2.13.0+cu126", "2.12.0+cu130"]
    expected.insert(place, "2.14.0.dev1+cu130")
    wanted = goal(host=GPU_HOST, request=Request(pre=pre))
    assert candidates.best_first(offered(*sorted(expected)), *machine(wanted)) == offered(*expected)


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.14.0+cu130", True), ("2.13.0+cu130", True), ("2.12.0+cu130", False), ("2.14.0", False)],
)
def test_an_upgrade_neither_goes_back_nor_gives_up_a_label(version, expected):
    assert candidates.is_upgrade(build(version), build("2.13.0+cu130")) == expected


def test_after_a_failure_other_variants_come_first():
    listing = offered("2.13.0+cu130", "2.12.0+cu130", "2.13.0+cpu", "2.11.0+cu128")
    left = candidates.alternatives(listing, [build("2.13.0+cu130")], *machine(GPU))
    assert left == offered("2.11.0+cu128", "2.12.0+cu130")


@pytest.mark.parametrize(
    ("provided", "chosen"),
    [
        (["device-all", "device-gfx1151"], ("device-gfx1151",)),
        (["device-all", "device-gfx1100"], ("device-all",)),
        ([], ()),
    ],
)
def test_a_wheels_metadata_gives_its_needs_and_the_smallest_device_extra(provided, chosen):
    requires = ["rocm", 'kernels; extra == "device-all"', 'other; sys_platform == "win32"']
    metadata = write_metadata("torch", "2.99.0", requires, provided, None)
    unknown, wanted = TorchBuild("rocm", "rocm99.0", "2.99.0"), CPU._replace(archs=("gfx1151",))
    found = candidates.with_wheels_metadata(unknown, metadata, wanted)
    assert (found.requires, found.extras) == (("rocm",), chosen)

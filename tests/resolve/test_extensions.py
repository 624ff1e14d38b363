"""An extension's wheel fits the torch beside it, wherever it comes from."""

import importlib.util
import json
from urllib.parse import quote

import pytest

from studio_installer.model.extensions import fits_build
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import WheelHost
from studio_installer.model.torch import TorchBuild
from studio_installer.tables.rules import facts_for
from support import wheels
from support.values import GPU_HOST, listed
from support.world import ROOT, not_macos

pytestmark = not_macos
# A stand-in has no kernel to run.
UNCHECKED = ("--skip-check", "flash-attn")
BUILDS = ("2.13.0+cu130", "2.10.0+cu130", "2.10.0+cu128", "2.9.1+cu128")


@pytest.fixture
def gpu(world):
    world.server = world.serve()
    world.nvidia("8.6")
    for version in BUILDS:
        wheels.torch(world.vendor / version.partition("+")[2], version, gpus=["sm_86"])
    return world


def official(folder, label):
    """A wheel as flash-attn's authors publish it: only the file's name has the label."""
    files = {"flash_attn/__init__.py": f"LABEL = {label!r}"}
    path = wheels.wheel(folder, "flash-attn", "2.8.3", requires=["torch"], files=files)
    return path.rename(path.with_name(path.name.replace("2.8.3", f"2.8.3+{label}")))


LABELS = {
    "cu13torch2.10cxx11abitrue": ["2.10.0+cu130"],
    "cu12torch2.10cxx11abitrue": ["2.10.0+cu128"],
    "cu.12.8.torch.2.9": ["2.9.1+cu128"],
    "cu128torch2.9.0andhigher": ["2.10.0+cu128", "2.9.1+cu128"],
    "cu128torch29": ["2.9.1+cu128"],
    "cu128torch291.cxx11abi": ["2.9.1+cu128"],
    "cu130torch210": ["2.10.0+cu130"],
    "cu130torch2100": ["2.10.0+cu130"],
}


@pytest.mark.parametrize("label", LABELS)
def test_the_builds_that_a_label_fits(tables, label):
    def fits(version):
        build = TorchBuild("cuda", version.partition("+")[2], version)
        facts = facts_for(GPU_HOST, build, ("sm_89",), {}, tables)
        return fits_build(listed("flash-attn", f"2.8.3+{label}"), facts, tables)

    assert list(filter(fits, BUILDS)) == LABELS[label]


@pytest.mark.parametrize("label", ["cu12torch2.10cxx11abitrue", "cu.12.8.torch.2.9"])
def test_a_label_decides_torch_and_its_cuda(gpu, label):
    wheels.wheel(gpu.general, "flash-attn", f"2.8.3+{label}")
    assert [gpu.run("plan", *gpu.asking("flash-attn"))["torch"]] == LABELS[label]


def test_a_label_in_an_address_decides_too(gpu):
    path = official(gpu.served / "releases", "cu12torch2.9cxx11abiTRUE")
    line = f"flash-attn @ {gpu.server.url}/releases/{quote(path.name)}"
    assert gpu.run(*gpu.asking(line), *UNCHECKED)["torch"] == "2.9.1+cu128"


def test_an_official_wheel_is_healthy_and_is_replaced_when_torch_moves(gpu):
    for series in ("2.10", "2.13"):
        official(gpu.links, f"cu13torch{series}cxx11abiTRUE")
    for series in ("2.10", "2.13"):
        gpu.run(*gpu.asking("flash-attn"), "--torch", series, *UNCHECKED)
        assert f"torch{series}" in gpu.evaluate("import flash_attn; print(flash_attn.LABEL)")
        gpu.run("check")


def test_a_wheel_for_no_build_on_offer_is_a_conflict(gpu):
    official(gpu.links, "cu13torch2.11cxx11abiTRUE")
    assert "flash-attn" in gpu.run("plan", *gpu.asking("flash-attn"), exit=4).error


def test_a_release_without_a_label_is_fitted_by_the_table(gpu):
    for version in ("0.9.1", "0.10.0", "0.12.0"):
        wheels.wheel(gpu.general, "torchcodec", version)
    run = gpu.run("plan", *gpu.asking("torch==2.10.0", "torchcodec"))
    assert run["packages"]["torchcodec"] == "0.10.0"


@pytest.mark.parametrize(
    ("at_vendor", "xformers", "mslk"),
    [
        pytest.param([], "0.0.35", None, marks=pytest.mark.thorough),
        (["1.2.0"], "0.0.35", None),
        (["1.3.0", "1.4.0"], "0.0.36", "1.3.0+cu130"),
    ],
)
def test_xformers_gets_the_mslk_of_its_torch_or_stays_before_it(gpu, at_vendor, xformers, mslk):
    wheels.wheel(gpu.general, "xformers", "0.0.35")
    wheels.wheel(gpu.general, "xformers", "0.0.36", requires=["mslk"])
    wheels.wheel(gpu.general, "mslk", "0.0.0", files={})
    for version in at_vendor:
        wheels.wheel(gpu.vendor / "cu130", "mslk", f"{version}+cu130")
    packages = gpu.run(
        "plan", *gpu.host("sm_86"), *gpu.asking("torch==2.13.0", "xformers")
    ).packages
    assert (packages["xformers"], packages.get("mslk")) == (xformers, mslk)


@pytest.mark.parametrize(
    ("variant", "at_vendors", "chosen"),
    [
        pytest.param("cu130", [], "1.0.0", marks=pytest.mark.thorough),
        ("cu130", ["1.0.0+cu130", "1.0.0+cpu"], "1.0.0+cu130"),
        pytest.param("cu128", [], "0.13.0", marks=pytest.mark.thorough),
        ("cu128", ["0.11.1+cu128", "1.0.0+cpu"], "1.0.0+cpu"),
    ],
)
def test_torchcodec_for_cuda_13_is_kept_from_other_builds(gpu, variant, at_vendors, chosen):
    wheels.torch(gpu.vendor / variant, f"2.11.0+{variant}")
    for version in ("0.13.0", "1.0.0"):
        wheels.wheel(gpu.general, "torchcodec", version)
    for version in at_vendors:
        wheels.wheel(gpu.vendor / version.partition("+")[2], "torchcodec", version)
    run = gpu.run("plan", *gpu.host("sm_86"), *gpu.asking("torch==2.11.0", "torchcodec"))
    assert run["packages"]["torchcodec"] == chosen


def test_an_early_torchcodec_is_the_cpu_build_which_needs_no_npp(gpu):
    for variant in ("cpu", "cu128"):
        wheels.wheel(gpu.vendor / variant, "torchcodec", f"0.9.1+{variant}")
    run = gpu.run("plan", *gpu.asking("torch==2.9.1", "torchcodec"))
    assert run["packages"]["torchcodec"] == "0.9.1+cpu"


@pytest.mark.parametrize(
    ("name", "version", "facts", "fits"),
    [
        ("flash-attn", "2.8.3.post2", {"torch.version": "2.13.0"}, True),
        ("flash-attn", "2.8.3.post2", {"torch.version": "2.14.1"}, False),
        ("flash-attn", "2.8.3.post2", {"torch.version": "2.13.0", "os": "windows"}, False),
        ("flash-attn", "2.8.3", {"backend": "rocm", "gpu.archs": ("gfx942",)}, True),
        ("flash-attn", "2.8.3", {"backend": "rocm", "gpu.archs": ("gfx1100",)}, False),
        ("mamba-ssm", "2.3.2.post1", {"torch.version": "2.16.0"}, False),
        ("causal-conv1d", "1.7.0", {"torch.version": "2.16.0"}, True),
        ("causal-conv1d", "1.7.0", {"torch.version": "2.16.0", "backend": "rocm"}, False),
        ("sageattention", "2.2.0", {"gpu.capability": "12.1"}, True),
        ("sageattention", "2.2.0", {"gpu.capability": "7.5"}, False),
        ("sageattention", "2.2.0", {"gpu.capability": "7.5", "os": "windows"}, True),
    ],
)
def test_a_source_is_offered_only_where_it_compiles_and_runs(tables, name, version, facts, fits):
    file = PackageFile(name, version, f"{name}-{version}.tar.gz", "")
    assert fits_build(file, {"os": "linux", "backend": "cuda"} | facts, tables) == fits


@pytest.mark.parametrize(
    ("arch", "kept"),
    [("sm_86", ["sm80"]), pytest.param("sm_75", None, marks=pytest.mark.thorough)],
)
def test_of_flashinfers_kernels_only_those_of_this_gpu_are_taken(gpu, arch, kept):
    host, targets = gpu.vendor / "extensions/cu130", ["sm80", "sm89", "sm90a"]
    wheels.wheel(gpu.general, "flashinfer-python", "0.7.3")
    parts = [f"flashinfer-jit-cache-{target}==0.7.3+cu130" for target in targets]
    wheels.wheel(host, "flashinfer-jit-cache", "0.7.3+cu130", requires=parts)
    for target in targets:
        wheels.wheel(host, f"flashinfer-jit-cache-{target}", "0.7.3+cu130")
    run = gpu.run("plan", *gpu.host(arch), *gpu.asking("flashinfer-python", "flashinfer-jit-cache"))
    taken = [target for target in targets if f"flashinfer-jit-cache-{target}" in run.packages]
    assert taken == (kept or targets)


@pytest.mark.parametrize(("torch", "vision"), [("2.16.0", "0.30.0"), ("2.14.1", "0.29.2")])
def test_a_companion_that_is_newer_than_the_tables_is_judged_by_its_metadata(gpu, torch, vision):
    vendor = gpu.vendor / "cu132"
    wheels.torch(vendor, f"{torch}+cu132")
    wheels.wheel(vendor, "torchvision", "0.29.2+cu132", requires=["torch>=2.14"])
    wheels.wheel(vendor, "torchvision", "0.30.0+cu132", requires=["torch>=2.16"])
    run = gpu.run("plan", *gpu.asking(f"torch=={torch}", "torchvision"))
    assert run["packages"]["torchvision"] == f"{vision}+cu132"


@pytest.mark.thorough
def test_the_parts_of_flashinfer_have_one_version(gpu):
    wheels.wheel(gpu.general, "flashinfer-python", "0.6.1")
    for version in ("0.6.1", "0.6.2"):
        wheels.wheel(gpu.general, "flashinfer-cubin", version)
    run = gpu.run("plan", *gpu.asking("flashinfer-python", "flashinfer-cubin"))
    assert run["packages"]["flashinfer-cubin"] == "0.6.1"


def test_with_finds_a_prebuilt_wheel_in_the_mirror(gpu):
    wheels.wheel(gpu.vendor / "extensions/cu130", "flash-attn", "2.8.3+cu.13.0.torch.2.10")
    run = gpu.run(*gpu.asking("torch"), "--with", "flash-attn", *UNCHECKED)
    assert run["packages"]["flash-attn"] == "2.8.3+cu.13.0.torch.2.10"


@pytest.fixture
def hosted(world, tables):
    """Returns options under which each wheel host and vendor index is on this machine."""
    server = world.serve()
    world.nvidia("8.6")
    del world.env["STUDIO_INSTALL_TORCH_INDEX_URL"]
    wheels.torch(world.links, "2.13.0+cu130", gpus=["sm_86"])
    wheel = official(world.served / "builder", "cu13torch2.13cxx11abiTRUE")
    world.write("rules/list.txt", f"{server.url}/builder/{quote(wheel.name)}\n")

    def options(place):
        rows = [
            f'[[index_root]]\nname = "{root.name}"\nurl = "{server.url}/whl"\nmirror_path = ""'
            for root in tables.index_roots
        ]
        rows += [
            f'[[wheel_host]]\nname = "{host.name}"\nurl = "{server.url}/none"\npackages = ["other"]'
            for host in tables.wheel_hosts
        ]
        rows.append(f'[[wheel_host]]\nname = "builder"\npackages = ["flash-attn"]\n{place}')
        return [*world.asking("torch"), "--with", "flash-attn", *world.rules("\n".join(rows))]

    return server, options


def test_a_community_host_is_asked_only_when_switched_on(world, hosted):
    server, options = hosted
    community = options('list = "list.txt"\ncommunity = true')
    run = world.run("plan", *community)
    assert "flash-attn" not in run["packages"] and "--community-wheels" in run.text
    assert not any("builder" in path for _, path in server.requests)
    assert "flash-attn" in world.run(*community, "--community-wheels", *UNCHECKED)["packages"]


def test_a_host_that_is_down_costs_a_warning_and_one_request(world, hosted):
    server, options = hosted
    server.fault = lambda request: request.path.startswith("/builder") and request.answer(503)
    run = world.run(*options(f'url = "{server.url}/builder"'))
    assert "flash-attn" not in run["packages"] and "/builder" in run.said("warning")
    assert sum("builder" in path for _, path in server.requests) == 1


def test_a_list_is_refreshed_from_a_listing_or_left_alone(tmp_path):
    spec = importlib.util.spec_from_file_location(
        "refresh", ROOT / "scripts/refresh_wheel_lists.py"
    )
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    wheel_list, listing = tmp_path / "list.txt", tmp_path / "listing.json"
    host = WheelHost(name="builder", packages=("flash-attn",), wheel_list=str(wheel_list))
    urls = [f"https://host.test/{name}-1.0-py3-none-any.whl" for name in ("flash_attn", "other")]
    assets = [{"browser_download_url": url, "digest": f"sha256:{'a' * 64}"} for url in urls]
    for content, succeeds in ((json.dumps([{"assets": assets}]), True), ("rate limited", False)):
        listing.write_text(content)
        assert script.refresh(host, str(listing)) == succeeds
        assert wheel_list.read_text().splitlines()[1:] == [f"{urls[0]}#sha256={'a' * 64}"]

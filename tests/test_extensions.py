"""An extension's wheel fits the torch beside it, wherever it comes from."""

import importlib.util
import json
from urllib.parse import quote

import pytest

from studio_installer.model.tables import WheelHost
from support import wheels
from support.world import ROOT, not_macos

pytestmark = not_macos
# A stand-in has no kernel to run.
UNCHECKED = ("--skip-check", "flash-attn")


@pytest.fixture
def gpu(world):
    world.server = world.serve()
    world.nvidia("8.6")
    for version in ("2.13.0+cu130", "2.10.0+cu130", "2.10.0+cu128", "2.9.1+cu128"):
        wheels.torch(world.vendor / version.partition("+")[2], version, gpus=["sm_86"])
    return world


def official(folder, label):
    """A wheel as flash-attn's authors publish it: only the file's name has the label."""
    files = {"flash_attn/__init__.py": f"LABEL = {label!r}"}
    path = wheels.wheel(folder, "flash-attn", "2.8.3", requires=["torch"], files=files)
    return path.rename(path.with_name(path.name.replace("2.8.3", f"2.8.3+{label}")))


@pytest.mark.parametrize(
    ("label", "torch"),
    [
        ("cu13torch2.10cxx11abitrue", "2.10.0+cu130"),
        ("cu12torch2.10cxx11abitrue", "2.10.0+cu128"),
        ("cu.12.8.torch.2.9", "2.9.1+cu128"),
        ("cu128torch2.9.0andhigher", "2.10.0+cu128"),
    ],
)
def test_a_label_decides_torch_and_its_cuda(gpu, label, torch):
    wheels.wheel(gpu.general, "flash-attn", f"2.8.3+{label}")
    assert gpu.run("plan", *gpu.asking("flash-attn"))["torch"] == torch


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

"""The shipped rows cover common machines, their checks can fail, and a script refreshes them."""

import json
import shutil
import subprocess
import sys

import pytest

import refresh_llama_cpp
from studio_installer.tables.loading import load_tables
from support.tools import pack, sha256
from support.world import ROOT, linux_only

CHECKS = ROOT / "constraints/tool_checks"


def first_row(world, host, name, *options):
    host_file = ROOT / f"constraints/hosts/{host}.json"
    arguments = ["plan", "--no-resolve", "--host", host_file, "--tool", name, *options]
    run = world.run(*arguments, exit=(0, 3), env={"STUDIO_INSTALL_CONDA_CHANNEL": None})
    return run["tools"][name]["row"] if run.exit == 0 else None


@pytest.mark.parametrize(
    ("host", "name", "row"),
    [
        ("linux-nvidia", "nvcc", "nvcc-conda"),
        ("windows-nvidia", "nvcc", None),
        ("linux-nvidia", "llama.cpp", "llama-cpp-cuda"),
        ("windows-amd-rdna3", "llama.cpp", "llama-cpp-vulkan"),
        ("macos", "llama.cpp", "llama-cpp-metal"),
        ("linux-cpu", "llama.cpp", "llama-cpp-cpu"),
        ("macos", "cc", "cc-zig"),
        ("windows-cpu", "ffmpeg", "ffmpeg-8-windows"),
        ("windows-cpu", "node", "node-24-windows"),
        ("windows-cpu", "git", "git"),
    ],
)
def test_each_machine_gets_its_row(world, host, name, row):
    assert first_row(world, host, name) == row


def test_llama_cpp_serves_the_gpu_even_without_torch(world):
    assert first_row(world, "linux-nvidia", "llama.cpp", "--no-torch") == "llama-cpp-cuda"


def test_every_ffmpeg_is_an_lgpl_build():
    rows = [row for row in load_tables([ROOT / "constraints"]).tools if row.name == "ffmpeg"]
    assert rows and all(row.conda[0].endswith(" lgpl*") for row in rows)


@linux_only
@pytest.mark.parametrize(
    ("script", "programs"),
    [
        ("compile_c.py", "gcc"),
        ("compile_cuda.py", "nvcc"),
        ("decode_sound.py", "ffmpeg"),
        ("run_gguf.py CUDA", "llama-bench llama-quantize"),
        ("build_with_npm.py", "npm"),
        ("clone_with_git.py", "git"),
    ],
)
def test_a_program_that_only_exits_with_0_fails_its_check(tmp_path, script, programs):
    for name in programs.split():
        (tmp_path / name).symlink_to(shutil.which("true"))
    name, *arguments = script.split()
    command = [sys.executable, CHECKS / name, *arguments]
    env = {"PATH": str(tmp_path)}
    assert subprocess.run(command, env=env, cwd=tmp_path, capture_output=True).returncode == 1


def test_the_rows_of_llama_cpps_releases_come_from_the_listing(world):
    server = world.serve()
    source = pack(world.served / "archive/refs/tags/b2.tar.gz", {"top/LICENSE": ""})

    def release(tag, *builds):
        names = [f"llama-{tag}-bin-{build}" for build in builds]
        assets = [
            {"name": name, "browser_download_url": f"{server.url}/{name}", "size": 1}
            | {"digest": None if "sycl" in name else "sha256:" + "ab" * 32}
            for name in names
        ]
        return {"tag_name": tag, "html_url": f"{server.url}/releases/tag/{tag}", "assets": assets}

    builds = ["ubuntu-x64.tar.gz", "ubuntu-cuda-13.4-x64.tar.gz", "ubuntu-cuda-12.8-x64.tar.gz"]
    builds += ["win-rocm-10.0-x64.zip", "win-sycl-x64.zip", "macos-arm64.tar.gz"]
    listing = [release("v1.0.0"), release("b3", builds[0]), release("b2", *builds)]
    rows = world.write("rules/released.toml", "")
    assert refresh_llama_cpp.refresh(str(world.write("l.json", json.dumps(listing))), rows) == "b2"
    assert sha256(source) in rows.read_text() and "sycl" not in rows.read_text()
    chosen = {
        host: first_row(world, host, "llama.cpp", "--rules", rows.parent)
        for host in ("linux-nvidia", "linux-nvidia-old-driver", "windows-amd-rdna3", "linux-cpu")
    }
    assert [row.removeprefix("llama-cpp-") for row in chosen.values()] == [
        "ubuntu-cuda-13.4-x64",
        "ubuntu-cuda-12.8-x64",
        "win-rocm-10.0-x64",
        "ubuntu-x64",
    ]

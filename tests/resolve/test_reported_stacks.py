"""Kinds of trouble that people report of real stacks and real requirements files."""

import pytest

from support import wheels
from support.world import linux_only


@pytest.fixture
def two_runtimes(world):
    wheels.torch(world.links)
    for name, device in (("runtime", "cpu"), ("runtime-gpu", "cuda and cpu")):
        wheels.wheel(world.links, name, files={"runtime/__init__.py": f"DEVICE = {device!r}"})
    wheels.wheel(world.links, "captioner", requires=["runtime"])
    return world


def test_a_requested_package_keeps_its_files_also_when_the_other_owner_goes(two_runtimes):
    world = two_runtimes
    world.run(*world.asking("runtime-gpu"))
    warning = world.run("--add", "captioner").said("warning")
    assert "runtime and runtime-gpu own the same files" in warning
    assert world.evaluate("import runtime; print(runtime.DEVICE)") == "cuda and cpu"
    world.run("check", "--deep")
    assert not world.run()["changed"]
    world.run(*world.rules('[[rule]]\nid = "gpu"\nreason = "It is slow."\nskip = ["runtime"]'))
    assert world.evaluate("import runtime; print(runtime.DEVICE)") == "cuda and cpu"


@pytest.mark.parametrize(
    "path",
    [
        "/croot/trainer_1700000000001/work",
        pytest.param("/D:/bld/trainer-split_1700000000001/work/dist", marks=pytest.mark.thorough),
    ],
)
def test_a_path_of_condas_builders_is_installed_by_name(world, path):
    world.small_stack()
    run = world.run(*world.asking(f"trainer @ file://{path}"))
    assert run["packages"]["trainer"] == "1.0" and "conda" in run.said("warning")
    world.run(*world.asking("trainer @ file:///work/my-fork"), exit=2)


@pytest.mark.parametrize("option", ["--index-url ", "--extra-index-url="])
def test_a_torch_index_after_a_requirement_is_only_a_preference(world, option):
    world.small_stack()
    vendor = world.rules('[[index_root]]\nname = "mine"\nurl = "http://127.0.0.1:9/whl"')
    run = world.run("plan", *world.asking(f"torch {option}http://127.0.0.1:9/whl/cu121"), *vendor)
    [warning] = run.said("warning").splitlines()
    assert run["torch"] == "2.13.0+cpu" and "+cu121" in warning


def test_an_empty_submodule_is_named(world):
    (world.root / "scripts").mkdir()
    wheels.torch(world.links)
    assert "git submodule update" in world.run(*world.asking("-e ./scripts"), exit=2).error


@linux_only
@pytest.mark.parametrize(("glibc", "status"), [("2.31", 0), ("2.28", 4)])
def test_a_named_wheel_must_fit_the_planned_host(world, glibc, status):
    wheels.torch(world.links)
    wheel = wheels.wheel(world.root, "fastllm", tag="cp312-cp312-manylinux_2_31_x86_64")
    host = f'{{"os": "linux", "arch": "x86_64", "python": "3.12", "glibc": "{glibc}"}}'
    options = ["--host", world.write("host.json", host), *world.asking(wheel.as_uri())]
    assert "fastllm" in world.run("plan", *options, exit=status).text


@pytest.mark.parametrize("pin", ["==2.2.2", "<2.4"])
def test_a_torch_below_the_floor_is_refused_for_its_age(world, pin):
    error = world.run("plan", "--no-resolve", *world.asking(f"torch{pin}"), exit=3).error
    assert "supports torch>=2.4" in error


def test_what_was_compiled_against_torch_is_tried_when_torch_moves(world):
    for version in ("2.12.0+cpu", "2.13.0+cpu"):
        wheels.torch(world.links, version)
    world.run(*world.asking("torch"), "--torch", "2.12")
    code = "import torch\nassert torch.__version__ < '2.13', 'undefined symbol'"
    for name, needed in (("fused", b"\0libc10.so\0"), ("plain", b"\0libm.so\0")):
        files = {f"{name}/__init__.py": code, f"{name}/_ops.so": needed}
        world.by_hand("install", wheels.wheel(world.root / "own", name, files=files))
    warning = world.run("--torch", "2.13").said("warning")
    assert "fused is installed but fails" in warning and "--add fused" in warning
    assert "plain" not in warning


def test_a_release_on_an_index_may_depend_on_a_url_as_with_pip(world):
    server = world.serve()
    requires = ['helper; extra == "fast"']
    path = wheels.wheel(world.served / "files", "bridge", "2.9", requires=requires, extras=["fast"])
    wheels.wheel(world.general, "helper")
    wheels.wheel(
        world.general, "plugin", requires=[f"bridge[fast] @ {server.url}/files/{path.name}"]
    )
    wheels.wheel(world.general, "snooper", requires=[f"bridge @ {path.as_uri()}"])
    run = world.run(*world.asking("plugin"), "--no-torch")
    assert run.packages == {"plugin": "1.0", "bridge": "2.9", "helper": "1.0"}
    assert "plugin 1.0 takes bridge from" in run.said("warning")
    world.run("plan", *world.asking("snooper"), "--reset", "--no-torch", exit=4)


def test_a_wheel_with_a_placeholder_version_in_its_name_installs_as_with_pip(world):
    path = wheels.wheel(world.root / "nightly", "server", "0.6.3.dev155+gf3a507f1")
    path = path.rename(path.with_name("server-1.0.0.dev0-py3-none-any.whl"))
    run = world.run(*world.asking(str(path)), "--no-torch")
    assert run.packages == {"server": "0.6.3.dev155+gf3a507f1"}
    (world.site / "server/__init__.py").unlink()
    assert world.run()["changed"] == ["server"]
    world.run("check")

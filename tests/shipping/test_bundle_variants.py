"""One bundle serves several kinds of machine."""

import pytest

from support import wheels
from support.world import BASE_PYTHON, RUNNING_PYTHON, linux_only


@pytest.fixture
def hosts(world):
    world.keep_tools_wheels()
    world.serve()
    wheels.torch(world.vendor / "cpu", "2.13.0+cpu")
    wheels.torch(world.vendor / "cu130", "2.13.0+cu130", gpus=["sm_90"])
    return [*world.host("sm_90", python=RUNNING_PYTHON), *world.host(python=RUNNING_PYTHON)]


@linux_only
def test_each_machine_takes_its_own_variant_and_shared_files_are_stored_once(world, hosts):
    wheels.wheel(world.general, "mine")
    bundle = world.root / "bundle"
    requirements = world.write("requirements.txt", "torch\nmine")
    for _ in range(2):
        assert "for sm_90" in world.run("bundle", bundle, "-r", requirements, *hosts)["text"]
    assert len(list(bundle.glob("wheels/**/mine-*"))) == 1
    assert not (bundle / ".studio/set-aside").exists()
    world.servers[0].fault = lambda request: request.answer(403)

    start = {"script": bundle / "install.py", "python": BASE_PYTHON}
    assert world.run(**start)["torch"] == "2.13.0+cpu"
    world.nvidia("9.0")
    assert world.run(**start)["torch"] == "2.13.0+cu130"
    # A login node sees no GPU.
    world.nvidia()
    assert world.run(**start)["torch"] == "2.13.0+cu130"

    world.nvidia("5.2")
    refused = world.run("--venv", world.root / "old-card", exit=3, **start)
    assert "torch 2.13.0+cu130 for sm_90" in refused.error and "--backend cpu" in refused.error


@linux_only
def test_two_wheels_of_one_name_stay_apart(world, hosts):
    table = ""
    for backend in ("cuda", "cpu"):
        files = {"kernels.py": f"BACKEND = {backend!r}"}
        wheel = wheels.wheel(world.root / backend, "kernels", files=files)
        world.write(f"studio/{backend}.txt", f"kernels @ {wheel.as_uri()}")
        table += f'{{ when = {{ backend = "{backend}" }}, requirements = ["{backend}.txt"] }},'
    world.write("studio/pyproject.toml", f"[tool.studio-installer]\ncase = [{table}]")
    world.run("bundle", "bundle", "--project", "studio", *hosts)
    for _ in range(2):
        world.run(script=world.root / "bundle/install.py", python=BASE_PYTHON)
        assert world.evaluate("import kernels; print(kernels.BACKEND)") == "cpu"
        (world.site / "kernels.py").unlink()

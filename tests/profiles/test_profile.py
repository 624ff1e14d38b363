"""Drop-in use under a studio's setup script, with a stand-in for the studio's package."""

import hashlib
import json
import shutil

import pytest

from studio_installer.model.host import Host
from studio_installer.profiles.adapter import Studio
from studio_installer.profiles.loading import ProfileAdapter, profile_folder
from support import wheels
from support.samples import SAMPLES
from support.world import not_macos

FILES = {
    "studio.txt": "server",
    "base.txt": "# nothing\n",
    "extras.txt": "timm",
    "extras-no-deps.txt": "alone",
    "no-torch-runtime.txt": "light",
    "single-env/constraints.txt": "server<2",
    "triton-kernels.txt": "kernels @ http://127.0.0.1:9/kernels.zip",
}


def studio_files(version):
    return {
        f"studio/backend/requirements/{name}": f"# {version}\n{text}"
        for name, text in FILES.items()
    }


def release(world, version):
    files = studio_files(version) | {"unsloth/__init__.py": "", "studio/frontend/dist/app.js": ""}
    wheels.wheel(world.links, "unsloth", version, requires=["torch", "heavy"], files=files)


@pytest.fixture
def studio(world):
    release(world, "2026.1")
    for name in ("unsloth-zoo", "pip", "pydantic", "server", "timm", "light", "heavy"):
        wheels.wheel(world.links, name)
    (
        wheels.wheel(world.links, "server", "2.0"),
        wheels.wheel(world.links, "alone", requires=["nonesuch"]),
    )
    world.make_venv()
    world.env |= {
        "PIP_FIND_LINKS": str(world.links),
        "PIP_RETRIES": "0",
        "STUDIO_INSTALL_VENV": None,
        "STUDIO_INSTALL_TORCH_INDEX_URL": None,
    }
    world.setup = lambda **env: world.run("--profile", "unsloth", "--venv", world.venv, env=env)
    world.record = lambda: json.loads((world.venv / "unsloth_install_manifest.json").read_text())
    return world


def test_no_torch_mode_is_installed_recorded_and_remembered(studio):
    # As the setup script starts it: by the venv's Python, and with no options.
    run = studio.run(python=studio.python, env={"UNSLOTH_NO_TORCH": "Yes"})
    assert set(run["packages"]) == {
        "unsloth",
        "unsloth-zoo",
        "pip",
        "pydantic",
        "server",
        "alone",
        "light",
        "studio-runtime",
    }
    assert run["packages"]["server"] == "1.0" and "kernels" in run.skipped
    digest = hashlib.sha256(
        (studio.site / "studio/backend/requirements/studio.txt").read_bytes()
    ).hexdigest()
    assert studio.record()["requirement_files"]["studio.txt"] == digest
    assert studio.record().items() >= {
        ("schema", 1),
        ("package_version", "2026.1"),
        ("no_torch", True),
    }
    (studio.site / "studio/frontend/dist/app.js").write_text("rebuilt by the studio's setup")
    before = studio.tree()
    assert "verify" not in studio.run(python=studio.python).stages and studio.tree() == before
    assert (studio.venv / ".unsloth-no-torch").exists()


def test_an_update_moves_the_core_alone_and_a_first_install_does_not(studio):
    studio.setup(UNSLOTH_NO_TORCH="1")
    release(studio, "2026.2"), wheels.wheel(studio.links, "pydantic", "2.0")
    assert studio.setup(SKIP_STUDIO_BASE="1")["changed"] == []
    assert studio.setup()["changed"] == ["unsloth"]
    assert studio.record()["package_version"] == "2026.2"


@not_macos
@pytest.mark.parametrize(
    ("variables", "folder", "version"),
    [
        (
            {"UNSLOTH_PYTORCH_MIRROR": "{}/whl", "UNSLOTH_TORCH_INDEX_FAMILY": "cu128"},
            "whl/cu128",
            "2.11.0+cu128",
        ),
        (
            {"UNSLOTH_TORCH_INDEX_URL": "{}/mine/cu126/", "UNSLOTH_TORCH_INDEX_FAMILY": "cpu"},
            "mine/cu126",
            "2.11.0+cu126",
        ),
        pytest.param(
            {"UNSLOTH_TORCH_INDEX_URL": "{}/private"},
            "private",
            "2.11.0+cpu",
            marks=pytest.mark.thorough,
        ),
        (
            {
                "UNSLOTH_AMD_ROCM_MIRROR": "{}/amd",
                "UNSLOTH_ROCM_WINDOWS_MIRROR": "{}/amd",
                "UNSLOTH_ROCM_GFX_ARCH": "gfx1100",
            },
            "amd/gfx110X-all",
            "2.11.0+rocm7.13.0",
        ),
        pytest.param(
            {"UNSLOTH_TORCH_INSTALL_INDEX_URL": "{}/used/cpu/"},
            "used/cpu",
            "2.11.0+cpu",
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_the_studios_variables_choose_torch_and_its_index(studio, variables, folder, version):
    server = studio.serve()
    studio.env["STUDIO_INSTALL_TORCH_INDEX_URL"] = None
    wheels.torch(studio.served / folder, version)
    run = studio.setup(
        UNSLOTH_NO_TORCH="false",
        **{name: value.format(server.url) for name, value in variables.items()},
    )
    assert run["torch"] == version and {"heavy", "timm"} <= run["packages"].keys()


def test_an_adapter_of_the_first_release_works_after_its_upgrade_step(studio):
    profile = shutil.copytree(SAMPLES / "constraints/profiles/unsloth", studio.root / "old")
    options = ("--profile", profile, "--venv", studio.venv)
    plan = studio.run("plan", "--no-resolve", *options, env={"UNSLOTH_NO_TORCH": "1"})
    assert "completion_files" in plan.said("warning")
    with open(profile / "adapter.py", "a") as adapter:
        adapter.write("\ndef completion_files(venv):\n    return records(*venv[:6])\n")
    run = studio.run(*options, env={"UNSLOTH_NO_TORCH": "1"})
    assert {"unsloth", "light"} <= run["packages"].keys() and studio.record()["no_torch"]


def test_another_studio_can_bring_its_own_profile(world):
    world.small_stack()
    adapter = (
        "def options(environ, venv, platform):\n    return {'no_torch': 'LIGHT' in environ}\n"
        "def requirements(studio):\n    studio.add('requirements', 'trainer', verify=True)\n"
        "def completion_files(venv):\n"
        "    is_done = (venv.root / 'done').exists()\n"
        "    return {} if is_done else {'done': venv.versions['trainer'].encode()}\n"
    )
    world.run(
        "--profile",
        world.write("mine/adapter.py", adapter).parent,
        "-f",
        world.links,
        env={"LIGHT": "1"},
    )
    assert (
        set(world.installed()) == {"trainer", "helper"}
        and (world.venv / "done").read_text() == "1.0"
    )


def test_a_users_profile_has_its_rules_validated(world):
    world.write("mine/adapter.py", "def options(*_): return {}")
    world.write(
        "mine/rules.toml", '[[rule]]\nid = "a"\nreason = "r"\nwhen = { oss = "linux" }\nwarn = "w"'
    )
    assert "Did you mean 'os'?" in world.run("--profile", "./mine", exit=2).error


def test_check_and_an_unresolved_plan_ask_no_index_for_a_profile(world):
    server = world.serve()
    world.small_stack(world.general)
    adapter = (
        "def options(*_): return {'no_torch': True}\n"
        "def requirements(studio):\n"
        "    studio.add('requirements', 'helper==' + studio.version_of('helper', newest=True))\n"
    )
    profile = ["--profile", world.write("mine/adapter.py", adapter).parent]
    assert "only an index" in world.run("plan", "--no-resolve", *profile).said("warning")
    assert server.requests == []
    world.run(*profile)
    server.requests.clear()
    assert world.run("plan", "--no-resolve")["packages"] == {"helper": "==1.0"}
    world.run("check")
    assert server.requests == []


@pytest.mark.parametrize(
    ("system", "skip", "expected"),
    [
        (
            {"os": "linux", "arch": "x86_64", "gpus": [{"vendor": "nvidia", "arch": "sm_89"}]},
            "0",
            {"flash-attn"},
        ),
        (
            {"os": "linux", "arch": "x86_64", "gpus": [{"vendor": "nvidia", "arch": "sm_89"}]},
            "1",
            set(),
        ),
        (
            {"os": "macos", "arch": "aarch64", "gpus": [{"vendor": "apple"}]},
            "0",
            {"mlx", "mlx-vlm", "llguidance", "mflux"},
        ),
    ],
)
def test_the_profiles_rules_add_the_packages_that_depend_on_hardware(world, system, skip, expected):
    for name, text in studio_files("1").items():
        world.write(f"checkout/{name}", text)
    host = world.write("host.json", json.dumps({"python": "3.12", **system}))
    env = {
        "STUDIO_LOCAL_REPO": world.root / "checkout",
        "UNSLOTH_STUDIO_SKIP_FLASHATTN_INSTALL": skip,
    }
    packages = world.run("plan", "--no-resolve", "--profile", "unsloth", "--host", host, env=env)[
        "packages"
    ]
    assert packages.keys() & {"flash-attn", "mlx", "mlx-vlm", "llguidance", "mflux"} == expected
    assert packages.get("mlx", "==0.32.4") == "==0.32.4"
    assert {"torchvision", "torchaudio", "torchao", "torchcodec"} <= packages.keys()


@not_macos
@pytest.mark.parametrize(("source", "later"), [("resolved", "cu130"), (None, "cpu")])
def test_a_backend_that_the_setup_only_guessed_gives_way_to_a_gpu(studio, source, later):
    studio.env["STUDIO_INSTALL_TORCH_INDEX_URL"] = "none"
    wheels.torch(studio.links), wheels.torch(studio.links, "2.13.0+cu130", gpus=["sm_89"])
    studio.setup(UNSLOTH_TORCH_BACKEND="cpu", UNSLOTH_TORCH_BACKEND_SOURCE=source)
    studio.nvidia("8.9")
    assert studio.setup()["variant"] == later
    record = studio.record()
    assert (record["expected_torch_tag"], record["expected_torch_tag_pinned"]) == (
        later,
        not source,
    )


def test_the_setups_questions_are_answered_with_0_when_a_pass_is_needed(studio):
    question = "--missing-torch-needs-dependency-pass"
    studio.setup(UNSLOTH_NO_TORCH="1")
    studio.text(question, python=studio.python, exit=1)
    (studio.site / "server/__init__.py").unlink()
    studio.text(question, python=studio.python, exit=0)
    assert not (studio.site / "server/__init__.py").exists()


@pytest.mark.thorough
def test_the_backends_repair_gets_the_diffusers_that_was_out_of_reach(studio):
    server = studio.serve()
    name = "diffusers-2.0-py3-none-any.whl"
    files = studio_files("2") | {"unsloth/__init__.py": ""}
    files["studio/backend/requirements/diffusers-pin.txt"] = "diffusers==1.0"
    files["studio/backend/requirements/diffusers-main.txt"] = f"diffusers @ {server.url}/{name}"
    wheels.wheel(studio.links, "unsloth", "2026.2", files=files)
    wheels.wheel(studio.links, "diffusers")
    studio.setup(UNSLOTH_NO_TORCH="1")
    studio.text("--repair-diffusers-main", python=studio.python, exit=1)

    wheels.wheel(studio.served, "diffusers", "2.0"), release(studio, "2026.3")
    studio.text("--prefetch-diffusers-main", python=studio.python)
    assert studio.installed()["diffusers"] == "1.0"
    studio.text("--repair-diffusers-main", python=studio.python)
    assert studio.installed().items() >= {("diffusers", "2.0"), ("unsloth", "2026.2")}


def test_a_windows_mirror_of_the_multi_arch_index_and_a_zoo_revision_are_read(world):
    adapter = ProfileAdapter(profile_folder("unsloth"))
    environ = {"UNSLOTH_ROCM_WINDOWS_MULTIARCH_MIRROR": "https://mirror.test/multi"}
    mirrors = adapter.options(environ, None, "windows-x86_64")["vendor_mirrors"]
    assert mirrors == {"amd/rocm/whl-multi-arch": "https://mirror.test/multi"}

    for name, text in studio_files("1").items():
        world.write(f"checkout/{name}", text)
    environ = {"STUDIO_LOCAL_REPO": str(world.root / "checkout"), "UNSLOTH_ZOO_REF": "nightly"}
    asked = Studio(environ, Host("linux", "x86_64", "3.12"), None, no_torch=True)
    adapter.add_requirements(asked)
    assert asked.inputs().requirements.overrides[0].url.endswith("/unsloth-zoo@nightly")

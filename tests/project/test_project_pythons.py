"""A project's `.python-version` and its built metadata choose the venv's Python and the extras."""

import pytest

from support import wheels
from support.projects import write_project
from support.world import RUNNING_PYTHON, linux_only


def installing(world, folder):
    return ["--project", folder, "--no-torch", "--find-links", world.links]


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        ("3.30", "3.30 is not installed"),
        ("my-env", "no version of CPython"),
        ("pypy3.10", "CPython"),
    ],
)
def test_a_python_version_that_cannot_be_followed_is_named(world, wanted, reason):
    folder = write_project(world.root / "studio", "studio")
    world.write("studio/.python-version", f"# ours\r\n{wanted}\r\n".encode("utf-16"))
    warning = world.run("plan", *installing(world, folder), "--no-resolve").said("warning")
    assert ".python-version" in warning and reason in warning


def test_another_patch_release_of_the_pinned_python_will_do(world):
    folder = write_project(world.root / "studio", "studio")
    world.write("studio/.python-version", f"{RUNNING_PYTHON}.98")
    assert not world.run("plan", *installing(world, folder), "--no-resolve").said("warning")


def dynamic_project(world, python=None):
    requires = [
        "core",
        *(
            f'{line}; extra == "{extra}"'
            for extra in ("cuda", "rocm")
            for line in ("torch>=2.11", f"for-{extra}")
        ),
    ]
    folder = wheels.studio(world.root / "studio", dynamic=["core"])
    files = {"my_studio.pth": f"{folder / 'src'}\n"}
    wheels.wheel(
        folder / "built/editable",
        "my-studio",
        requires=requires,
        extras=["cuda", "rocm"],
        files=files,
        python=python,
    )
    return folder


@linux_only
def test_the_extra_of_a_backend_is_chosen_from_built_metadata_and_remembered(world):
    world.serve()
    wheels.torch(world.vendor / "cu130", "2.13.0+cu130", gpus=["sm_89"])
    for name in ("core", "for-cuda", "for-rocm"):
        wheels.wheel(world.general, name)
    world.nvidia("8.9")
    options = ["--project", dynamic_project(world)]
    assert "Only a build" in world.run("plan", *options, "--no-resolve").said("decision")
    run = world.run(*options)
    assert run.packages.keys() == {"my-studio", "torch", "core", "for-cuda"}
    assert "extra 'cuda' is chosen" in run.said("decision")
    again = world.run()
    assert "resolve" not in again.stages and "building" not in again.log


@pytest.mark.parametrize("how", ["--project", "-e"])
def test_an_upper_limit_on_python_in_built_metadata_holds(world, how):
    wheels.wheel(world.links, "core")
    options = installing(world, dynamic_project(world, python=">=3.8,<3.12"))
    options = options if how == "--project" else [*world.asking("-e ./studio"), "--no-torch"]
    error = world.run("plan", *options, *world.host(), exit=3).error
    assert "<3.12" in error and "3.11" in error

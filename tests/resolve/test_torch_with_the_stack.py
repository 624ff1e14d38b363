"""torch is chosen together with the stack. The wheels are stand-ins, and are only planned."""

import itertools
import json
import random
from typing import NamedTuple

import pytest
from packaging.specifiers import SpecifierSet

from support import wheels
from support.world import not_macos

pytestmark = not_macos


@pytest.fixture
def gpu(world):
    world.server = world.serve()
    world.nvidia("8.6")
    return world


def offer_torch(world, *versions):
    for version in versions:
        wheels.torch(world.vendor / version.partition("+")[2], version, gpus=["sm_86"])


def planned(world, *lines, options=(), exit=0):
    return world.run("plan", *world.asking(*lines), *options, exit=exit)


def test_a_pin_that_a_rule_forbids_on_the_best_variant_moves_the_variant(gpu):
    gpu.nvidia("8.6", driver="595.58.03")
    offer_torch(gpu, "2.13.0+cu132", "2.13.0+cu130")
    wheels.wheel(gpu.general, "bitsandbytes", "0.49.0", requires=["torch"])
    assert planned(gpu, "torch")["torch"] == "2.13.0+cu132"
    run = planned(gpu, "bitsandbytes==0.49.0")
    assert run["torch"] == "2.13.0+cu130"
    assert "Not torch 2.13.0+cu132" in run.text and "bitsandbytes==0.49.0" in run.said("decision")


def test_an_older_torch_is_taken_rather_than_an_old_release_of_what_was_named(gpu):
    offer_torch(gpu, "2.14.0+cu130", "2.13.0+cu130")
    wheels.wheel(gpu.general, "tuner", "1.0", requires=["torch"])
    wheels.wheel(gpu.general, "tuner", "2.0", requires=["torch<2.14"])
    run = gpu.run(*gpu.asking("tuner"))
    assert (run["torch"], run["packages"]["tuner"]) == ("2.13.0+cu130", "2.0")
    assert "tuner below 2.0" in gpu.run("explain", "torch")["text"]


@pytest.mark.thorough
def test_a_failed_build_is_not_dodged_by_an_old_release(gpu):
    offer_torch(gpu, "2.14.0+cu130", "2.13.0+cu130")
    wheels.wheel(gpu.general, "tuner", "1.0", requires=["torch"])
    wheels.wheel(gpu.general, "tuner", "2.0", requires=["torch<2.14", "kernels"])
    wheels.setup_py_sdist(gpu.general, "kernels", "raise SystemExit('error: no blas.h')")
    assert "kernels could not be built" in planned(gpu, "tuner", exit=4).error


def test_a_working_torch_stays_until_something_new_needs_another(gpu):
    offer_torch(gpu, "2.13.0+cu130")
    gpu.run(*gpu.asking("torch"))
    offer_torch(gpu, "2.14.0+cu130")
    wheels.wheel(gpu.general, "modest", requires=["torch"])
    wheels.wheel(gpu.general, "eager", requires=["torch>=2.14"])
    assert gpu.run("--add", "modest")["torch"] == "2.13.0+cu130"
    assert gpu.run("--add", "eager")["torch"] == "2.14.0+cu130"


def test_a_nightly_is_taken_only_with_pre(gpu):
    offer_torch(gpu, "2.13.0+cu130")
    wheels.torch(gpu.vendor / "nightly/cu130", "2.14.0.dev20260302+cu130", gpus=["sm_86"])
    assert planned(gpu, "torch")["torch"] == "2.13.0+cu130"
    assert planned(gpu, "torch", options=["--pre"])["torch"] == "2.14.0.dev20260302+cu130"


def test_exclude_newer_leaves_out_later_uploads_and_takes_a_vendors_without_times(gpu):
    offer_torch(gpu, "2.13.0+cu130")
    files = [
        {
            "filename": path.name,
            "url": f"../{path.name}",
            "upload-time": f"2026-0{month}-10T00:00:00Z",
        }
        for month in (1, 2, 3)
        if (path := wheels.wheel(gpu.general, "tuner", f"{month}.0"))
    ]
    page = json.dumps({"meta": {"api-version": "1.1"}, "files": files}).encode()
    as_json = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    gpu.server.fault = lambda request: (
        request.path == "/simple/tuner/" and request.answer(200, page, **as_json)
    )
    cutoff = ["--exclude-newer", "2026-03-01"]
    run = planned(gpu, "tuner", options=cutoff)
    assert run["packages"]["tuner"] == "2.0" and run["torch"]
    assert "--exclude-newer" in planned(gpu, "tuner==3.0", options=cutoff, exit=4).error


# Made-up indexes, against a search through every build and every combination of releases

MINORS = (14, 13, 12, 11)
VARIANTS = ("cu130", "cu126")
NAMED = ("tuner", "server")


class Release(NamedTuple):
    torch: str
    needs_vision: bool
    shared: str


class MadeUp(NamedTuple):
    builds: list
    """Each a minor version and a variant, in the tables' order."""
    with_vision: set
    with_prebuilt: set
    releases: dict
    wants_vision: bool
    wants_extension: bool


def made_up(seed):
    rng = random.Random(seed)

    def some(items, share):
        return [item for item in items if rng.random() < share]

    def release():
        operator = rng.choice([">=", "<=", "<=", "==", "!=", None])
        torch = f"{operator}2.{rng.choice(MINORS)}.0" if operator else ""
        return Release(torch, rng.random() < 0.3, rng.choice(["", "", "<2", ">=2"]))

    builds = some(itertools.product(MINORS, VARIANTS), 0.7) or [(13, "cu130")]
    return MadeUp(
        builds,
        with_vision=set(some(builds, 0.5)),
        with_prebuilt=set(some(builds, 0.4)),
        releases={name: [release() for _ in range(rng.randint(1, 3))] for name in NAMED},
        wants_vision=rng.random() < 0.4,
        wants_extension=rng.random() < 0.4,
    )


def publish(world, index):
    for minor, variant in index.builds:
        offer_torch(world, f"2.{minor}.0+{variant}")
    for minor, variant in index.with_vision:
        wheels.torchvision(world.vendor / variant, f"0.{minor + 15}.0+{variant}", f"2.{minor}.0")
    for minor, variant in index.with_prebuilt:
        wheels.wheel(world.links, "flash-attn", f"2.8.3+{variant}torch2.{minor}")
    wheels.sdist(world.general, world.root / "scratch", "flash-attn", "2.8.3")
    for version in ("1.0", "2.0"):
        wheels.wheel(world.general, "shared", version)
    for name, releases in index.releases.items():
        for number, release in enumerate(releases):
            requires = [f"torch{release.torch}", f"shared{release.shared}"]
            requires += ["torchvision"] if release.needs_vision else []
            wheels.wheel(world.general, name, str(number), requires=requires)


def solutions(index):
    """Yields each build with each combination of releases that works on it."""
    for build in index.builds:
        for combination in itertools.product(*(enumerate(index.releases[name]) for name in NAMED)):
            numbers, releases = zip(*combination, strict=True)
            if (
                all(f"2.{build[0]}.0" in SpecifierSet(each.torch) for each in releases)
                and (build in index.with_vision or not any(each.needs_vision for each in releases))
                and not {"<2", ">=2"} <= {each.shared for each in releases}
            ):
                yield build, numbers


def lacks(index, build):
    no_vision = index.wants_vision and build not in index.with_vision
    compiles = index.wants_extension and build not in index.with_prebuilt
    return no_vision + compiles


def outdoes(numbers, other):
    return numbers != other and all(a >= b for a, b in zip(numbers, other, strict=True))


def check_against_brute_force(world, seed):
    index = made_up(seed)
    publish(world, index)
    working = list(solutions(index))
    lines = [*NAMED, "flash-attn"] if index.wants_extension else NAMED
    options = ["--with", "vision"] if index.wants_vision else []
    run = planned(world, *lines, options=options, exit=0 if working else 4)
    if not working:
        return
    numbers = tuple(int(run["packages"][name]) for name in NAMED)
    # Where two named packages pull apart, the design prefers neither, so any unbeaten pair will do.
    assert not any(outdoes(other, numbers) for _, other in working), index
    level = [build for build, other in working if other == numbers]
    minor, variant = min(level, key=lambda build: lacks(index, build))
    assert run["torch"] == f"2.{minor}.0+{variant}", index


# In the last three, the resolver by itself keeps the newest torch and holds a named package back.
@pytest.mark.parametrize(
    "seed",
    [0, 1, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(2, 24)), 110, 160, 187],
)
def test_the_choice_agrees_with_a_search_through_every_build(gpu, seed):
    check_against_brute_force(gpu, seed)

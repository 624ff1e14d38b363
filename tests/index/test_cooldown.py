"""A new release waits a day, unless nothing else fits."""

import time

import pytest

from support import wheels

HOURS = {"1.0": 9000, "1.5": 30, "2.7": 20, "3.0": 1}


@pytest.fixture
def fresh(world):
    """`demo` needs `helper`, and each version of each is as old as HOURS says."""
    server, now = world.serve(), time.time()
    world.hours = dict(HOURS)
    server.time_of = lambda file: time.strftime(
        "%Y-%m-%dT%H:%M:%SZ",
        time.gmtime(
            now - 3600 * world.hours.get(file.name, world.hours.get(file.name.split("-")[1], 9000))
        ),
    )
    for version in HOURS:
        wheels.wheel(world.general, "demo", version, requires=["helper"])
        wheels.wheel(world.general, "helper", version)
    return world


def plan(world, *lines, more=()):
    return world.run("plan", *world.asking(*lines), "--no-torch", *more)


def test_the_newest_release_that_is_a_day_old_is_taken_and_the_run_says_what_waits(fresh):
    run = plan(fresh, "demo")
    assert run.packages == {"demo": "1.5", "helper": "1.5"}
    [warning] = [event for event in run.events if event["event"] == "warning"]
    assert warning["id"] == "cooldown" and "--add demo==3.0" in warning["message"]


@pytest.mark.parametrize(
    ("cooldown", "version"), [("0", "3.0"), ("2 hours", "2.7"), ("P2D", "1.0")]
)
def test_the_cooldown_can_be_chosen(fresh, cooldown, version):
    assert plan(fresh, "demo", more=["--cooldown", cooldown]).packages["helper"] == version


def test_one_young_file_that_is_needed_admits_no_other(fresh):
    wheels.wheel(fresh.general, "tuner", "1.5", requires=["demo>=2"])
    wheels.wheel(fresh.general, "tuner", "3.0", requires=["demo"])
    wheels.wheel(fresh.general, "app", "1.0", requires=["tuner<2"])
    assert plan(fresh, "app").packages == {
        "app": "1.0",
        "tuner": "1.5",
        "demo": "2.7",
        "helper": "1.5",
    }


def test_a_pin_takes_its_release_which_then_stays_and_the_clock_moves_nothing(fresh):
    options = ["--no-torch", "--find-links", fresh.links]
    assert fresh.run(*fresh.asking("demo==3.0"), *options).packages == {
        "demo": "3.0",
        "helper": "1.5",
    }
    assert fresh.run(*fresh.asking("demo"), "--upgrade")["changed"] == []
    fresh.hours = dict.fromkeys(HOURS, 100)
    assert fresh.run("--add", "helper")["changed"] == []


def test_a_young_wheel_is_not_traded_for_a_build_from_source(fresh):
    wheels.sdist(fresh.general, fresh.root, "demo", "2.7")
    fresh.hours["demo-2.7.tar.gz"] = 100
    assert plan(fresh, "demo").packages["demo"] == "1.5"


def test_a_file_that_comes_of_age_does_not_make_a_lock_stale(fresh):
    wheel = next(fresh.general.glob("demo-1.5-*"))
    rebuilt = wheel.with_name(wheel.name.replace("-py3", "-1-py3"))
    rebuilt.write_bytes(wheel.read_bytes())
    fresh.hours[rebuilt.name] = 1
    options = [
        "lock",
        fresh.root / "pylock.toml",
        *fresh.asking("demo"),
        "--no-torch",
        *fresh.host(),
    ]
    fresh.run(*options)
    assert rebuilt.name not in (fresh.root / "pylock.toml").read_text()
    fresh.hours = dict.fromkeys(HOURS, 100)
    fresh.run(*options, "--check")


def test_a_studios_own_packages_and_a_vendors_do_not_wait(fresh):
    wheels.torch(fresh.vendor / "cpu")
    fresh.hours["2.13.0+cpu"] = 1
    run = fresh.run(
        "plan", *fresh.asking("demo"), "--backend", "cpu", *fresh.rules('own_packages = ["demo"]')
    )
    assert run.packages == {"torch": "2.13.0+cpu", "demo": "3.0", "helper": "1.5"}


@pytest.mark.thorough
def test_an_older_torch_is_a_better_way_out_than_a_young_release(fresh):
    for version in ("2.12.0+cpu", "2.13.0+cpu"):
        wheels.torch(fresh.links, version)
    wheels.wheel(fresh.general, "kernels", "1.5", requires=["torch<2.13"])
    wheels.wheel(fresh.general, "kernels", "3.0", requires=["torch"])
    assert fresh.run("plan", *fresh.asking("kernels")).packages["kernels"] == "1.5"
    assert fresh.run("plan", *fresh.asking("kernels", "torch==2.13.0")).packages["kernels"] == "3.0"


def test_an_index_that_dates_every_file_today_is_used_whole(fresh):
    fresh.hours = dict.fromkeys(HOURS, 0)
    assert plan(fresh, "demo>=1").packages == {"demo": "3.0", "helper": "3.0"}


def test_an_old_release_candidate_is_not_taken_for_a_young_first_release(world):
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    world.serve().time_of = lambda file: "2024-01-01T00:00:00Z" if "rc" in file.name else now
    wheels.wheel(world.general, "demo", "1.0rc1"), wheels.wheel(world.general, "demo", "1.0")
    assert world.run("plan", *world.asking("demo"), "--no-torch").packages["demo"] == "1.0"

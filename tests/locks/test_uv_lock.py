"""A project's uv.lock is followed where it serves this machine, and no lock wins in silence."""

import re

import pytest

from support import wheels
from support.projects import run_uv, write_project
from support.world import RUNNING_PYTHON, linux_only, thorough

pytestmark = linux_only


@pytest.fixture
def server(world):
    server = world.serve()
    wheels.wheel(
        world.general, "core", requires=["arrays", 'plots; extra == "all"'], extras=["all"]
    )
    for name in ("arrays", "plots"):
        wheels.wheel(world.general, name)
    return server


def locked_by_uv(world, dependencies=("core",), **more):
    """Locks a project, and then publishes a newer release of `arrays`."""
    folder = write_project(world.root / "studio", "studio", dependencies, buildable=False, **more)
    run_uv(world, folder, "lock")
    wheels.wheel(world.general, "arrays", "2.0")
    return ["--project", folder]


def test_the_lock_beside_a_project_is_followed_until_the_user_says_otherwise(world, server):
    run = world.run(*locked_by_uv(world), "--no-torch")
    assert run.packages["arrays"] == "1.0" and "uv.lock" in run.said("decision")
    assert "--upgrade moves nothing" in world.run("plan", "--upgrade").said("warning")
    assert world.run("plan", "--upgrade", "--lock", "none").packages["arrays"] == "2.0"


def test_a_member_follows_the_lock_at_its_workspaces_root(world, server):
    member = write_project(
        world.root / "studio/parts/trainer", "trainer", ["core"], buildable=False
    )
    locked_by_uv(world, ["plots"], uv={"workspace": {"members": ["parts/*"]}})
    packages = world.run("plan", "--project", member, "--no-torch").packages
    assert packages == {"core": "1.0", "arrays": "1.0"}


def test_a_file_without_a_hash_gets_one_and_other_machines_entries_do_not_matter(world, server):
    wheels.wheel(world.general, "core", tag="py3-none-manylinux_2_35_s390x")
    wheels.wheel(world.general, "mac-only")
    server.hashes = False
    options = locked_by_uv(world, ["core", "mac-only; sys_platform == 'darwin'"])
    lock = world.root / "studio/uv.lock"
    text = re.sub(r', hash = "[^"]*"', "", lock.read_text())
    lock.write_text(re.sub(r"wheels = \[\n.*mac_only.*\n\]\n", "", text))
    server.requests.clear()
    assert world.run(*options, "--lock", lock, "--no-torch").packages["arrays"] == "1.0"
    assert not [path for _, path in server.requests if "s390x" in path or "mac" in path]
    assert len(re.findall(r'sha256 = "(?!0{64})', (world.venv / "pylock.toml").read_text())) == 2
    assert "resolve" not in world.run().stages


@pytest.mark.parametrize(
    ("dependencies", "reason", "packages"),
    [
        (["core", "arrays>=2"], "now asks for arrays", {"arrays": "2.0"}),
        (["core", "plots"], "now asks for plots", {"arrays": "1.0", "plots": "1.0"}),
        *thorough(
            (["core[all]"], "now asks for core[all]", {"arrays": "1.0", "plots": "1.0"}),
            ([], "no longer asks for core", {"core": None}),
        ),
    ],
)
def test_a_lock_that_the_project_has_outgrown_only_gives_preferences(
    world, server, dependencies, reason, packages
):
    options = locked_by_uv(world)
    write_project(world.root / "studio", "studio", dependencies, buildable=False)
    run = world.run("plan", *options, "--no-torch")
    assert "uv.lock is not followed" in run.said("warning") and reason in run.said("warning")
    assert {name: run.packages.get(name) for name in packages} == packages


def test_a_machine_that_the_lock_has_no_torch_for_keeps_its_other_versions(world, server):
    wheels.torch(world.general, "2.13.0+cu130")
    wheels.torch(world.vendor / "cpu")
    options = locked_by_uv(world, ["core", "torch"])
    run = world.run(*options)
    assert (run["torch"], run.packages["arrays"]) == ("2.13.0+cpu", "1.0")
    assert "does not serve this machine" in run.said("warning")
    again = world.run()
    assert "does not serve" in again.said("warning") and "uv export" not in again.log


@pytest.mark.parametrize("damage", ["version = 1\n[[package]]\nname = 3", "<<<<<<< HEAD"])
def test_a_damaged_lock_is_an_error_only_if_it_was_named(world, server, damage):
    options = ["plan", *locked_by_uv(world), "--no-torch", "--no-resolve"]
    lock = world.write("studio/uv.lock", damage)
    assert "uv.lock is not followed" in world.run(*options).said("warning")
    assert "uv.lock" in world.run(*options, "--lock", lock, exit=2).error


def locked_by_us(world, dependencies=("core",), **more):
    folder = write_project(world.root / "studio", "studio", dependencies, buildable=False, **more)
    options = ["--project", folder, "--no-torch", *world.host(python=RUNNING_PYTHON)]
    world.run("lock", folder / "pylock.toml", *options)
    return ["plan", *options, "--lock", folder / "pylock.toml"]


def test_a_named_lock_is_refused_where_it_goes_against_the_project_or_the_user(world, server):
    command = locked_by_us(world, extras={"serve": ["arrays==2.0"]})
    wheels.wheel(world.general, "arrays", "2.0")
    rule = '[[rule]]\nid = "mine"\nreason = "It leaks."\npin = ["arrays>=2"]'
    for more, origin in [
        (["--extra", "serve"], "extra serve"),
        (["-c", world.write("limits.txt", "arrays>=2")], "limits.txt"),
        (["--override", world.write("limits.txt", "arrays>=2")], "limits.txt"),
        (world.rules(rule), "rule 'mine'"),
    ]:
        error = world.run(*command, *more, exit=4).error
        assert origin in error and "the lock has 1.0" in error and "--lock none" in error
    run = world.run(*command, *world.rules(rule + "\nbest_effort = true"))
    assert "goes against the rule 'mine'" in run.said("warning")


def test_what_a_users_rule_or_a_new_extra_adds_is_resolved_beside_the_lock(world, server):
    command = locked_by_us(world)
    rules = world.rules('[[rule]]\nid = "mine"\nreason = "We plot."\nadd = ["plots"]')
    assert "plots" in world.run(*command, *rules).packages
    write_project(world.root / "studio", "studio", ["core[all]"], buildable=False)
    assert "plots" in world.run(*command).packages


@pytest.mark.parametrize("kind", ["git", *thorough("url", "index")])
def test_a_named_lock_is_refused_once_a_package_has_another_source(world, server, kind):
    repository = wheels.repository(world.root / "engine", "engine", branches=("1", "2"))

    def settings(number):
        file = wheels.wheel(world.served / f"at{number}", "engine", f"{number}.0")
        sources = {
            "url": {"url": f"{server.url}/at{number}/{file.name}"},
            "index": {"index": "house"},
            "git": {"git": repository.as_uri(), "branch": str(number)},
        }
        index = {"name": "house", "url": f"{server.url}/at{number}", "explicit": True}
        return {"sources": {"engine": sources[kind]}, "index": [index]}

    command = locked_by_us(world, ["engine"], uv=settings(1))
    world.run(*command)
    write_project(world.root / "studio", "studio", ["engine"], buildable=False, uv=settings(2))
    assert "engine" in world.run(*command, exit=4).error


def test_one_of_our_own_rules_that_a_lock_goes_against_is_named(world, server):
    wheels.torch(world.general, "2.4.1+cpu")
    wheels.wheel(world.general, "transformers", "5.0")
    command = ["plan", *locked_by_uv(world, ["torch", "transformers"]), "--no-resolve"]
    assert "goes against the rule 'transformers-fits-torch'" in world.run(*command).said("warning")


def reason_after_change(world, before, after):
    options = locked_by_uv(world, **before)
    write_project(
        world.root / "studio", "studio", buildable=False, **{"dependencies": ["core"]} | after
    )
    return world.run("plan", *options, "--no-torch", "--no-resolve").said("warning")


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (
            {"extras": {"ui": ["core[all]"]}},
            {"dependencies": ["core[all]"]},
            "now asks for core[all]",
        ),
        ({"extras": {"ui": ["plots"]}}, {"extras": {"ui": []}}, "plots in its extra 'ui'"),
        ({"uv": {"override-dependencies": ["arrays<2"]}}, {}, "no longer overrides arrays"),
        ({}, {"uv": {"exclude-newer": "2020-01-01"}}, "exclude-newer forbids"),
        (
            {"uv": {"sources": {"core": {"path": "../served/simple/core-1.0-py3-none-any.whl"}}}},
            {},
            "another source",
        ),
    ],
)
def test_any_change_of_the_project_is_noticed(world, server, before, after, reason):
    server.day_of = lambda name, version: "2021-01-01"
    assert reason in reason_after_change(world, before, after)


@pytest.mark.thorough
def test_a_new_dependency_of_a_folder_is_installed(world, server):
    library = wheels.studio(world.root / "studio/library", name="library")
    settings = {"sources": {"library": {"path": "library", "editable": True}}}
    world.run(*locked_by_uv(world, ["library"], uv=settings), "--no-torch")
    wheels.studio(library, 'dependencies = ["plots"]', name="library")
    assert "plots" in world.run().packages


def test_the_lock_gives_way_to_an_addition_and_its_updates_still_arrive(world, server):
    options = locked_by_uv(world)
    wheels.wheel(world.general, "newer", requires=["arrays>=2"])
    run = world.run(*options, "--no-torch", "--add", "newer")
    assert run.packages["arrays"] == "2.0" and "conflicts with it" in run.said("warning")
    assert "resolve" not in world.run().stages
    wheels.wheel(world.general, "core", "2.0", requires=["arrays"])
    run_uv(world, world.root / "studio", "lock", "--upgrade-package", "core")
    wheels.wheel(world.general, "core", "3.0", requires=["arrays"])
    assert world.run().packages["core"] == "2.0"


@pytest.mark.thorough
def test_the_extras_of_a_feature_that_is_not_taken_do_not_count_as_locked(world, server):
    folder = write_project(
        world.root / "studio",
        "studio",
        ["core"],
        extras={"a": ["core[all]"], "b": ["core[all]"]},
        buildable=False,
    )
    options = ["--project", folder, "--no-torch", *world.host(python=RUNNING_PYTHON)]
    world.run("lock", folder / "pylock.toml", *options, "--extra", "a")
    assert (
        "plots"
        in world.run("plan", *options, "--lock", folder / "pylock.toml", "--extra", "b").packages
    )

"""`add`, `remove` and `upgrade` edit the request, and change only what that demands."""

import subprocess

import pytest

from support import wheels
from support.world import thorough


def changes(run):
    return [(each["name"], each["from"], each["to"]) for each in run["changes"]]


@pytest.fixture
def small(world):
    """A venv without torch, in which `app` needs `base`."""
    wheels.wheel(world.links, "base")
    wheels.wheel(world.links, "app", requires=["base"])
    world.run(*world.asking("app"), "--no-torch")
    return world


def test_added_packages_come_and_go_with_what_only_they_need(small):
    wheels.wheel(small.links, "private")
    wheels.wheel(small.links, "tool", requires=["private", "base"])
    wheels.wheel(small.links, "base", "2.0")
    by_hand = wheels.wheel(small.links, "by-hand")

    added = small.run("add", "tool>=1", "base<3")
    assert changes(added) == [("private", None, "1.0"), ("tool", None, "1.0")]
    assert "Remembered: --add tool>=1, --add base<3" in added.said("decision")
    small.by_hand("install", by_hand)

    removed = small.run("remove", "Tool", "base", "by_hand")
    assert [name for name, _, after in changes(removed) if after is None] == [
        "by-hand",
        "private",
        "tool",
    ]
    assert "base stays, as it is needed by app." in removed.said("decision")
    assert small.run()["changes"] == []


def test_what_is_needed_or_absent_cannot_be_removed_or_upgraded(small):
    before = small.tree(ours=True)
    assert "base is needed by app" in small.run("remove", "base", exit=2).error
    assert "requirements.txt, line 1" in small.run("remove", "app", exit=2).error
    assert "Did you mean 'base'" in small.run("remove", "bsae", exit=2).error
    assert "not installed" in small.run("upgrade", "other", exit=2).error
    assert "add 'base==2'" in small.run("upgrade", "base==2", exit=2).error
    assert small.tree(ours=True) == before
    small.run("remove", "app", "--venv", small.root / "absent", exit=2)
    assert not (small.root / "absent").exists()


def test_a_package_of_the_default_stack_stays_out_once_it_is_removed(world, tables):
    wheels.torch(world.links)
    stack = [row for row in tables.packages if row.required and not row.group]
    for row in stack:
        version = row.version.lstrip(">=").partition(",")[0] or "1.0"
        files = {f"{module}/__init__.py": "" for module in row.imports or [row.name]}
        wheels.wheel(world.links, row.name, version, files=files)
    checks = {smoke.proves for smoke in tables.smokes} | {use.id for use in tables.uses}
    world.run("--find-links", world.links, *(f"--skip-check={name}" for name in checks))

    assert [name for name, *_ in changes(world.run("remove", "tensorboard"))] == ["tensorboard"]
    assert "tensorboard" not in world.run("upgrade").packages
    assert "tensorboard" in world.run("add", "tensorboard").packages
    assert "tensorboard" not in world.run("remove", "tensorboard").packages


def test_a_file_is_copied_once_with_its_includes_paths_and_constraints(small):
    plugin = small.root / "plugin"
    wheels.wheel(plugin / "wheels", "speech", requires=["voices"])
    wheels.offer(plugin / "wheels", "voices", {"1.0": "", "2.0": ""})
    local = wheels.wheel(plugin, "local")
    small.write("plugin/limits.txt", "voices<2\n")
    small.write("plugin/more.txt", f"./{local.name}\nelsewhere; os_name == 'other'\n")
    lines = "\ufeffspeech  # why\r\n-r more.txt\r\n-c limits.txt\r\n-f wheels\r\n"
    file = small.write("plugin/requirements.txt", lines)

    assert small.run("add", "-r", file).packages == dict.fromkeys(
        ["app", "base", "local", "speech", "voices"], "1.0"
    )
    file.write_text("other")
    assert small.run()["changes"] == []
    assert "elsewhere; os_name == 'other'" in small.run("list")["request"]["add"]

    file.write_text("--index-url https://elsewhere.invalid/simple\nspeech")
    assert "whole stack" in small.run("add", "-r", file, exit=2).error


@pytest.mark.parametrize("kind", ["editable", *thorough("git")])
def test_a_fork_gives_way_to_the_release_when_it_is_removed(small, kind):
    if kind == "git":
        fork = [
            f"git+{wheels.repository(small.root / 'fork', 'base', branches=['fix']).as_uri()}@fix"
        ]
    else:
        fork = ["-e", wheels.project(small.root / "fork", "base", "1.1.dev0")]
    small.run("add", *fork)
    assert not (small.site / "base/__init__.py").exists()
    assert small.run("remove", "base").packages["base"] == "1.0"
    assert (small.site / "base/__init__.py").exists() and (small.root / "fork/base.py").exists()


def test_adding_a_branch_again_takes_its_new_commit(small):
    folder = wheels.repository(small.root / "fork", "mine", branches=["fix"])
    line = f"git+{folder.as_uri()}@fix"
    small.run("add", line)
    (folder / "mine.py").write_text("VERSION = 'new'\n")
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b.invalid"]
    subprocess.run([*git, "commit", "-qam", "new"], check=True)
    assert changes(small.run("add", line)) == [("mine", "1.0", "1.0")]
    assert small.evaluate("import mine; print(mine.VERSION)") == "new"


def test_one_package_moves_as_far_as_it_can_and_takes_along_only_what_it_must(small):
    wheels.wheel(small.links, "other")
    wheels.wheel(small.links, "plugin", requires=["app<3"])
    small.run("add", "other", "plugin")
    for name in ("base", "other"):
        wheels.wheel(small.links, name, "2.0")
    for version in ("2.0", "3.0"):
        wheels.wheel(small.links, "app", version, requires=["base>=2"])

    run = small.run("upgrade", "app")
    assert changes(run) == [("app", "1.0", "2.0"), ("base", "1.0", "2.0")]
    assert "though 3.0 exists. It is held by plugin (<3)." in run.said("warning")
    outdated = {
        row["name"]: (row["newest"], row["reason"])
        for row in small.run("list", "--outdated")["outdated"]
    }
    assert outdated == {"app": ("3.0", "It is held by plugin (<3)."), "other": ("2.0", None)}
    assert changes(small.run("rollback")) == [("app", "2.0", "1.0"), ("base", "2.0", "1.0")]


def test_an_earlier_addition_that_blocks_the_stack_comes_with_a_way_out(small):
    wheels.wheel(small.links, "plugin", requires=["base<2"])
    wheels.wheel(small.links, "base", "2.0")
    small.run("add", "plugin")
    failed = small.run("-r", small.write("new.txt", "base>=2"), exit=4)
    [action] = failed["error"]["actions"]
    assert "`remove plugin`" in failed.error
    assert small.run(*action["arguments"], env={"STUDIO_INSTALL_VENV": None}).packages == {
        "base": "2.0"
    }


def test_a_terminal_gets_each_change_once_and_nothing_that_it_has_seen(installed):
    wheels.wheel(installed.links, "helper", "2.0")
    wheels.wheel(installed.links, "tool", requires=["helper>=2"])
    said = installed.text("add", "tool")
    assert " ~ helper 1.0 -> 2.0\n + tool 1.0\n" in said and said.count("helper") == 1
    assert "Capabilities" not in said and "Remembered: --add tool" in said


def test_explain_follows_the_chain_up_to_the_request(small):
    wheels.wheel(small.links, "deep")
    wheels.wheel(small.links, "middle", requires=["deep"])
    wheels.wheel(small.links, "tool", requires=["middle"])
    small.run("add", "tool")
    assert "It comes from --add: tool -> middle -> deep." in small.run("explain", "deep")["text"]


def test_a_venv_in_which_a_package_was_replaced_still_gets_a_proof(linked):
    wheels.wheel(linked.links, "helper", "2.0", files={"helper/__init__.py": "OTHER = 'code'"})
    linked.run("upgrade", "helper")
    assert "an earlier run proved" in linked.run("add", "helper>=2")["verified"]

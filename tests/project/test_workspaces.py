"""Workspaces are read as uv reads them. test_like_uv.py compares generated ones with uv itself."""

import pytest

from support import wheels
from support.projects import write_project
from support.world import posix_only

ROOT = (
    '[tool.uv.workspace]\nmembers = ["parts/*"]\n[tool.uv.sources]\nbase = { workspace = true }\n'
)


def planning(folder, world):
    return ["plan", "--project", folder, "--no-torch", "--find-links", world.links]


def test_a_bare_root_installs_its_members_and_a_member_finds_its_siblings(world):
    wheels.wheel(world.links, "base", "9.0")
    wheels.wheel(world.links, "arrays")
    root = world.write("mono/pyproject.toml", ROOT).parent
    wheels.studio(root / "parts/base", 'dependencies = ["arrays"]', name="base")
    trainer = wheels.studio(root / "parts/trainer", 'dependencies = ["base"]', name="trainer")
    world.run(*planning(root, world)[1:])
    assert world.evaluate("import trainer, arrays, base; print(base.ORIGIN)") == "folder"
    assert "resolve" not in world.run().stages
    assert world.run(*planning(trainer, world))["changed"] == []


def test_a_member_that_is_added_by_its_folder_takes_its_siblings_from_the_workspace(world):
    wheels.wheel(world.links, "base", "9.0")
    root = world.write("mono/pyproject.toml", ROOT).parent
    write_project(root / "parts/base", "base")
    write_project(root / "parts/trainer", "trainer", ["base"])
    run = world.run("plan", *world.asking("-e mono/parts/trainer"), "--no-torch")
    assert run.packages == {"trainer": "4.0", "base": "4.0"}


def test_a_member_may_come_from_another_workspace(world):
    write_project(world.write("mono/pyproject.toml", ROOT).parent / "parts/base", "base")
    sources = {"base": {"workspace": "../mono"}}
    folder = write_project(world.root / "studio", "studio", ["base"], uv={"sources": sources})
    assert world.run(*planning(folder, world)).packages["base"] == "4.0"


@pytest.mark.parametrize("source", [{"workspace": True}, {"path": "third/gym"}])
@pytest.mark.parametrize("pattern", ["third/gym", "third/*"])
def test_an_empty_folder_is_called_a_submodule_if_it_is_needed(world, source, pattern):
    settings = {"workspace": {"members": [pattern]}, "sources": {"gym": source}}
    folder = write_project(world.root / "studio", "studio", extras={"rl": ["gym"]}, uv=settings)
    (folder / "third/gym").mkdir(parents=True)
    command = [*planning(folder, world), "--no-resolve"]
    world.run(*command)
    assert "git submodule update" in world.run(*command, "--extra", "rl", exit=2).error


def test_a_mistake_in_a_member_is_named_and_one_in_a_file_above_is_not_ours(world):
    root = world.write("mono/pyproject.toml", ROOT).parent
    world.write("mono/parts/base/pyproject.toml", "[project")
    assert "base" in world.run(*planning(root, world), "--no-resolve", exit=2).error
    folder = write_project(root / "parts/base/example", "example")
    world.run(*planning(folder, world), "--no-resolve")


def test_a_members_own_overrides_do_not_count_and_the_run_says_so(world):
    root = world.write("mono/pyproject.toml", ROOT).parent
    base = write_project(
        root / "parts/base", "base", ["core<2"], uv={"override-dependencies": ["core"]}
    )
    run = world.run(*planning(base, world), "--no-resolve")
    assert run.packages["core"] == "<2" and "override-dependencies" in run.said("warning")


def test_a_members_own_index_is_asked_for_its_dependencies(world):
    server = world.serve()
    wheels.wheel(world.general, "inner", "9.0")
    wheels.wheel(world.served / "house", "inner")
    root = world.write("mono/pyproject.toml", ROOT).parent
    write_project(
        root / "parts/base", "base", ["inner"], uv={"index": [{"url": f"{server.url}/house"}]}
    )
    assert world.run(*planning(root, world)).packages["inner"] == "1.0"


def test_the_source_of_an_extra_that_was_not_asked_for_is_looked_at_only_if_needed(world):
    wheels.wheel(world.links, "core", requires=['kernels; extra == "fast"'], extras=["fast"])
    wheels.wheel(world.links, "kernels", "9.0")
    sources = {"kernels": {"git": (world.root / "no-repository").as_uri()}}
    extras = {"gpu": ["kernels"], "fast": ["core[fast]"]}
    folder = write_project(
        world.root / "studio", "studio", ["core"], extras=extras, uv={"sources": sources}
    )
    assert "kernels" not in world.run(*planning(folder, world)).packages
    assert "no-repository" in world.run(*planning(folder, world), "--extra", "fast", exit=5).error


def test_groups_add_to_the_default_ones_and_bring_their_pythons(world):
    groups = {"lint": ["linter"], "docs": ["writer"], "old": ["legacy"]}
    settings = {
        "default-groups": ["lint"],
        "dependency-groups": {"old": {"requires-python": "<3.11"}},
    }
    folder = write_project(world.root / "studio", "studio", groups=groups, uv=settings)
    command = [*planning(folder, world), "--no-resolve", *world.host()]
    assert {"linter", "writer"} <= world.run(*command, "--group", "docs").packages.keys()
    assert "group old needs Python <3.11" in world.run(*command, "--group", "old", exit=3).error
    write_project(folder, "studio", groups=groups, uv={"default-groups": "all"})
    assert {"linter", "writer", "legacy"} <= world.run(*command).packages.keys()


def test_a_project_that_is_no_package_is_not_replaced_by_a_strangers(world):
    wheels.wheel(world.links, "studio", "9.0")
    wheels.wheel(world.links, "plugin", requires=["studio"])
    folder = write_project(world.root / "studio", "studio", ["plugin"], buildable=False)
    assert world.run(*planning(folder, world)).packages == {"plugin": "1.0"}
    assert world.run(*planning(folder, world), "--add", f"-e {folder}").packages["studio"] == "4.0"


@posix_only
def test_a_workspace_is_found_through_a_link_and_a_broken_root_is_an_error(world):
    root = world.write("mono/pyproject.toml", ROOT).parent
    write_project(root / "parts/base", "base")
    (world.root / "link").symlink_to(write_project(root / "parts/trainer", "trainer", ["base"]))
    command = planning(world.root / "link", world)
    assert world.run(*command).packages["base"] == "4.0"
    world.write("mono/pyproject.toml", ROOT + "[tool")
    assert "mono" in world.run(*command, exit=2).error


def test_a_folder_whose_source_is_refused_does_not_fall_back_to_the_index(world):
    sources = {"inner": {"git": "https://example.invalid/inner", "lfs": True}}
    write_project(world.root / "library", "library", ["inner"], uv={"sources": sources})
    assert "LFS" in world.run("plan", *world.asking("-e library"), "--no-torch", exit=2).error

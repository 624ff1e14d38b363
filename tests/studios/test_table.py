"""The keys of a studio's table, and what a user once chose."""

import pytest

from studio_installer.model.errors import InputError
from studio_installer.project.studio_table import read_studio_table
from support import wheels
from support.studios import describe
from support.world import RUNNING_PYTHON, posix_only


def test_a_key_is_read_anew_by_each_run_and_a_flag_beats_it_for_good(world):
    wheels.wheel(world.links, "plots", "1.0")
    wheels.wheel(world.links, "plots", "2.0rc1")
    options = describe(world, "pre = true", ["plots"])
    assert world.run(*options).packages["plots"] == "2.0rc1"
    assert world.run("list")["request"]["pre"] is False
    describe(world, 'constraints = "limits.txt"', ["plots", "core"])
    world.write("studio/limits.txt", "core<2")
    assert world.run().packages["core"] == "1.0"

    describe(world, "pre = true", ["core"])
    wheels.wheel(world.links, "core", "3.0rc1")
    world.run(env={"STUDIO_INSTALL_PRE": "0"})
    assert world.run("upgrade").packages == {"core": "2.0"}


def test_optional_packages_and_variables_follow_the_table_and_its_cases(world):
    table = """optional = ["absent"]
        env = { MODE = "safe", HOME_OF_STUDIO = "$HOME" }
        [[tool.studio-installer.case]]
        when = { no_torch = true }
        optional = ["fast", "broken"]
        env = { MODE = "fast" }"""
    wheels.wheel(world.links, "fast")
    wheels.offer(world.links, "broken", {"1.0": "raise ImportError"})
    run = world.run(*describe(world, table))
    assert (run.packages.keys(), run.skipped.keys()) == ({"core", "fast"}, {"absent", "broken"})
    show = "import os; print(os.getenv('MODE'), os.getenv('HOME_OF_STUDIO'))"
    assert world.evaluate(show) == "fast $HOME"
    world.run(*describe(world))
    assert world.evaluate(show) == "None None"


def test_the_table_chooses_the_cache_and_the_hosts_of_a_lock(world):
    _, host = world.host(python=RUNNING_PYTHON)
    options = describe(world, f'cache-dir = ".cache"\nhosts = ["../{host.name}"]')
    run = world.run("lock", "pylock.toml", *options, env={"STUDIO_INSTALL_CACHE_DIR": None})
    assert run.said("decision").count("Resolving for") == 1 and host.name in run.said("decision")
    assert (world.root / "studio/.cache/studio-installer").is_dir()


def test_a_retired_extra_is_forgotten_but_a_misspelt_one_is_an_error(world):
    wheels.wheel(world.links, "speech")
    extras = '[project.optional-dependencies]\ntts = ["speech"]'
    world.run(*describe(world, project=extras), "--extra", "tts")
    describe(world)
    assert "no extra 'tts'" in world.run("--extra", "tts", exit=2).error
    run = world.run()
    assert "no longer has --extra tts" in run.said("warning") and "speech" not in run.packages
    assert not world.run().said("warning")


def test_a_rollback_holds_until_the_studios_files_change(world):
    wheels.wheel(world.links, "plots")
    for version in ("1.0", "2.0"):
        world.run(*describe(world, needs=[f"core=={version}"]))
    world.run("rollback")
    assert world.run("add", "plots").packages == {"core": "1.0", "plots": "1.0"}
    assert "rolled back" in world.run().said("warning")
    assert world.run(*describe(world, needs=["core>=2"])).packages["core"] == "2.0"


@posix_only
def test_shipped_files_speak_in_the_studios_name_and_leave_its_own_script_alone(world):
    studio = describe(world, 'run.default = "python -V"')[1]
    own = world.write("studio/start.bat", "@echo mine")
    assert "start.bat is the studio's own" in world.run("ship", studio).said("warning")
    assert own.read_text() == "@echo mine"
    said = world.text("--help", script=studio / "install.py")
    assert "start my-studio" in said and " ship " not in said and " lock " not in said
    assert f"To start my-studio:\n  {studio}/start.sh" in world.text(script=studio / "install.py")


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("no-tourch = true", "no-torch"),
        ('add = ["x"]', "unknown key 'add'"),
        ('pre = "yes"', "true or false"),
        ('exclude-newer = "7 days"', "cooldown"),
        ('cooldown = "soon"', "no duration"),
        ('env = { "A B" = "1" }', "environment variable"),
        ('addons = ["/x/*.txt"]', "relative"),
        ('run.default = { command = "a", url = "127.0.0.1:80" }', "web address"),
        ('run.default = "a && b"', "no shell"),
        ('step = [{ name = "a", run = [] }]', "is empty"),
        ('step = [{ name = "a", run = "b" }, { name = "a", run = "c" }]', "another name"),
        ('step = [{ name = "a", run = "b", inputs = ["src**"] }]', "not a pattern"),
    ],
)
def test_a_mistake_in_the_table_is_named(tmp_path, keys, named):
    (tmp_path / "pyproject.toml").write_text(f"[tool.studio-installer]\n{keys}")
    with pytest.raises(InputError) as raised:
        read_studio_table(tmp_path)
    assert named in raised.value.message + raised.value.fix

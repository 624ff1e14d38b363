"""An add-on gets its packages, and can never break the studio."""

import shutil

import pytest

from support import wheels
from support.studios import describe
from support.world import RUNNING_PYTHON

ADDONS = 'addons = ["extensions/*/requirements.txt"]\n'


def run_with(world, *options, **files):
    """Writes add-ons, and runs. Returns True for each one that is enabled, or else the reason."""
    for name, lines in files.items():
        world.write(f"studio/extensions/{name}/requirements.txt", lines)
    world.last = world.run(*options)
    return {row["name"]: row["enabled"] or row["reason"] for row in world.last["addons"]}


@pytest.fixture(autouse=True)
def speech(world):
    for version in ("1.0", "2.0"):
        wheels.wheel(world.links, "speech", version)


def test_an_addon_comes_and_goes_and_the_installed_one_wins_a_conflict(world):
    assert run_with(world, *describe(world, ADDONS), voice="speech==1.0") == {"voice": True}
    addons = run_with(world, audio="speech==2.0", empty="")
    assert (addons["voice"], addons["empty"]) == (True, True) and "speech" in addons["audio"]
    assert run_with(world) == addons and "resolve" not in world.last.stages
    shutil.rmtree(world.root / "studio/extensions/voice")
    assert run_with(world) == {"audio": True, "empty": True}
    assert world.installed()["speech"] == "2.0"
    assert world.evaluate("import studio_runtime; print(*studio_runtime.addons)") == "audio empty"


def test_a_conflict_is_told_briefly_and_only_while_the_addon_is_there(world):
    options = describe(world, ADDONS, ["speech==2.0"])
    reason = run_with(world, *options, old="speech<2")["old"]
    assert "dependencies; speech<2: from extensions" in reason and "No solution" not in reason
    shutil.rmtree(world.root / "studio/extensions/old")
    assert "old" not in world.run("check").said("warning")


def test_the_addon_that_fails_verification_is_found_in_one_change_that_rolls_back(world):
    check = "import core, studio_runtime; assert core.VERSION == '2.0'\n"
    world.write("studio/check.py", check + "assert 'crash' not in studio_runtime.addons")
    world.run(*describe(world, ADDONS + 'verify = ["python check.py"]'))
    addons = run_with(world, audio="speech", crash="", legacy="core<2")
    assert [name for name in addons if addons[name] is True] == ["audio"]
    assert "check.py" in addons["legacy"] and "legacy is left out" in world.last.said("warning")
    assert run_with(world) == addons and "verify" not in world.last.stages
    world.run("rollback")
    assert world.installed() == {"core": "2.0"}


def test_the_studios_own_failure_is_blamed_on_no_addon(world):
    world.write("studio/extensions/audio/requirements.txt", "speech")
    options = describe(world, ADDONS + """verify = ["python -c 'import absent'"]""")
    assert "absent" in world.run(*options, exit=7).error and not world.venv.exists()


def test_an_addon_changes_neither_torch_nor_the_source_of_a_package(world):
    for version in ("2.12.0", "2.13.0"):
        wheels.torch(world.links, f"{version}+cpu")
    wheels.wheel(world.links, "old-kernels", requires=["torch<2.13"])
    fork = wheels.wheel(world.root / "forks", "core", "2.0")
    own = wheels.wheel(world.root / "forks", "private")
    files = {
        "dependency": "old-kernels",
        "fork": f"core @ {fork.as_uri()}",
        "index": f"--find-links {fork.parent.as_uri()}\nprivate",
        "malformed": "speech >>> 1",
        "own": f"--extra-index-url https://download.pytorch.org/whl/cu118\n{own.as_uri()}",
        "pin": "torch==2.12.0",
    }
    options = describe(world, ADDONS)
    addons = run_with(world, *options, "--torch", ">=2", **files)
    assert [name for name in files if addons[name] is True] == ["own"]
    assert world.last["torch"] == "2.13.0+cpu" and "private" in world.installed()


def test_an_addon_moves_a_lock_within_the_studios_limits_and_is_never_published(world):
    wheels.wheel(world.links, "plots", requires=["tables>=1.5"])
    for version in ("1.0", "1.5", "2.0"):
        wheels.wheel(world.links, "tables", version)
    options = describe(world, ADDONS + 'lock = "pylock.toml"', ["core==2.0", "plots"])
    world.write("studio/extensions/search/requirements.txt", "tables<2\nspeech")
    world.run("lock", "studio/pylock.toml", *options, *world.host(python=RUNNING_PYTHON))
    assert "speech" not in (world.root / "studio/pylock.toml").read_text()
    addons = run_with(world, *options, ancient="tables==1.0", legacy="core==1.0")
    assert [name for name in addons if addons[name] is True] == ["search"]
    assert world.installed()["tables"] == "1.5" and not world.run()["changed"]
    shutil.rmtree(world.root / "studio/extensions")
    assert world.run().packages == {"core": "2.0", "plots": "1.0", "tables": "2.0"}

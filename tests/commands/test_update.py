"""`update` moves a studio's code and its packages together, or neither."""

import os
import signal
import subprocess

import pytest

from studio_installer.checkouts.releases import highest_release
from support import wheels
from support.world import posix_only, wait_until

WAIT = "import time; open('../verifying', 'w'); time.sleep(60)"


def git(folder, *words):
    identity = [
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@b.invalid",
        "-c",
        "protocol.file.allow=always",
    ]
    done = subprocess.run(
        ["git", "-C", folder, *identity, *words], check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


class Studio:
    """A maintainer's repository, whose code fits one version of `core`, and a user's clone."""

    def __init__(self, world, table=""):
        self.world, self.table = world, table
        self.origin, self.clone = world.root / "origin", world.root / "studio"
        world.write("origin/settings.py", "PORT = 1")
        git(self.origin, "init", "-b", "main")
        self.first = self.release("1.0")

    def release(self, version, check=""):
        wheels.wheel(self.world.links, "core", version)
        self.world.write(
            "origin/check.py", f"import core; assert core.VERSION == {version!r}\n{check}"
        )
        project = f'[project]\nname = "studio"\nversion = "1"\ndependencies = ["core=={version}"]\n'
        table = f'[tool.studio-installer]\nverify = ["python check.py"]\n{self.table}'
        self.world.write("origin/pyproject.toml", project + table)
        git(self.origin, "add", "-A")
        git(self.origin, "commit", "-m", f"Release {version}")
        git(self.origin, "tag", f"v{version}")
        return git(self.origin, "rev-parse", "HEAD")

    def install(self, *clone_options):
        git(self.world.root, "clone", *clone_options, self.origin.as_uri(), self.clone)
        self.world.run("--project", self.clone, "--no-torch", "--find-links", self.world.links)

    @property
    def at(self):
        return git(self.clone, "rev-parse", "HEAD"), self.world.installed()["core"]


@pytest.fixture
def studio(world):
    world.as_script = True
    return Studio(world)


def test_a_good_release_is_taken_a_bad_one_is_not_and_rollback_returns_both(world, studio):
    studio.install()
    edit = world.write("studio/settings.py", "PORT = 2")
    good = studio.release("2.0")
    news = {"current": studio.first, "available": good, "notes": ["Release 2.0"]}
    assert world.run("update", "--check")["update"] == news and studio.at == (studio.first, "1.0")
    assert world.run("update")["changes"] == [{"name": "core", "from": "1.0", "to": "2.0"}]

    studio.release("3.0", check="raise SystemExit('a bad release')")
    assert "a bad release" in world.run("update", exit=7).error
    assert studio.at == (good, "2.0")
    world.run("rollback")
    world.run()
    assert studio.at == (studio.first, "1.0") and edit.read_text() == "PORT = 2"
    assert git(studio.clone, "branch", "--show-current") == "main"


def test_an_edit_that_git_would_overwrite_and_a_plain_folder_are_refused(world, studio):
    studio.install()
    world.write("origin/settings.py", "PORT = 3")
    studio.release("2.0")
    world.write("studio/settings.py", "PORT = 2")
    assert "settings.py" in world.run("update", exit=2).error
    assert studio.at == (studio.first, "1.0")
    (studio.clone / ".git").rename(world.root / "elsewhere")
    assert "git init" in world.run("update", exit=2).error


@posix_only
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, getattr(signal, "SIGKILL", 9)], ids=["cancel", "kill"]
)
def test_an_update_that_is_stopped_leaves_the_old_studio(world, studio, number):
    studio.install()
    studio.release("2.0", check=WAIT)
    process = world.start("update")
    wait_until((world.root / "verifying").exists)
    os.kill(process.pid, number)
    process.communicate()
    if number != signal.SIGTERM:
        wait_until(lambda: world.start().wait() != 8)
    assert studio.at == (studio.first, "1.0")


def test_a_shallow_clone_at_a_tag_gets_the_highest_release_with_its_submodule(world):
    world.as_script = True
    world.env |= {"GIT_ALLOW_PROTOCOL": "file"}
    studio = Studio(world, 'update.tags = "v*"')
    studio.install("--depth=1", "--branch=v1.0")
    library = wheels.repository(world.root / "library", "library", branches=["main"])
    git(studio.origin, "submodule", "add", library.as_uri(), "library")
    highest = studio.release("1.10")
    studio.release("2.0rc1")
    world.run("update")
    assert studio.at == (highest, "1.10") and (studio.clone / "library/library.py").exists()
    assert world.run("update")["update"]["available"] is None


@pytest.mark.parametrize(
    ("tags", "pattern", "highest"),
    [
        ("v1.9 v1.10 v2.0rc1 weekly-3 vNext", "v*", "v1.10"),
        ("studio-2 studio-10 other-11", "studio-*", "studio-10"),
        ("nightly", "*", None),
    ],
)
def test_releases_are_ranked_by_their_versions(tags, pattern, highest):
    assert highest_release(tags.split(), pattern) == highest

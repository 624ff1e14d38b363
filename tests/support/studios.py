"""Studios for tests: a folder with a table, and a maintainer's repository with a user's clone."""

import json
import subprocess

from support import wheels


def describe(world, table="", needs=("core",), project=""):
    """Writes a studio without torch, whose folder of wheels has `core` 1.0 and 2.0."""
    if not any(world.links.glob("core-*")):
        for version in ("1.0", "2.0"):
            wheels.wheel(world.links, "core", version)
    text = f'[project]\nname = "my-studio"\nversion = "1"\ndependencies = {json.dumps(needs)}\n'
    text += (
        f'{project}\n[tool.studio-installer]\nno-torch = true\nfind-links = "../links"\n{table}\n'
    )
    return ["--project", world.write("studio/pyproject.toml", text).parent]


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

"""A seeded walk over commands, damage, kills and the user's own files and builds.

After each step the promises hold: nothing of the user's is lost, a failure has changed nothing,
and exit 0 means a venv that works.

STUDIO_TEST_SEEDS=200 tries more seeds than the usual few.
"""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from studio_installer.util.files import files_below
from support import wheels
from support.killer import killed
from support.scenarios import newer_stack
from support.world import damage, posix_only

SEEDS = range(int(os.environ.get("STUDIO_TEST_SEEDS", "4")))
STEPS = 10
NAMES = ("notes.txt", "mine.py", "model.safetensors", "12345678", "run.log", "a.tmp", "new/b.json")
COMMANDS = (
    [],
    ["--upgrade"],
    ["--deep"],
    ["--add", "trainer==1.0"],
    ["--add", "trainer==2.0"],
    ["--add", "shared-a"],
    ["--add", "shared-b"],
    ["--add", "broken"],
    ["--add", "absent"],
    ["--reset", "--no-torch"],
    ["rollback"],
    ["clean"],
)
STAGES = ("inspect", "resolve", "stage", "publish", "probe", "verify", "commit")
# The manual says that these are ours whole.
OUR_FOLDERS = re.compile(r"/(uv/[^/]+/.|uv/\.tmp|tmp/run-|tools/.|draft-)")


class User:
    """Scatters files and links, edits ours, and remembers all of it."""

    def __init__(self, world, chance):
        self.world, self.chance = world, chance
        self.contents, self.links = set(), set()
        self.outside = world.root / "outside"
        self.outside_files = {}

    def act(self, *, in_work_folders):
        if self.world.venv.exists():
            folders = self._folders(in_work_folders)
            for action in self.chance.choices([self.add, self.link, self.edit, self.fork], k=3):
                action(self.chance.choice(folders))

    def add(self, folder):
        path = folder / self.chance.choice(NAMES)
        if self._is_free(path) and not path.parent.is_symlink():
            self.world.write(path, self._new_content())

    def link(self, folder):
        path = folder / f"link-{len(self.links)}"
        if self._is_free(path):
            target = self._new_outside_file()
            self._link(path, self.chance.choice([target, target.parent, target / "gone"]))

    def edit(self, _):
        if modules := [
            path for path in self._modules() if not path.read_text().startswith("# mine")
        ]:
            damage(self.chance.choice(modules), self._new_content().encode())

    def fork(self, _):
        """Swaps a package's folder for a link, if that loses nothing of the user's."""
        folders = {path.parent for path in self._modules() if path.name == "__init__.py"}
        if folders and self.chance.random() < 0.4:
            folder = self.chance.choice(sorted(folders))
            if not self._found(folder):
                shutil.rmtree(folder)
                self._link(folder, self._new_outside_file().parent)

    def build(self):
        """Installs an own build of a dependency, unless pip would delete some of their work."""
        folder = self.world.site / "helper"
        if folder.is_dir() and not folder.is_symlink() and not self._found(folder):
            files = {"helper/__init__.py": self._new_content()}
            built = wheels.wheel(self.world.root / "build", "helper", files=files)
            self.world.by_hand("install", "--reinstall", built)

    def suffer(self):
        """Loses or zeroes a module that is not theirs, a record of the venv, and cached files."""
        modules = [path for path in self._modules() if not path.read_text().startswith("# mine")]
        records = [
            path for path in self.world.venv.glob(".studio/*.json*") if not self._is_mine(path)
        ]
        cached = sorted(
            path for path in files_below(self.world.cache / "uv") if not self._is_mine(path)
        )
        for files, count in ((modules, 1), (sorted(records), 1), (cached, 8)):
            for path in self.chance.sample(files, min(len(files), self.chance.randint(0, count))):
                size = path.stat().st_size
                path.unlink() if self.chance.random() < 0.5 else damage(path, bytes(size))

    def _is_mine(self, path):
        return path.is_symlink() or path.read_bytes().startswith(b"# mine")

    def assert_has_everything(self, story):
        found = self._found(self.world.venv, self.world.cache)
        assert (self.contents | self.links) - found == set(), story
        outside = (path for path in files_below(self.outside) if path.suffix != ".pyc")
        assert {path: path.read_text() for path in outside} == self.outside_files, story

    def _folders(self, in_work_folders):
        tops = (self.world.venv, self.world.cache)
        folders = [Path(folder) for top in tops for folder, _, _ in os.walk(top)]
        return sorted(
            folder
            for folder in folders
            if not OUR_FOLDERS.search(folder.as_posix())
            and (in_work_folders or "/.studio/tx-" not in folder.as_posix())
        )

    def _modules(self):
        files = files_below(self.world.venv / "lib")
        return sorted(path for path in files if path.suffix == ".py" and not path.is_symlink())

    def _is_free(self, path):
        return "outside" not in path.resolve().parts and not os.path.lexists(path)

    def _new_content(self):
        self.contents.add(content := f"# mine {len(self.contents)}\n")
        return content

    def _new_outside_file(self):
        path = self.world.write(self.outside / f"{len(self.outside_files)}/__init__.py", "# fork\n")
        self.outside_files[path] = path.read_text()
        return path

    def _link(self, path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
        self.links.add(str(target))

    def _found(self, *folders):
        found = set()
        for path in files_below(*folders):
            if path.is_symlink():
                found.add(os.readlink(path))
            elif path.stat().st_size < 20:
                found.add(path.read_text("latin-1"))
        return found & (self.contents | self.links)


@posix_only
@pytest.mark.parametrize("seed", SEEDS)
def test_every_promise_holds_along_a_random_walk(world, seed):
    chance = random.Random(seed)
    user, request, story = User(world, chance), world.small_stack(), []
    for name in ("a", "b"):
        files = {
            f"shared/{name}/__init__.py": "",
            f"shared_{name}-1.0.data/data/share/{name}": name,
        }
        wheels.wheel(world.links, f"shared-{name}", files=files)
    wheels.wheel(world.links, "broken", files={"broken.py": "raise ValueError"})
    for step in range(STEPS):
        command = chance.choice(COMMANDS) if step else []
        arguments = command if command[:1] in (["rollback"], ["clean"]) else [*command, *request]
        end = chance.choice(["finish", "finish", "meddle", "cancel", "kill"])
        story.append((command, end))

        def meddle(cancel, end=end):
            user.act(in_work_folders=False)
            if end == "cancel":
                cancel.set()

        if end == "kill":
            killed(world, str(chance.randint(1, 16)), *arguments)
        else:
            during = {} if end == "finish" else {chance.choice(STAGES): meddle}
            is_settled = end == "finish" and not (world.venv / ".studio/journal").exists()
            before = world.tree()
            run = world.run(*arguments, exit=(0, 2, 4, 6, 7, 130), during=during)
            if is_settled and run.exit:
                assert world.tree() == before, story
            elif is_settled and command[:1] not in (["clean"], ["rollback"]):
                world.run("check", "--deep")
        user.assert_has_everything(story)
        newer_stack(world)
        if world.python.exists() and end != "kill" and chance.random() < 0.5:
            chance.choice([user.build, user.suffer])()
        user.act(in_work_folders=end != "kill")
    world.run("--reset", *request), world.run("clean")
    user.assert_has_everything(story)
    world.run("check", "--deep")

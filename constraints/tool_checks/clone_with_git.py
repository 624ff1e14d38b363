"""git commits a file, and a clone then has it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

git = shutil.which("git")
if git is None:
    sys.exit("there is no git")
# The user's settings may ask for a signature or run hooks, and GIT_DIR names another repository.
env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
env.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1", HOME=os.getcwd())
Path("origin").mkdir()
Path("origin/note").write_text("kept")
for words in (
    "-C origin init -q",
    "-C origin add note",
    "-C origin -c user.name=check -c user.email=check@example.invalid commit -q -m note",
    "clone -q --no-local origin copy",
):
    if subprocess.call([git, *words.split()], env=env):
        sys.exit(f"`git {words}` fails")
if Path("copy/note").read_text() != "kept":
    sys.exit("a clone differs from its origin")

"""Projects written from dictionaries, and the pinned uv's own opinion of them."""

import subprocess

import tomli
import tomli_w
import uv
from packaging.markers import Marker

from support.world import BASE_PYTHON

BUILD_SYSTEM = {"requires": [], "build-backend": "backend", "backend-path": ["."]}


def write_project(folder, name, dependencies=(), *, extras=None, groups=None, uv=None, **more):
    """Writes a pyproject.toml that can be planned and locked, though not built.

    Without a name, it is the bare root of a workspace.
    """
    data = {"tool": {"uv": uv or {}}, "dependency-groups": groups or {}}
    if name:
        data["project"] = {"name": name, "version": "4.0", "requires-python": ">=3.10"}
        data["project"] |= {"dependencies": list(dependencies)}
        data["project"] |= {"optional-dependencies": extras or {}}
        if more.get("buildable", True):
            data["build-system"] = BUILD_SYSTEM
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(tomli_w.dumps(data))
    return folder


def run_uv(world, folder, *arguments, check=True):
    """Runs the pinned uv in a folder, with the world's index as its default one."""
    env = {"UV_PYTHON": BASE_PYTHON, "UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never"}
    env["UV_DEFAULT_INDEX"] = world.env.get("PIP_INDEX_URL")
    done = subprocess.run(
        [uv.find_uv_bin(), *map(str, arguments)],
        cwd=folder,
        env=world.variables(env),
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stderr
    return done


def synced_by_uv(world, folder, *options):
    """Returns the versions that `uv sync` would install here, or None if uv refuses the project.

    It leaves no lock behind.
    """
    done = run_uv(
        world, folder, "export", "--format=pylock.toml", "--no-dev", *options, check=False
    )
    for above in (folder, *folder.parents[:2]):
        (above / "uv.lock").unlink(missing_ok=True)
    if done.returncode:
        return None
    entries = tomli.loads(done.stdout).get("packages", [])
    here = (each for each in entries if "marker" not in each or Marker(each["marker"]).evaluate())
    return {entry["name"]: entry.get("version", "4.0") for entry in here}

"""Requests that tests in more than one file make."""

import shutil
import subprocess

from support import wheels


def every_kind(world):
    server = world.serve()
    wheels.torch(world.links)
    (
        wheels.project(world.root / "my folder", "folder"),
        wheels.project(world.root / "editable", "editable"),
    )
    wheels.sdist(world.general, world.root / "scratch", "source-only")
    archive = wheels.sdist(world.served / "files", world.root / "scratch", "archive")
    lines = [
        "./my folder",
        "-e ./editable",
        "source-only",
        f"{server.url}/files/{archive.name}",
        str(wheels.wheel(world.root / "loose", "loose")),
    ]
    lines.append(
        f"remote @ {server.url}/files/{wheels.wheel(world.served / 'files', 'remote').name}"
    )
    if shutil.which("git"):
        repository = wheels.project(world.root / "repository/sub", "from-git").parent
        for command in (
            "init -q",
            "add .",
            "-c user.name=t -c user.email=t@example.com commit -qm t",
        ):
            subprocess.run(["git", *command.split()], cwd=repository, check=True)
        lines.append(f"git+{repository.as_uri()}#subdirectory=sub")
    return world.asking(*lines), len(lines)


def newer_stack(world):
    wheels.wheel(world.links, "trainer", "2.0", requires=["other"], script="train")
    wheels.wheel(world.links, "other", files={"other.py": ""})

"""Builds a wheel with pip, for a bundle, whose machine may lack git and compilers."""

import os
from pathlib import Path

import pip

from studio_installer.index import Catalog, Fetched
from studio_installer.model.errors import ConflictError
from studio_installer.util.files import list_folder
from studio_installer.util.process import run_process
from studio_installer.util.run import Run
from studio_installer.uv import gateway, messages

_PIP_OPTIONS = ("--no-deps", "--no-cache-dir", "--no-input", "--use-pep517", "--wheel-dir=out")


def build_wheel(source: Fetched, python: str, catalog: Catalog, run: Run) -> Path:
    """Builds a source archive or tree, and returns a wheel that runs on the catalog's host."""
    name, folder = source.package.name, run.new_folder()
    runner = Path(pip.__file__).with_name("__pip-runner__.py")
    command = [python, "-I", str(runner), "wheel", *_PIP_OPTIONS, _address(source)]
    env = {**run.child_environment, **catalog.index.child_variables()}
    env.update(PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1", TMPDIR=str(folder))
    with gateway.serve(catalog, run) as view:
        if view.index_url:
            env.update(PIP_INDEX_URL=view.index_url)
        elif view.links_url:
            env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=view.links_url)
        status, output = run_process(command, env=env, cwd=folder, cancel=run.cancel)
    run.events.log(output)
    wheel = next(iter(list_folder(folder / "out")), None)
    if status != 0 and view.errors:
        raise view.errors[0]
    if status != 0 or wheel is None:
        message = f"{name} could not be built:\n{messages.complaint(output)}"
        raise ConflictError(message, "Choose a version that has a wheel.")
    if catalog.index.rank(wheel) is None:
        raise ConflictError(
            f"{name} exists as source only, and builds here into {wheel}, which does not run on "
            f"{catalog.index.host.platform}.",
            "Build its wheel on such a machine, and name that folder with --find-links.",
        )
    return folder / "out" / wheel


def _address(source: Fetched) -> str:
    package, archive = source
    if archive is not None:
        address = archive.as_uri()
    elif package.kind == "vcs":
        address = f"git+{package.url}@{package.commit}"
    else:
        address = package.url
    return f"{address}#subdirectory={package.subdirectory}" if package.subdirectory else address

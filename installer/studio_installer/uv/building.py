"""Builds a wheel with pip, for a bundle, whose machine may lack git and compilers."""

import os
from pathlib import Path

import pip

from studio_installer.index.access import child_variables
from studio_installer.index.catalog import Catalog
from studio_installer.model.errors import ConflictError
from studio_installer.model.packages import LockedPackage
from studio_installer.util.files import list_folder
from studio_installer.util.process import run_process
from studio_installer.uv import gateway
from studio_installer.uv.command import complaint


def build_wheel(
    package: LockedPackage, archive: Path | None, python: str, catalog: Catalog
) -> Path:
    run = catalog.sources.run
    folder = run.new_folder()
    address = (
        archive.as_uri()
        if archive
        else f"git+{package.url}@{package.commit}"
        if package.kind == "vcs"
        else package.url
    )
    address += f"#subdirectory={package.subdirectory}" if package.subdirectory else ""
    with gateway.serve(catalog) as view:
        env = {
            **run.child_environment,
            **child_variables(catalog.sources.settings, run.environ),
        }
        env |= {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "TMPDIR": str(folder),
        }
        index = view.variables.get("UV_DEFAULT_INDEX")
        env |= (
            {"PIP_INDEX_URL": index}
            if index
            else {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": view.variables["UV_FIND_LINKS"]}
        )
        command = [
            python,
            "-I",
            str(Path(pip.__file__).with_name("__pip-runner__.py")),
            "wheel",
            "--no-deps",
            "--no-cache-dir",
            "--no-input",
            "--use-pep517",
            "--wheel-dir=out",
            address,
        ]
        status, output = run_process(command, env=env, cwd=folder, cancel=run.cancel)
    run.events.log(output)
    built = list_folder(folder / "out")
    if status != 0 or not built:
        raise (
            view.errors[0]
            if view.errors
            else ConflictError(
                f"{package.name} could not be built:\n{complaint(output)}",
                "Choose a version that has a wheel.",
            )
        )
    if catalog.sources.rank(built[0]) is None:
        raise ConflictError(
            f"{package.name} exists as source only, and builds here into {built[0]}, which does "
            f"not run on {catalog.sources.host.platform}.",
            "Build its wheel on such a machine, and name that folder with --find-links.",
        )
    return folder / "out" / built[0]

"""Takes checksums of what a venv depends on outside itself: machine, variables and local code."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from studio_installer.host.identity import machine_identity, python_identity, stamps_of_path_lists
from studio_installer.model.goal import Config
from studio_installer.model.host import Interpreter
from studio_installer.model.installed import Dist
from studio_installer.model.layout import SCRIPTS, Venv
from studio_installer.model.plan import Plan
from studio_installer.model.surroundings import STUDIO_FOLDER, ProjectCode, Shell, Surroundings
from studio_installer.model.tables import Tables
from studio_installer.model.urls import local_path
from studio_installer.state.digests import checksum
from studio_installer.util.files import same_folder, stamp_of
from studio_installer.util.run import Run
from studio_installer.venv.exports import editable_folder
from studio_installer.venv.project_code import copied_code, editable_code
from studio_installer.verify.recheck_rules import matching, unlisted_variables


def read_surroundings(
    plan: Plan,
    dists: Mapping[str, Dist],
    venv: Venv,
    python: Interpreter,
    config: Config,
    run: Run,
) -> Surroundings:
    """Returns the surroundings of a venv that has this plan's packages."""
    code = {name: code for name, code, _ in _projects(plan, dists, venv)}
    folder = config.project_folder
    if folder and plan.verify_commands and not config.request.verify:
        code[STUDIO_FOLDER] = editable_code(folder)._replace(built="")
    return Surroundings(shell_of(plan, venv, python, config.tables, run), code)


def changed_since(plan: Plan, dists: Mapping[str, Dist], venv: Venv, time_ns: int) -> set[str]:
    """Returns the non-editable local projects with a file that was modified after `time_ns`."""
    return {name for name, _, latest in _projects(plan, dists, venv) if latest > time_ns}


def shell_of(plan: Plan, venv: Venv, python: Interpreter, tables: Tables, run: Run) -> Shell:
    """Returns the checksums of this machine and its variables."""
    path = path_outside(venv, run.child_environment)
    variables = unlisted_variables(run.child_environment, plan.env, tables) | {"PATH": path}
    machine = checksum(
        python_identity(python),
        machine_identity(run.environ, tables.system_files),
        stamps_of_path_lists(matching(variables, tables.library_variables).values()),
        matching(variables, tables.proof_variables),
        [_stamp_of_program(path, program) for program in tables.system_programs],
    )
    return Shell(machine, checksum(variables))


def path_outside(venv: Venv, environ: Mapping[str, str]) -> str:
    """Returns PATH without the venv's scripts folder, so that activation makes no difference."""
    folders = environ.get("PATH", "").split(os.pathsep)
    return os.pathsep.join(each for each in folders if not same_folder(each, venv.root / SCRIPTS))


def _stamp_of_program(path: str, program: str) -> str:
    """Returns the stamp of the first file with this name on a PATH, or "" if there is none."""
    name = f"{program}.exe" if os.name == "nt" else program
    stamps = (stamp_of(os.path.join(folder, name)) for folder in path.split(os.pathsep) if folder)
    return next(filter(None, stamps), "")


def _projects(
    plan: Plan, dists: Mapping[str, Dist], venv: Venv
) -> Iterator[tuple[str, ProjectCode, int]]:
    """Yields each local project's name, its checksums, and the time of its last change.

    The time is 0 for an editable.
    """
    for package in plan.packages:
        dist = dists.get(package.name)
        folder: Path | None = None
        if dist and package.kind == "directory":
            folder = local_path(package.url)
        elif dist and package.kind == "adopted":
            folder = editable_folder(venv.root, dist)
        if dist is None or folder is None or not folder.is_dir():
            continue
        if package.kind == "adopted":
            # The user built it, so rebuilding it is up to the user too.
            yield package.name, editable_code(folder)._replace(built=""), 0
        elif package.editable:
            yield package.name, editable_code(folder), 0
        else:
            paths = (path for path in dist.files if not path.startswith(f"{dist.info}/"))
            filenames = {path.rpartition("/")[2] for path in paths}
            code, last_change = copied_code(folder, filenames)
            yield package.name, code, last_change

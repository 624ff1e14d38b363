"""Computes a proof's key, which describes a venv and its machine.

The key is so detailed that a proof for one venv is valid for every venv with the same key.
"""

import json
import socket
from collections.abc import Iterable, Mapping, Set
from itertools import chain
from pathlib import Path

from studio_installer.host.identity import python_identity
from studio_installer.host.machine import Machine
from studio_installer.model.attempt import Applied
from studio_installer.model.evidence import ProbeTarget
from studio_installer.model.goal import Goal
from studio_installer.model.installed import HASH, Dist, FileRecord, OwnedPaths, files_of
from studio_installer.model.layout import SCRIPTS, Venv
from studio_installer.model.plan import Plan
from studio_installer.util.files import entries_of, on_disk, walk
from studio_installer.util.hashes import sha256_of, sha256_of_text
from studio_installer.util.run import Run
from studio_installer.venv import integrity, scaffold
from studio_installer.venv.distributions import BY_INSTALLERS, is_bytecode
from studio_installer.verify.inheritance import keyed_variables
from studio_installer.verify.probe_runner import SCRIPT
from studio_installer.verify.proofs import ProofKey
from studio_installer.verify.surroundings import path_outside, shell_of


def proof_key(
    plan: Plan,
    applied: Applied,
    goal: Goal,
    venv: Venv,
    target: ProbeTarget,
    run: Run,
    *,
    projects: Set[str],
    without: Set[str] = frozenset(),
) -> ProofKey | None:
    """Returns a venv's key, computed from the recorded hashes of its files.

    Returns None if part of the venv cannot be read, or if it sees the system's site-packages. The
    key is computed as if the packages in `without` were not installed. It also leaves out the files
    of the local `projects`, whose steps are never inherited.
    """
    if scaffold.configuration(venv).get("include-system-site-packages") == "true":
        return None
    dists, tables = applied.inventory.dists, goal.tables
    unowned = _unowned(venv.root, goal.site, dists | applied.inventory.components, without)
    if unowned is None:
        return None
    left_out = {*projects, *without}
    packages = [dist for name, dist in sorted(dists.items()) if name not in left_out]
    variables = keyed_variables(run.child_environment, target, plan.env, tables)
    return ProofKey(
        files=_hash(
            [_hash(_file_hashes(venv.root, dist.files)) for dist in packages],
            sorted(
                (package.name, package.sha256 or "")
                for package in plan.packages
                if package.name not in without
            ),
            [tool.contents for tool in plan.tools],
        ),
        unowned=_hash(unowned),
        interpreter=_hash(python_identity(goal.python)),
        machine=_hash(
            socket.gethostname(),
            Machine(run.environ).read("/etc/machine-id"),
            shell_of(plan, venv, goal.python, tables, run).machine,
            goal.host._replace(env={}, markers={}),
            target.device,
            target.archs,
        ),
        variables=_hash(variables | {"PATH": path_outside(venv, run.child_environment)}),
        scripts=_hash(
            sha256_of(SCRIPT),
            [smoke._replace(script="") for smoke in tables.smokes],
            tables.probe_steps,
        ),
    )


def is_as_recorded(applied: Applied, root: Path, run: Run) -> bool:
    """Whether the files on disk match the recorded hashes, from which the key was computed.

    Packages that this run installed are skipped, as installing hashes their files.
    """
    dists = applied.inventory.dists
    files = files_of(dists[name] for name in sorted(dists.keys() - applied.fresh))
    if integrity.compare(root, files, deep=True, cancel=run.cancel).damaged:
        return False
    # The bytecode of a newly installed package was hashed when it was restored from the cache.
    compiled = applied.bytecode if files else {}
    damage = integrity.compare(root, compiled, deep=True, cancel=run.cancel).damaged
    return all(kind == "missing-file" for kind in damage.values())


def _file_hashes(root: Path, files: Mapping[str, FileRecord]) -> list[str]:
    """Lists each file with its hash, except for files that depend on the venv's location."""
    rows, unhashed = [], []
    for path, record in files.items():
        if path.startswith(f"{SCRIPTS}/") or (".dist-info" in path and BY_INSTALLERS.search(path)):
            continue
        if record[HASH]:
            rows.append(f"{path} {record[HASH]}")
        elif not is_bytecode(path):
            unhashed.append(path)
    hashed = integrity.hashed_records(root, unhashed)
    return sorted([*rows, *(f"{path} {record[HASH]}" for path, record in hashed.items())])


def _unowned(
    root: Path, site: str, dists: Mapping[str, Dist], without: Set[str]
) -> list[str] | None:
    """Lists the files in site-packages that no package owns, and the importable folders.

    Returns None if one of those files is unreadable, or is a link to a folder.
    """
    owned = OwnedPaths(dists.values())
    entries = entries_of(on_disk(root, site))
    files = chain.from_iterable(
        walk(root, f"{site}/{name}") if is_folder else [f"{site}/{name}"]
        for name, is_folder in entries
    )
    paths = [path for path in files if path not in owned and not is_bytecode(path)]
    hashed = integrity.hashed_records(root, paths)
    if len(hashed) < len(paths):
        return None
    # Even an empty folder can be imported.
    folders = {name for name, is_folder in entries if is_folder and name.isidentifier()}
    # The installer's own folder is not there yet when a new venv is verified.
    folders -= {"__pycache__", "studio_runtime"}
    if without:
        others = _top_folders(site, (dist for name, dist in dists.items() if name not in without))
        folders -= _top_folders(site, (dists[name] for name in without)) - others
    return sorted([*folders, *(f"{path} {record[HASH]}" for path, record in hashed.items())])


def _top_folders(site: str, dists: Iterable[Dist]) -> set[str]:
    return {path.removeprefix(f"{site}/").partition("/")[0] for path in files_of(dists)}


def _hash(*parts: object) -> str:
    return sha256_of_text(json.dumps(parts, sort_keys=True))

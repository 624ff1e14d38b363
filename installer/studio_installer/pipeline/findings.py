"""Problems that need the policy to see: the user's own packages, the hardware, the shell."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from studio_installer.model.installed import Inventory, Problem
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement, Wanted
from studio_installer.model.versions import local_label, release_in
from studio_installer.pipeline.plan import Plan
from studio_installer.pipeline.situation import Situation
from studio_installer.util.files import list_folder
from studio_installer.venv import runtime_package

NEEDS_RESOLUTION = ("unmet-dependency", "mismatched-package")


def users_own(situation: Situation, inventory: Inventory, last: Plan | None = None) -> set[str]:
    """Installed packages that we did not put there."""
    state = situation.state
    ours = (situation.saved.versions.keys() - set(state.theirs)) if state else set()
    added = last.versions.keys() - situation.inventory.dists.keys() if last else set()
    return inventory.dists.keys() - ours - added - {runtime_package.NAME}


def _strays(
    situation: Situation, inventory: Inventory, wanted: Wanted, last: Plan | None
) -> Iterator[tuple[Problem, Requirement | None]]:
    """Each problem of a package outside the lock, with the requirement that would mend it."""
    skipped = {skip.name: skip for skip in wanted.skips}
    names = users_own(situation, inventory, last) - situation.saved.versions.keys()
    for name in sorted(skipped.keys() & inventory.dists.keys()):
        yield (
            Problem(
                "unwanted-package",
                name,
                f"rule '{skipped[name].rule}' leaves it out: {skipped[name].reason}",
            ),
            None,
        )
    names -= skipped.keys()
    if not names or situation.venv is None:
        return
    from studio_installer.venv.dependencies import unmet

    dists, tables = inventory.dists, situation.tables
    for pin in (
        need for need in wanted.constraints + wanted.overrides if need.rule and need.name in names
    ):
        if not release_in(dists[pin.name].version, pin.specifier):
            detail = f"{dists[pin.name].version} is outside {pin.specifier}, by {pin.origin}"
            yield (
                Problem("mismatched-package", pin.name, detail),
                Requirement(pin.name, "the venv", optional=True),
            )
    torch = dists["torch"].version if "torch" in dists else ""
    for name in sorted(names & tables.companions):
        variant = local_label(dists[name].version)
        if tables.variant_named(variant) and local_label(torch) not in ("", variant):
            yield (
                Problem(
                    "mismatched-package",
                    name,
                    f"{dists[name].version} is not built for torch {torch}",
                ),
                None,
            )
    for name, parsed in unmet(situation.venv.root, dists, names, situation.host):
        needed = normalize(parsed.name)
        if needed in skipped:
            continue
        have = f"{dists[needed].version} is installed" if needed in dists else "it is not installed"
        need = Requirement(needed, name, str(parsed.specifier), optional=True)
        kind = (
            "mismatched-package"
            if name in tables.companions and needed == "torch"
            else "unmet-dependency"
        )
        yield (
            Problem(kind, name, f"it needs {parsed.line}, and {have}"),
            None if needed in dists or needed == "torch" else need,
        )


def stray_problems(
    situation: Situation, inventory: Inventory, wanted: Wanted, last: Plan | None = None
) -> list[Problem]:
    return [problem for problem, _ in _strays(situation, inventory, wanted, last)]


def needs_of_the_venv(
    situation: Situation, inventory: Inventory, wanted: Wanted, last: Plan | None
) -> list[Requirement]:
    """The user's packages stay usable: companions follow torch, and needs are met."""
    asked = {need.name for need in wanted.direct} | {skip.name for skip in wanted.skips}
    companions = users_own(situation, inventory, last) & situation.tables.companions
    needs = [Requirement(name, "the venv", optional=True) for name in sorted(companions)]
    needs += [need for _, need in _strays(situation, situation.inventory, wanted, None) if need]
    return [need for need in dict.fromkeys(needs) if need.name not in asked]


def shell_warnings(situation: Situation) -> Iterator[str]:
    """Variables that our children never see, but that the studio would."""
    environ = situation.run.environ
    for folder in filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)):
        names = {name.removesuffix(".py") for name in list_folder(folder)}
        if hidden := sorted(names & {package.name for package in situation.tables.packages}):
            yield (
                f"PYTHONPATH has its own {', '.join(hidden)} in {folder}, which will hide the "
                "venv's. Unset it before you train."
            )
    if environ.get("PYTHONHOME"):
        yield "PYTHONHOME is set, which stops a venv from working. Unset it before you train."
    libraries = "|".join(b.libraries for b in situation.tables.backends if b.libraries)
    for folder in filter(None, environ.get("LD_LIBRARY_PATH", "").split(":")):
        if rivals := [name for name in list_folder(Path(folder)) if re.match(libraries, name)]:
            yield (
                f"LD_LIBRARY_PATH has {rivals[0]} in {folder}, which torch may load in place of "
                "its own. If it fails, unset that."
            )
    vendors = {gpu.vendor for gpu in situation.host.gpus}
    for backend in (backend for backend in situation.tables.backends if backend.vendor in vendors):
        for name in filter(environ.get, backend.override_variables):
            yield f"{name} disguises the GPU, but this build is chosen for the real one. Unset it."

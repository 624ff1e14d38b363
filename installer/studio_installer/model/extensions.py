"""Decides which files of a package are compatible with a torch build.

A resolver only sorts local labels such as `+cu128`, and does not know what they mean.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from studio_installer.model.arch import compute_capability
from studio_installer.model.conditions import evaluate
from studio_installer.model.credentials import in_all_text
from studio_installer.model.facts import Facts
from studio_installer.model.packages import PackageFile
from studio_installer.model.tables import Condition, Tables
from studio_installer.model.versions import local_label, major_minor, release_in
from studio_installer.model.wording import filled_in


def fits_build(
    file: PackageFile, facts: Facts, tables: Tables, *, from_package_index: bool = False
) -> bool:
    """Whether a file may be used with the torch build that has these facts.

    A condition that depends on an unknown fact does not rule the file out.
    """
    by_label = [condition for _, condition in _label_conditions(file, tables)]
    extension = tables.extension_named(file.name)
    fits_any_build = extension is not None and extension.cpu_build and is_cpu_build(file)
    conditions = [] if fits_any_build else list(by_label)
    fits = extension.fits if extension else ()
    for fit in fits:
        applies = {
            None: True,
            "source": not file.is_wheel,
            "package-index": from_package_index and file.is_wheel and not by_label,
        }
        if applies[fit.only] and release_in(file.version, fit.version):
            conditions.append(fit.when)
    return all(evaluate(condition, facts) is not False for condition in conditions)


def is_cpu_build(file: PackageFile) -> bool:
    """Whether a file's label says that it was built for the CPU alone."""
    return local_label(file.version) == "cpu"


def parts_for_other_gpus(names: Collection[str], archs: Sequence[str], tables: Tables) -> set[str]:
    """Returns the packages in `names` that contain an extension's kernels for other GPUs.

    Such an extension requires all of its parts, which come to several gigabytes. No part is
    returned unless each architecture in `archs` has one that fits it.
    """
    unneeded: set[str] = set()
    for extension in tables.extensions:
        if not extension.parts:
            continue
        targets = {}
        for name in names:
            if match := re.fullmatch(extension.parts, name):
                targets[name] = match["arch"]
        best = {_best_part(targets, arch) for arch in archs}
        if best and None not in best:
            unneeded |= targets.keys() - best
    return unneeded


def _best_part(targets: Mapping[str, str], arch: str) -> str | None:
    """Returns the package whose target, such as `80` or `90a`, suits an NVIDIA GPU best."""
    device = compute_capability(arch)
    fitting = []
    for name, target in targets.items():
        code = compute_capability(f"sm_{target.rstrip('af')}")
        if device is None or code is None or code.major != device.major:
            continue
        # Code runs on later minor versions too, unless it is for one architecture alone.
        if code.minor == device.minor or (code.minor < device.minor and not target.endswith("a")):
            fitting.append((code.minor, name))
    return max(fitting)[1] if fitting else None


def names_a_build(file: PackageFile, tables: Tables) -> bool:
    """Whether a file's local label specifies which torch builds it is for."""
    return bool(_label_conditions(file, tables))


def toolkit_distance(file: PackageFile, facts: Facts, tables: Tables) -> tuple[bool, int]:
    """Returns a sort key for compatible wheels, by the toolkit version in their label.

    The torch build's own toolkit sorts first, then older ones, then newer ones.
    """
    _, own = major_minor(str(facts.get("toolkit") or ""))
    minor = own
    for groups, _ in _label_conditions(file, tables):
        if groups.get("minor"):
            minor = int(groups["minor"])
            break
    return minor > own, abs(minor - own)


def _label_conditions(file: PackageFile, tables: Tables) -> list[tuple[dict[str, str], Condition]]:
    """Returns the regex groups and the condition of each `[[label]]` that matches a file's label.

    Unless the package is a known extension, its label counts only if it contains "torch".
    """
    label = local_label(file.version)
    if not label or not ("torch" in label or tables.extension_named(file.name)):
        return []
    matched = []
    for row in tables.labels:
        if match := re.search(row.pattern, label):
            groups = match.groupdict()
            matched.append((groups, in_all_text(partial(filled_in, values=groups), row.when)))
    return matched

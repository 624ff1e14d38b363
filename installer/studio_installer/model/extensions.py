"""Which files of a package fit a torch build. Resolvers sort labels, and do not understand them."""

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
    """Whether nothing that is known speaks against a file beside the build with these facts."""
    by_label = [condition for _, condition in _said_by_label(file, tables)]
    extension = tables.extension_named(file.name)
    fits_any_build = extension is not None and extension.cpu_build and is_cpu_build(file)
    conditions = [] if fits_any_build else list(by_label)
    for fit in extension.fits if extension else ():
        is_about_it = {
            None: True,
            "source": not file.is_wheel,
            "package-index": from_package_index and file.is_wheel and not by_label,
        }
        if is_about_it[fit.only] and release_in(file.version, fit.version):
            conditions.append(fit.when)
    return all(evaluate(condition, facts) is not False for condition in conditions)


def is_cpu_build(file: PackageFile) -> bool:
    """Whether a file's label says that it was built for the CPU alone."""
    return local_label(file.version) == "cpu"


def parts_for_other_gpus(names: Collection[str], archs: Sequence[str], tables: Tables) -> set[str]:
    """Returns those of some packages that hold an extension's kernels for other GPUs than these.

    Such an extension requires all of its parts, which come to several gigabytes. All of them stay
    unless each GPU has one that fits it.
    """
    unneeded: set[str] = set()
    for pattern in filter(None, (extension.parts for extension in tables.extensions)):
        matches = filter(None, (re.fullmatch(pattern, name) for name in names))
        targets = {match.string: match["arch"] for match in matches}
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
    """Whether a file's label says which builds it is for."""
    return bool(_said_by_label(file, tables))


def toolkit_distance(file: PackageFile, facts: Facts, tables: Tables) -> tuple[bool, int]:
    """Ranks wheels that fit, best first: for the build's own toolkit, an older one, a newer one."""
    _, own = major_minor(str(facts.get("toolkit") or ""))
    minors = (groups.get("minor") for groups, _ in _said_by_label(file, tables))
    minor = int(next(filter(None, minors), own))
    return minor > own, abs(minor - own)


def _said_by_label(file: PackageFile, tables: Tables) -> list[tuple[dict[str, str], Condition]]:
    """Returns the groups and the condition of each pattern that a file's label has.

    Of an unknown package, only a label that names torch is taken to be about it.
    """
    label = local_label(file.version)
    if not label or not ("torch" in label or tables.extension_named(file.name)):
        return []
    said = []
    for row in tables.labels:
        if match := re.search(row.pattern, label):
            groups = match.groupdict()
            said.append((groups, in_all_text(partial(filled_in, values=groups), row.when)))
    return said

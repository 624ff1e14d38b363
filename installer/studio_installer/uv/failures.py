"""Converts a uv failure to an error that identifies the requirements or the source at fault."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from studio_installer.index import Catalog, OtherWheels
from studio_installer.model.errors import (
    IN_DETAIL,
    DiskError,
    InputError,
    InstallError,
    NetworkError,
    UnresolvableError,
    WheelsElsewhereError,
)
from studio_installer.model.packages import Source
from studio_installer.model.requirements import Requirement, specifiers_by_name
from studio_installer.model.tables import Tables
from studio_installer.model.versions import satisfies, version_order
from studio_installer.tables.causes import recognise
from studio_installer.uv import messages

_ORIGINS_SHOWN = 8
_VERSIONS_SHOWN = 10
_HIGHEST_PATCH = 99


def resolution_error(
    output: str, catalog: Catalog, requirements: Iterable[Requirement], tables: Tables
) -> InstallError:
    """Returns the error for a resolution or a build that failed."""
    detail = messages.complaint(output)
    if messages.is_network_failure(output):
        return NetworkError(
            f"A git repository or URL could not be fetched:\n{detail}",
            "Check that git is installed and that this address can be reached.",
        )
    if messages.is_unsolvable(output):
        return _outage_behind(output, catalog) or _conflict(output, catalog, requirements, tables)
    if messages.is_refused_access(output):
        fix = "Check those permissions, or use another --cache-dir."
        return DiskError(f"uv was refused access:\n{detail}", fix)
    named = messages.packages_named(output)
    fix = "Choose a version that has a wheel for this platform, or install what its build needs."
    lines = ["A package could not be built or read:", detail, *_origins(named, requirements)]
    return UnresolvableError(
        "\n".join(lines),
        known_fix(output, tables) or fix,
        packages=named,
        detail=detail,
        is_build=True,
    )


def unpacking_error(output: str, python: Path, tables: Tables) -> InstallError:
    """Returns the error for wheels that uv could not install."""
    detail = messages.complaint(output)
    if messages.is_noisy_python(output):
        return noisy_python_error(python)
    if not messages.is_system_error(output):
        fix = "Replace that wheel, or choose another version."
        return InputError(f"A wheel could not be installed:\n{detail}", fix)
    fix = "Check the permissions there, and whether a virus scanner took the file."
    return DiskError(f"Unpacking failed:\n{detail}", known_fix(output, tables) or fix)


def noisy_python_error(python: str | Path) -> InputError:
    """Returns the error for a Python that prints text at start-up."""
    return InputError(
        f"A start-up hook (sitecustomize or a .pth file) of {python} prints text, which stops uv "
        "from using that Python.",
        "Stop it from printing, or choose another Python with --python.",
    )


def known_fix(output: str, tables: Tables) -> str | None:
    """Returns the cause and the fix, if the tables recognise the output as a known problem."""
    cause = recognise(output, tables)
    return f"{cause.message} {cause.fix}" if cause else None


def _not_found(output: str, catalog: Catalog) -> dict[str, list[Source]]:
    """Returns the packages in a conflict that no source has at all, with the sources searched."""
    named = messages.packages_named(output)
    return {
        name: asked
        for name, asked in catalog.missing.items()
        if name in named and not catalog.index.has_wheels_for_other_platforms(name)
    }


def _outage_behind(output: str, catalog: Catalog) -> NetworkError | None:
    """Returns the failure of a source that might have had what the resolver lacked."""
    index, not_found = catalog.index, _not_found(output, catalog)
    index.require_owning_indexes_up()
    for source, error in index.outages.items():
        was_asked = not source.optional and any(source in asked for asked in not_found.values())
        if was_asked or source in index.sources or catalog.is_home_of_torch(source):
            return error
    for name, asked in not_found.items():
        for source in asked:
            if refusal := index.refusal(source, name):
                return refusal
    return None


def _conflict(
    output: str, catalog: Catalog, requirements: Iterable[Requirement], tables: Tables
) -> UnresolvableError:
    named, detail = messages.packages_named(output), messages.complaint(output)
    requirements = list(requirements)
    absences = list(_absences(output, catalog, tables))
    versions = list(_available_versions(output, catalog, requirements))
    elsewhere = _wheels_elsewhere(output, catalog, requirements, tables)
    if elsewhere:
        absences.append(elsewhere.sentence)
        fix = elsewhere.fix
    elif absences:
        fix = "Check the spelling, or add a source with --index-url or --find-links."
    else:
        fix = (
            "Loosen one of these requirements, or replace what a package declares with --override. "
            f"Sources: {', '.join(map(str, catalog.index.sources))}."
        )
    lines = [
        "The requirements cannot all be met.",
        *absences,
        *versions,
        *(sentence for name in sorted(named) for sentence in catalog.index.explanations(name)),
        *_origins(named, requirements),
    ]
    is_misspelt = not elsewhere and named and named <= _not_found(output, catalog).keys()
    # If nothing but a missing name is involved, the resolver's account only repeats that.
    lines = lines[1:] if is_misspelt else [*lines, IN_DETAIL, detail]
    wheels_error = None
    if elsewhere and elsewhere.pythons:
        wheels_error = WheelsElsewhereError(elsewhere.sentence, elsewhere.pythons)
    return UnresolvableError(
        "\n".join(lines),
        fix,
        packages=named,
        detail=detail,
        elsewhere=wheels_error,
    )


def _wheels_elsewhere(
    output: str, catalog: Catalog, requirements: Sequence[Requirement], tables: Tables
) -> OtherWheels | None:
    """Returns what a conflicting package needs, if all of its wheels are for other machines."""
    specifiers = messages.exact_versions(output) | specifiers_by_name(requirements)
    for name in sorted(messages.packages_named(output)):
        specifier = specifiers.get(name, "")
        files = (file for file in catalog.files(name) if satisfies(file.version, specifier))
        python = f"{catalog.index.host.python_release}.{_HIGHEST_PATCH}"
        is_available = any(satisfies(python, file.requires_python or "") for file in files)
        if is_available or tables.moves_with_torch(name):
            continue
        if elsewhere := catalog.index.wheels_elsewhere(name, specifier):
            return elsewhere
    return None


def _absences(output: str, catalog: Catalog, tables: Tables) -> Iterator[str]:
    """Yields a sentence for each package in a conflict that had no file, to explain why."""
    host, not_found = catalog.index.host, _not_found(output, catalog)
    for name in sorted(catalog.missing.keys() & messages.packages_named(output)):
        places = ", ".join(map(str, catalog.missing[name])) or "any source"
        if name in tables.companions:
            yield f"No {name} that goes with the chosen torch was found in: {places}."
        elif catalog.has_files_for_other_builds(name):
            yield f"No {name} that fits the chosen torch was found, only some for other builds."
        elif name in not_found:
            yield f"{name} was not found in: {places}."
        else:
            yield f"{name} has no wheel for Python {host.python_release} on {host.platform}."
    asked = chain.from_iterable(not_found.values())
    if catalog.index.offline and any(source.remote for source in asked):
        yield "Offline, an index has only what is in the cache."


def _available_versions(
    output: str, catalog: Catalog, requirements: Sequence[Requirement]
) -> Iterator[str]:
    """Yields the available versions of each package, except torch, that lacks the one required."""
    lacking = messages.lacking_versions(output)
    for name in sorted(messages.packages_named(output) - {"torch"}):
        versions = [file.version for file in catalog.files(name) if not file.yanked]
        specifiers = {item.specifier for item in requirements if item.name == name}
        is_unmet = not all(
            any(satisfies(version, specifier) for version in versions) for specifier in specifiers
        )
        if versions and (is_unmet or name in lacking):
            newest = sorted(versions, key=version_order, reverse=True)[:_VERSIONS_SHOWN]
            older = len(versions) - len(newest)
            more = f", and {older} older" if older else ""
            yield f"The versions of {name} for this machine are {', '.join(newest)}{more}."


def _origins(named: frozenset[str], requirements: Iterable[Requirement]) -> list[str]:
    lines = dict.fromkeys(
        f"  {item.line}: from {item.origin}" for item in requirements if item.name in named
    )
    return ["Asked for:", *list(lines)[:_ORIGINS_SHOWN]] if lines else []

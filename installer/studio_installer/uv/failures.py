"""Turns a failure of uv into an error that names the requirements, or the source, at fault."""

import re
from collections.abc import Iterable

from studio_installer.index.catalog import Catalog
from studio_installer.model.errors import ConflictError, DiskError, InstallError, NetworkError
from studio_installer.model.names import normalize
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables
from studio_installer.policy.causes import recognise
from studio_installer.uv.command import complaint

_NETWORK = (
    "Git operation failed",
    "error sending request",
    "Network connectivity is disabled",
    "Git executable not found",
)
_ORIGINS_SHOWN = 8


class UnresolvableError(ConflictError):
    def __init__(self, message: str, fix: str, text: str) -> None:
        super().__init__(message, fix)
        self.text = text
        """uv's own words."""


def names_in(text: str) -> set[str]:
    return {normalize(word.rstrip(".")) for word in re.findall(r"[A-Za-z0-9][\w.-]*", text)}


def explain_failure(
    output: str, catalog: Catalog, requirements: Iterable[Requirement], tables: Tables
) -> InstallError:
    text, sources = complaint(output), catalog.sources
    named = names_in(output)
    if any(sign in output for sign in _NETWORK):
        return NetworkError(
            f"A git repository or URL could not be fetched:\n{text}",
            "Check that git is installed and that this address can be reached.",
        )
    missing = {
        name: asked
        for name, asked in catalog.missing.items()
        if name in named and name not in sources.other_platforms
    }
    refused = [error for (_, name), error in sources.refused.items() if name in missing]
    down = [
        error
        for source, error in sources.down.items()
        if source in sources.settings.sources
        or any(source in asked for asked in missing.values())
        or catalog.is_home_of_torch(source)
    ]
    unsolvable = "No solution found" in output
    if unsolvable and (down or refused):
        return (down or refused)[0]
    lines = list(
        dict.fromkeys(
            f"  {requirement.line}: from {requirement.origin}"
            for requirement in requirements
            if requirement.name in named
        )
    )
    lines = ["Asked for:", *lines[:_ORIGINS_SHOWN]] if lines else []
    if not unsolvable:
        if "Permission denied" in output and "Failed to build" not in output:
            return DiskError(
                f"uv was refused access:\n{text}",
                "Check those permissions, or use another --cache-dir.",
            )
        cause = recognise(output, tables)
        fix = (
            f"{cause.message} {cause.fix}"
            if cause
            else (
                "Choose a version that has a wheel for this platform, or install what its build "
                "needs."
            )
        )
        return UnresolvableError(
            "\n".join(["A package could not be built or read:", text, *lines]), fix, output
        )
    host, absent = sources.host, catalog.missing.keys() & named
    causes = []
    for name in sorted(absent):
        places = ", ".join(map(str, catalog.missing[name])) or "any source"
        if name in tables.companions:
            causes.append(f"No {name} that goes with the chosen torch was found in: {places}.")
        elif name in missing:
            causes.append(f"{name} was not found in: {places}.")
        else:
            causes.append(
                f"{name} has no wheel for Python {host.python_release} on {host.platform}."
            )
    if sources.offline and any(source.remote for asked in missing.values() for source in asked):
        causes.append("Offline, an index has only what is in the cache.")
    searched = ", ".join(map(str, sources.settings.sources))
    fix = (
        "Loosen one of these requirements, or replace what a package declares with --override. "
        f"Sources: {searched}."
    )
    if causes:
        fix = "Check the spelling, or add a source with --index-url or --find-links."
    return UnresolvableError(
        "\n".join(["The requirements cannot all be met.", *causes, *lines, "In detail:", text]),
        fix,
        output,
    )

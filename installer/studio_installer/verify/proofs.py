"""Defines a proof, which is the cached result of a successful verification, and its key."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from studio_installer.model.evidence import Lookups


class ProofKey(NamedTuple):
    """Hashes of everything that a proof depends on. If one differs, the proof does not apply."""

    files: str
    """The files of every package, including packages that were installed by hand."""
    unowned: str
    """Start-up hooks, and whatever else in site-packages belongs to no package."""
    interpreter: str
    machine: str
    variables: str
    scripts: str


class Proof(NamedTuple):
    """The steps that passed, on exactly the files and the machine that the key describes."""

    key: ProofKey
    passed: frozenset[str]
    """The titles of the steps."""
    facts: Mapping[str, Any]
    imported: tuple[str, ...]
    """The modules that those steps imported, in order."""
    sought: Lookups | None = None
    """What those steps looked for, if that is known."""
    setting: str = ""
    """A checksum of anything else that can affect an import. If it differs, imports run again."""

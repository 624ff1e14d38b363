"""A verification that can be inherited, and what it is about."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from studio_installer.model.evidence import Sought


class ProofKey(NamedTuple):
    """All that a proof depends on, each part as a hash. If one differs, the proof is void."""

    files: str
    """Those of every package, also of one that was installed by hand."""
    unowned: str
    """Start-up hooks, and whatever else in site-packages belongs to no package."""
    interpreter: str
    machine: str
    variables: str
    scripts: str


class Proof(NamedTuple):
    """What passed on the very bytes, and on the very machine, that its key describes."""

    key: ProofKey
    passed: frozenset[str]
    """The titles of the steps."""
    facts: Mapping[str, Any]
    imported: tuple[str, ...]
    """The modules that those steps imported, in order."""
    sought: Sought | None = None
    """What those steps looked for, if that is known."""
    setting: str = ""
    """A checksum of all else that an import might notice. Where it differs, they are repeated."""

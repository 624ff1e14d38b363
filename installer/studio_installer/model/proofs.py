"""A verification that can be inherited, and what it is about."""

from collections.abc import Mapping
from typing import Any, NamedTuple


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

"""What a resolution and a verification depend on. While a digest stays the same, so do they."""

import json
import zlib

from studio_installer.model.credentials import without_credentials
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables

# Every other field of a plan counts for verification, so that a new one cannot be forgotten.
_NOT_VERIFIED_WHOLE = (
    *("build", "archs", "facts", "requirements", "exclusions", "swaps", "warnings", "packages"),
    *("passed_over", "held", "torch_file", "evict", "reinstall", "own_builds"),
)


def resolution_digest(plan: Plan) -> str:
    """Returns a digest of all that a plan's packages were resolved from.

    It is computed from the saved plan, and not saved itself, so that a release can change it
    without making every venv resolve again.
    """
    groups = [sorted(set(map(_described, group))) for group in plan.requirements]
    swaps = sorted((name, _described(swap)) for name, swap in plan.swaps.items())
    return checksum(plan.build.version if plan.build else None, groups, sorted(plan.skipped), swaps)


def verification_digest(plan: Plan, contents: str, tables: Tables) -> str:
    """Returns a digest of all that a verification depends on, apart from the GPUs.

    It alone says whether a verification still stands, between rounds and between runs. `contents`
    is a text that changes with what is installed.
    """
    return checksum(
        contents,
        sorted(plan.versions.items()),
        sorted({item.key for item in plan.requirements.direct if item.verify}),
        {name: value for name, value in plan._asdict().items() if name not in _NOT_VERIFIED_WHOLE},
        [(package.name, package.imports) for package in tables.packages],
        [smoke._replace(script="") for smoke in tables.smokes],
        tables.uses,
        tables.probe_steps,
        tables.probe_variables,
        tables.compile_options,
    )


def _described(requirement: Requirement) -> str:
    line = without_credentials(requirement.line)
    return f"{line} {sorted(requirement.hashes)} {requirement.stamp} {requirement.optional}"


def checksum(*parts: object) -> str:
    """Returns a text that changes with the parts. Unlike a hash, it needs no slow import."""
    return f"{zlib.crc32(json.dumps(parts, default=str, sort_keys=True).encode()):08x}"

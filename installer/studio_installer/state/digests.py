"""Computes digests of the inputs of a resolution and of a verification.

While a digest is unchanged, the earlier result is reused.
"""

import json
import zlib

from studio_installer.model.credentials import without_credentials
from studio_installer.model.plan import Plan
from studio_installer.model.requirements import Requirement
from studio_installer.model.tables import Tables

# Plan fields that are left out of the verification digest, or only partly included. All others are
# included in full, so that a new field cannot be forgotten.
_NOT_DIGESTED_IN_FULL = (
    *("build", "archs", "facts", "requirements", "exclusions", "swaps", "warnings", "packages"),
    *("passed_over", "held", "torch_file", "evict", "reinstall", "own_builds"),
    *("tools", "missing_tools", "addons"),
)


def resolution_digest(plan: Plan) -> str:
    """Returns a digest of everything that a plan's packages were resolved from.

    It is computed from the saved plan, and is not saved itself, so that a new release of the
    installer can change the formula without making every venv resolve again.
    """
    groups = [sorted(set(map(_described, group))) for group in plan.requirements]
    swaps = sorted((name, _described(swap)) for name, swap in plan.swaps.items())
    return checksum(plan.build.version if plan.build else None, groups, sorted(plan.skipped), swaps)


def verification_digest(plan: Plan, contents: str, tables: Tables) -> str:
    """Returns a digest of everything that a verification depends on, apart from the GPUs.

    This digest decides whether a verification is still valid, both between rounds and between runs.
    `contents` is any string that changes when the installed packages do.
    """
    return checksum(
        contents,
        sorted(plan.versions.items()),
        [tool.contents for tool in plan.tools],
        *plan.enabled_addons,
        sorted({item.key for item in plan.requirements.direct if item.verify}),
        {
            name: value
            for name, value in plan._asdict().items()
            if name not in _NOT_DIGESTED_IN_FULL
        },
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
    """Returns a CRC-32 of the parts, in hex. Unlike `hashlib`, it needs no slow import."""
    return f"{zlib.crc32(json.dumps(parts, default=str, sort_keys=True).encode()):08x}"

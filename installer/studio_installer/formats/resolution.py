"""A request and its answer, as a venv's state and a bundle store them."""

from typing import Any

from studio_installer.formats.fields import Fields, checked, without_nulls
from studio_installer.formats.packages import dump_build, dump_package, parse_build, parse_package
from studio_installer.formats.request import dump_request, parse_request
from studio_installer.formats.requirements import (
    dump_inputs,
    dump_requirement,
    dump_requirements,
    parse_inputs,
    parse_requirement,
    parse_requirements,
)
from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.facts import Fact
from studio_installer.model.plan import Exclusion, Held, Plan
from studio_installer.model.state import Resolution


def dump_resolution(resolution: Resolution) -> dict[str, Any]:
    """Returns the stored form of a resolution, without the credentials in its URLs."""
    plan = resolution.plan
    table = {
        "request": dump_request(resolution.request),
        "inputs": dump_inputs(resolution.inputs),
        "carried": dump_inputs(resolution.carried) if resolution.carried else None,
        "python": resolution.python,
        "platform": resolution.platform,
        "build": dump_build(plan.build) if plan.build else None,
        "archs": plan.archs,
        "facts": dict(plan.facts),
        **dump_requirements(plan.requirements),
        "exclusions": [_dump_exclusion(exclusion) for exclusion in plan.exclusions],
        "swaps": {name: dump_requirement(swap) for name, swap in plan.swaps.items()},
        "warnings": plan.warnings,
        "passed_over": plan.passed_over,
        "held": [
            {
                "name": held.name,
                "version": held.version,
                "newest": held.newest,
                "reason": held.reason,
            }
            for held in plan.held
        ],
        "packages": [dump_package(package) for package in plan.packages],
    }
    # A rule's variables stay whole: `rollback` sets them again, and they are in the venv anyway.
    return in_all_text(without_credentials, without_nulls(table)) | {"env": plan.env}


def parse_resolution(fields: Fields) -> Resolution:
    """Reads a stored resolution."""
    inputs = parse_inputs(fields.table("inputs"))
    swaps, request = fields.mapping("swaps", dict), parse_request(fields.table("request"))
    plan = Plan(
        build=parse_build(fields.table("build")) if fields.has("build") else None,
        archs=fields.texts("archs"),
        facts={name: _parse_fact(value) for name, value in fields.mapping("facts", object).items()},
        requirements=parse_requirements(fields),
        exclusions=tuple(map(_parse_exclusion, fields.tables("exclusions"))),
        swaps={name: parse_requirement(Fields(swap)) for name, swap in swaps.items()},
        env=fields.mapping("env", str),
        warnings=fields.texts("warnings"),
        passed_over=fields.texts("passed_over"),
        held=tuple(map(_parse_held, fields.tables("held"))),
        packages=tuple(map(parse_package, fields.tables("packages"))),
        verify_commands=request.verify or inputs.verify,
        skipped_checks=request.skip_checks,
    )
    return Resolution(
        request=request,
        inputs=inputs,
        plan=plan,
        python=fields.required("python", str),
        platform=fields.required("platform", str),
        carried=parse_inputs(fields.table("carried")) if fields.has("carried") else None,
    )


def _parse_fact(value: object) -> Fact:
    return value if isinstance(value, bool) else checked(value, str)


def _dump_exclusion(exclusion: Exclusion) -> dict[str, Any]:
    return without_nulls(
        {
            "name": exclusion.name,
            "cause": exclusion.cause,
            "reason": exclusion.reason,
            "rule": exclusion.rule,
            "evidence": exclusion.grounds,
            "key": exclusion.key,
        }
    )


def _parse_exclusion(fields: Fields) -> Exclusion:
    return Exclusion(
        name=fields.required("name", str),
        cause=fields.word("cause", "rule", "unavailable", "failed", "unmet-pin"),
        reason=fields.required("reason", str),
        rule=fields.optional("rule", str),
        grounds=fields.text("evidence"),
        key=fields.optional("key", str),
    )


def _parse_held(fields: Fields) -> Held:
    return Held(*(fields.required(key, str) for key in ("name", "version", "newest", "reason")))

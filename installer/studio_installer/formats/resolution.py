"""A request and its answer, as a venv's state and a bundle store them."""

from typing import Any

from studio_installer.formats.fields import Fields, without_nulls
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
from studio_installer.model.requirements import Skip, Wanted
from studio_installer.model.state import Resolution


def dump_resolution(resolution: Resolution) -> dict[str, Any]:
    """Returns the stored form of a resolution."""
    wanted = resolution.wanted
    table = {
        "request": dump_request(resolution.request),
        "inputs": dump_inputs(resolution.inputs),
        "wanted": {
            **dump_requirements(wanted),
            "skips": [
                {"name": s.name, "rule": s.rule, "reason": s.reason, "evidence": s.evidence}
                for s in wanted.skips
            ],
            "swaps": {name: dump_requirement(swap) for name, swap in wanted.swaps.items()},
            "env": wanted.env,
            "warnings": wanted.warnings,
        },
        "packages": [dump_package(package) for package in resolution.packages],
        "python": resolution.python,
        "platform": resolution.platform,
        "build": dump_build(resolution.build) if resolution.build else None,
        "archs": resolution.archs,
        "given_up": resolution.given_up,
        "carried": dump_inputs(resolution.carried) if resolution.carried else None,
    }
    return in_all_text(without_credentials, without_nulls(table))


def parse_resolution(fields: Fields) -> Resolution:
    """Reads a stored resolution."""
    wanted = fields.table("wanted")
    swaps = wanted.mapping("swaps", dict)
    return Resolution(
        request=parse_request(fields.table("request")),
        inputs=parse_inputs(fields.table("inputs")),
        wanted=Wanted(
            **parse_requirements(wanted),
            skips=tuple(
                Skip(s.text("name"), s.text("rule"), s.text("reason"), s.text("evidence"))
                for s in wanted.tables("skips")
            ),
            swaps={name: parse_requirement(Fields(swap)) for name, swap in swaps.items()},
            env=wanted.mapping("env", str),
            warnings=wanted.texts("warnings"),
        ),
        packages=tuple(map(parse_package, fields.tables("packages"))),
        python=fields.required("python", str),
        platform=fields.required("platform", str),
        build=parse_build(fields.table("build")) if fields.has("build") else None,
        archs=fields.texts("archs"),
        given_up=fields.mapping("given_up", str),
        carried=parse_inputs(fields.table("carried")) if fields.has("carried") else None,
    )

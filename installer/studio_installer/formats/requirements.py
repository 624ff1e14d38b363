"""Requirements, as a stored resolution holds them."""

from typing import Any

from studio_installer.formats.fields import Fields, MalformedError, without_nulls
from studio_installer.formats.machines import (
    dump_features,
    dump_locked_stack,
    dump_unused_lock,
    parse_features,
    parse_locked_stack,
    parse_unused_lock,
)
from studio_installer.formats.sources import dump_sources, parse_sources
from studio_installer.model.inputs import Inputs
from studio_installer.model.requirements import Line, Requirement, Requirements


def dump_requirement(requirement: Requirement) -> dict[str, Any]:
    """Returns the stored form of one requirement."""
    return without_nulls(
        {
            "name": requirement.name,
            "origin": requirement.origin,
            "specifier": requirement.specifier,
            "extras": requirement.extras,
            "url": requirement.url,
            "editable": requirement.editable,
            "hashes": requirement.hashes,
            "optional": requirement.optional,
            "rule": requirement.rule,
            "verify": requirement.verify,
            "stamp": requirement.stamp,
            "bare": requirement.bare or None,
            "if_needed": requirement.if_needed or None,
        }
    )


def parse_requirement(fields: Fields) -> Requirement:
    """Reads one stored requirement."""
    return Requirement(
        name=fields.required("name", str),
        origin=fields.required("origin", str),
        specifier=fields.text("specifier"),
        extras=fields.texts("extras"),
        url=fields.optional("url", str),
        editable=fields.flag("editable"),
        hashes=fields.texts("hashes"),
        optional=fields.flag("optional"),
        rule=fields.optional("rule", str),
        verify=fields.flag("verify", default=True),
        stamp=fields.text("stamp"),
        bare=fields.flag("bare"),
        if_needed=fields.flag("if_needed"),
    )


def dump_requirements(requirements: Requirements) -> dict[str, Any]:
    """Returns the stored form of the four kinds of requirement."""
    return {
        "requirements": [dump_requirement(item) for item in requirements.install],
        "constraints": [dump_requirement(item) for item in requirements.constraints],
        "overrides": [dump_requirement(item) for item in requirements.overrides],
        "no_deps": [dump_requirement(item) for item in requirements.no_deps],
    }


def parse_requirements(fields: Fields) -> Requirements:
    """Reads the four stored kinds of requirement."""

    def kind(key: str) -> tuple[Requirement, ...]:
        return tuple(map(parse_requirement, fields.tables(key)))

    return Requirements(
        install=kind("requirements"),
        constraints=kind("constraints"),
        overrides=kind("overrides"),
        no_deps=kind("no_deps"),
    )


def dump_inputs(inputs: Inputs) -> dict[str, Any]:
    """Returns the stored form of what the user's files said."""
    return {
        **dump_requirements(inputs.requirements),
        "replaces_stack": inputs.replaces_stack,
        "sources": dump_sources(inputs.sources),
        "favourite": inputs.preferred_variant,
        "profile_flags": inputs.profile_flags,
        "warnings": inputs.warnings,
        "backend": inputs.backend,
        "features": dump_features(inputs.features),
        "excluded": dict(inputs.excluded),
        "verify": inputs.verify,
        "lock": dump_locked_stack(inputs.lock) if inputs.lock else None,
        "unused_lock": dump_unused_lock(inputs.unused_lock) if inputs.unused_lock else None,
        "python_pin": inputs.python_pin,
        "built_metadata": inputs.built_metadata,
        "files": {
            path: [[line.number, line.text] for line in lines]
            for path, lines in inputs.files.items()
        },
    }


def parse_inputs(fields: Fields) -> Inputs:
    """Reads what `dump_inputs` stored."""
    return Inputs(
        requirements=parse_requirements(fields),
        replaces_stack=fields.flag("replaces_stack"),
        sources=parse_sources(Fields(fields.optional("sources", dict) or {})),
        preferred_variant=fields.text("favourite"),
        profile_flags=fields.texts("profile_flags"),
        warnings=fields.texts("warnings"),
        backend=fields.text("backend", "auto"),
        features=parse_features(fields.texts("features")),
        excluded=fields.mapping("excluded", str),
        verify=fields.texts("verify"),
        unused_lock=parse_unused_lock(fields.table("unused_lock"))
        if fields.has("unused_lock")
        else None,
        python_pin=fields.text("python_pin"),
        built_metadata=fields.text("built_metadata"),
        lock=parse_locked_stack(fields.table("lock")) if fields.has("lock") else None,
        files={
            path: tuple(map(_parse_line, lines))
            for path, lines in fields.mapping("files", list).items()
        },
    )


def _parse_line(pair: object) -> Line:
    match pair:
        case [int(number), str(text)]:
            return Line(number, text)
    raise MalformedError("a line is a number and a text")

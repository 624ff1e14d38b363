"""The sources and safeguards of the user's files, as a stored resolution holds them."""

from typing import Any, get_args

from studio_installer.formats.fields import Fields, MalformedError
from studio_installer.model.sources import NamedSource, Role, SourceOptions


def dump_sources(options: SourceOptions) -> dict[str, Any]:
    """Returns the stored form of source options. Those at their default are left out."""
    table = options._asdict() | {"named": [source._asdict() for source in options.named]}
    return {key: value for key, value in table.items() if value}


def parse_sources(fields: Fields) -> SourceOptions:
    """Reads what `dump_sources` stored."""
    return SourceOptions(
        named=tuple(map(_parse_source, fields.tables("named"))),
        no_index=fields.flag("no_index"),
        strategy=fields.text("strategy"),
        trusted_hosts=fields.texts("trusted_hosts"),
        from_vendor=fields.texts("from_vendor"),
        all_releases=fields.texts("all_releases"),
        only_final=fields.texts("only_final"),
        formats=tuple(map(parse_option, fields.items("formats", list))),
        prefer_binary=fields.flag("prefer_binary"),
        require_hashes=fields.text("require_hashes"),
        exclude_newer=fields.texts("exclude_newer"),
        exclude_newer_package=fields.mapping("exclude_newer_package", str),
        for_resolver=fields.mapping("for_resolver", object),
    )


def parse_option(pair: object) -> tuple[str, str]:
    """Reads a stored option with its value."""
    match pair:
        case [str(option), str(value)]:
            return option, value
    raise MalformedError("an option is a name and a value")


def _parse_source(fields: Fields) -> NamedSource:
    return NamedSource(
        role=fields.word("role", *get_args(Role)),
        url=fields.required("url", str),
        origin=fields.text("origin"),
        packages=fields.texts("packages"),
        name=fields.text("name"),
        exclude_newer=tuple(map(parse_option, fields.items("exclude_newer", list))),
        absent_statuses=tuple(fields.items("absent_statuses", int)),
    )

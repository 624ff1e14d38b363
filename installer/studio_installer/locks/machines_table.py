"""Converts a lock's machines to and from its `[tool.studio-installer]` table."""

from collections.abc import Iterable, Sequence
from typing import Any

from studio_installer.host.file_format import dump_host, parse_host
from studio_installer.model.locks import LockedFeature, LockedMachine
from studio_installer.model.project import ExtraOrGroup
from studio_installer.model.tools import LockedTool
from studio_installer.util.fields import Fields, MalformedError

_FEATURE_KEYS = ("required", "added", "extras-asked")


def dump_features(features: Iterable[ExtraOrGroup]) -> list[str]:
    """Returns extras and groups as `extra ui` and `group dev`."""
    return [f"{feature.kind} {feature.name}" for feature in features]


def parse_features(texts: Iterable[str]) -> tuple[ExtraOrGroup, ...]:
    """Reads what `dump_features` stored."""
    pairs = (text.partition(" ") for text in texts)
    return tuple(
        ExtraOrGroup("group" if kind == "group" else "extra", name) for kind, _, name in pairs
    )


def dump_machine(machine: LockedMachine, tools: Sequence[LockedTool]) -> dict[str, Any]:
    """Returns the stored form of a machine, without its packages. `tools` are the whole lock's."""
    features = {}
    texts = dump_features(machine.features)
    for text, feature in zip(texts, machine.features.values(), strict=True):
        features[text] = dict(zip(_FEATURE_KEYS, map(" ".join, feature), strict=True))
    table: dict[str, Any] = {
        "extra": machine.extra,
        "archs": list(machine.archs),
        "serves-other-archs": machine.serves_other_archs,
        # One line each: a lock has many machines, and people review its changes.
        "required": " ".join(machine.required),
        "optional": " ".join(machine.optional),
        "left-out": " ".join(machine.left_out),
    }
    if machine.commits:
        table["commits"] = dict(machine.commits)
    if machine.extras_asked is not None:
        table["extras-asked"] = " ".join(machine.extras_asked)
    if machine.tools:
        table["tools"] = " ".join(str(tools.index(tool)) for tool in machine.tools)
    if features:
        table["features"] = features
    table["host"] = dump_host(machine.host)
    return table


def parse_machine(fields: Fields, tools: Sequence[LockedTool], where: str) -> LockedMachine:
    """Reads what `dump_machine` stored."""
    stored = fields.mapping("features", dict)
    features = (
        LockedFeature(*(tuple(Fields(each).text(key).split()) for key in _FEATURE_KEYS))
        for each in stored.values()
    )
    extras = fields.optional("extras-asked", str)
    numbered = {str(number): tool for number, tool in enumerate(tools)}
    if not numbered.keys() >= set(fields.text("tools").split()):
        raise MalformedError("a machine names a tool that is not in it")
    return LockedMachine(
        tools=tuple(numbered[number] for number in fields.text("tools").split()),
        extras_asked=None if extras is None else tuple(extras.split()),
        features=dict(zip(parse_features(stored), features, strict=True)),
        host=parse_host(fields.required("host", dict), where),
        extra=fields.text("extra"),
        archs=fields.texts("archs"),
        serves_other_archs=fields.flag("serves-other-archs", default=True),
        required=tuple(fields.text("required").split()),
        optional=tuple(fields.text("optional").split()),
        commits=fields.mapping("commits", str),
        left_out=tuple(fields.text("left-out").split()),
    )

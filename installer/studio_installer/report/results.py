"""Converts a command's result to the fields of the result event, which is a public interface."""

from collections.abc import Iterable
from typing import Any

from studio_installer.model.errors import InstallError
from studio_installer.model.flags import flags_of
from studio_installer.model.request import Request
from studio_installer.model.results import (
    Action,
    Checked,
    CommandResult,
    Installed,
    Launch,
    Listed,
    Planned,
    Printed,
    Summary,
    Updated,
)


def result_fields(result: CommandResult) -> dict[str, Any]:
    """Returns the fields for a command that ran to its end."""
    fields = summary_fields(result.summary) | {"exit": 0}
    match result:
        case Installed(verified=verified):
            fields["verified"] = verified
        case Planned(resolved=resolved, choices=choices, sizes=sizes):
            fields["resolved"] = resolved
            fields["sizes"] = sizes._asdict() if sizes else None
            fields["choices"] = [
                choice._asdict() | {"available": choice.reason is None} for choice in choices
            ]
        case Checked(summary, repair_command, offers):
            fields |= {"repair": repair_command, "exit": 1 if summary.problems else 0}
            fields["offers"] = [
                _action_fields(offer.action) | {"effects": list(offer.effects)} for offer in offers
            ]
        case Listed(request=request, text=text, outdated=outdated):
            fields |= {"request": _request_fields(request), "text": text}
            if outdated is not None:
                fields["outdated"] = [row._asdict() for row in outdated]
        case Launch(installed=installed, status=status):
            fields |= {"verified": installed.verified, "exit": status}
        case Updated(news=news, installed=installed):
            own = ("v", "event", "ok", "command", "overall", "log")
            fields |= {name: value for name, value in (installed or {}).items() if name not in own}
            fields["update"] = news._asdict() | {"notes": list(news.notes)}
        case Printed(text=text, host_file=host_file, items=items):
            fields |= {"text": text, "host": host_file} if host_file else {"text": text}
            if items is not None:
                fields["items"] = [{"path": str(path), "bytes": size} for path, size in items]
    return fields


def failure_fields(
    error: InstallError, actions: Iterable[Action], known: Summary
) -> dict[str, Any]:
    """Returns the fields for a failure. `known` is what the run had found out by then."""
    failure: dict[str, Any] = {"code": error.code, "message": error.message, "fix": error.fix}
    failure["actions"] = list(map(_action_fields, actions))
    return summary_fields(known) | {"exit": error.exit, "error": failure}


def _request_fields(request: Request) -> dict[str, Any]:
    options = {name: getattr(request, name) for name in (*flags_of(Request), "removed")}
    return {
        name.replace("_", "-"): list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
    }


def _action_fields(action: Action) -> dict[str, Any]:
    return {"title": action.title, "arguments": list(action.arguments)}


def summary_fields(summary: Summary) -> dict[str, Any]:
    """Returns the fields that every result has."""
    build = summary.build
    fields = {
        "backend": build.backend if build else None,
        "variant": build.shown_variant if build else None,
        "torch": build.version if build else None,
        "serves": sorted(build.serves) if build else [],
        "packages": dict(summary.packages),
        "skipped": [
            {"name": item.name, "rule": item.rule or "optional", "reason": item.reason}
            for item in summary.skipped
        ],
        "held": [
            {
                "name": held.name,
                "version": held.version,
                "newest": held.newest,
                "reason": held.reason,
            }
            for held in summary.held
        ],
        "hooks": [{"package": hook.package, "file": hook.file} for hook in summary.hooks],
        "changed": list(summary.changed),
        "changes": [
            {"name": change.name, "from": change.before, "to": change.after}
            for change in summary.changes
        ],
        "problems": [
            {"kind": problem.kind, "package": problem.package, "detail": problem.detail}
            for problem in summary.problems
        ],
        "runtime": dict(summary.runtime),
        "capabilities": {
            name: {"works": works, "reason": reason}
            for name, (works, reason) in summary.capabilities.items()
        },
        "tools": {
            tool.name: {
                "version": tool.version,
                "path": str(summary.venv.root / tool.folder) if summary.venv else tool.folder,
                "row": tool.row.id,
            }
            for tool in summary.tools
        },
        "addons": [
            {"name": addon.name, "enabled": addon.reason is None, "reason": addon.reason}
            for addon in summary.addons
        ],
        "error": None,
    }
    if summary.venv is None:
        return fields
    return fields | {"venv": str(summary.venv.root), "activate": summary.venv.activation}

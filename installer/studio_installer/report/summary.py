"""Formats the summary that is printed in a terminal at the end of a run."""

from collections.abc import Mapping, Sequence

from studio_installer.model.evidence import Capability
from studio_installer.model.installed import Problem
from studio_installer.model.layout import RUNTIME_PACKAGE
from studio_installer.model.results import (
    Change,
    Checked,
    CommandResult,
    Installed,
    Launch,
    Listed,
    Planned,
    PlanRow,
    Printed,
    Updated,
)
from studio_installer.model.wording import human_size
from studio_installer.report.events import Event

_PROBLEMS_SHOWN = 20
_REASON_SHOWN = 120


def closing_text(result: CommandResult, decisions: Sequence[Event]) -> str:
    """Returns what to print for a result, with the decisions that led to it."""
    match result:
        case Printed(text=text) | Listed(text=text):
            return text
        case Launch(installed=installed):
            lines = _installed(installed, decisions, is_starting=True)
        case Updated():
            lines = _updated(result)
        case Checked():
            lines = _checked(result)
        case Planned():
            lines = _planned(result, decisions)
        case Installed():
            lines = _installed(result, decisions)
    return "\n".join(lines)


def _installed(
    result: Installed, decisions: Sequence[Event], *, is_starting: bool = False
) -> list[str]:
    """Returns a line for each package that changed, and then only what is new to the user."""
    summary = result.summary
    assert summary.venv is not None
    activation = ["To use it:", f"  {summary.venv.activation}"]
    if summary.start:
        activation = [f"To start {summary.start.studio}:", f"  {summary.start.command}"]
    about_request = _messages_about(decisions, "request", "tool", "step")
    if not (summary.has_news or about_request):
        return [
            f"{summary.venv.root} is healthy; nothing changed.",
            *_torch(decisions),
            *activation,
        ]

    changed = {change.name for change in summary.changes}
    lines = list(map(_change_line, summary.changes))
    lines += [f"{summary.venv.root} is {result.state}: {result.verified}.", *about_request]
    is_first = result.earlier_capabilities is None
    if is_first or "torch" in changed:
        lines += [*_torch(decisions), *_messages_about(decisions, "project", "rule")]
    else:
        about_rules = _messages_about(decisions, "rule")
        lines += [line for line in about_rules if line.split()[0] in changed]
    if repaired := [problem for problem in summary.problems if problem.package not in changed]:
        lines += ["  Repaired:", *_problems(repaired, "    ")]
    lines += _capabilities(summary.capabilities, result.earlier_capabilities or {})
    return lines + activation if is_first and not is_starting else lines


def _change_line(change: Change) -> str:
    if change.before is None:
        return f" + {change.name} {change.after}"
    if change.after is None:
        return f" - {change.name} {change.before}"
    if change.before == change.after:
        return f" ~ {change.name} {change.after} (installed anew)"
    return f" ~ {change.name} {change.before} -> {change.after}"


def _capabilities(now: Mapping[str, Capability], earlier: Mapping[str, Capability]) -> list[str]:
    """Returns a table of the capabilities that are new, or whose verdict has changed."""
    if not any(capability.works for capability in (*now.values(), *earlier.values())):
        return []
    news = {
        name: capability
        for name, capability in now.items()
        if name not in earlier or earlier[name].works != capability.works
    }
    width = max(map(len, news), default=0)
    verdicts = {True: "works", False: "no", None: "not tried"}
    rows = [
        f"    {name:{width}}  {verdicts[works]:9}  {(reason or '')[:_REASON_SHOWN]}".rstrip()
        for name, (works, reason) in news.items()
    ]
    return ["  Capabilities:", *rows] if rows else []


def _updated(result: Updated) -> list[str]:
    current, available, notes = result.news
    rows = result.installed["changes"] if result.installed else ()
    lines = [_change_line(Change(row["name"], row["from"], row["to"])) for row in rows]
    if available is None:
        return [*lines, f"{result.folder} is up to date, at {current[:7]}."]
    verb = "is updated" if result.installed else "can be updated"
    lines.append(f"{result.folder} {verb} from {current[:7]} to {available[:7]}:")
    # A commit's title is someone else's text, and must not control the terminal.
    lines += [f"  {''.join(filter(str.isprintable, note))}" for note in notes]
    return [*lines, "`rollback` goes back."] if result.installed else lines


def _planned(result: Planned, decisions: Sequence[Event]) -> list[str]:
    summary = result.summary
    if not result.resolved:
        headline = "Plan (no index was contacted):"
    elif summary.changed or summary.problems or _messages_about(decisions, "step"):
        headline = f"Plan: packages to change: {len(summary.changed)}."
    else:
        headline = "Plan: nothing to do."
    lines = [headline, *_torch(decisions), *_messages_about(decisions, "rejected")]
    lines += _messages_about(decisions, "project", "rule", "tool")
    if summary.problems:
        lines += ["  Found:", *_problems(summary.problems, "    ")]
    lines += [*_columns(result.rows), *_messages_about(decisions, "step")]
    if (sizes := result.sizes) and sizes.disk:
        free = "" if sizes.free is None else f", and {human_size(sizes.free)} is free"
        lines.append(f"  It needs about {human_size(sizes.disk)} on disk{free}.")
    return lines


def _columns(rows: Sequence[PlanRow]) -> list[str]:
    width = max((len(row.name) for row in rows), default=0)
    return [f"    {row.action:7}  {row.name:{width}}  {row.version}".rstrip() for row in rows]


def _checked(result: Checked) -> list[str]:
    summary = result.summary
    assert summary.venv is not None
    root = summary.venv.root
    torch = f", torch {summary.build.version}" if summary.build else ""
    contents = f"{len(summary.packages.keys() - {RUNTIME_PACKAGE})} packages{torch}"
    faults = [problem for problem in summary.problems if problem.kind != "not-installed"]
    if not summary.problems:
        lines = [f"{root} is healthy: {contents}."]
    elif summary.packages and not faults:
        lines = [f"{root} works ({contents}), but this installer does not look after it yet."]
    else:
        lines = [f"{root} has problems:", *_problems(faults or summary.problems, "  ")]
    for offer in result.offers:
        lines.append(f"To {offer.action.title[0].lower()}{offer.action.title[1:]}: {offer.command}")
        lines += [f"  {effect}" for effect in offer.effects]
    if faults and result.repair_command is None:
        lines.append(
            "The installer changes only venvs. Mend it with its own tools, or make a venv."
        )
    return lines


def _torch(decisions: Sequence[Event]) -> list[str]:
    """Returns the last decision about torch, as a fallback replaces the earlier ones."""
    return _messages_about(decisions, "torch")[-1:]


def _messages_about(decisions: Sequence[Event], *topics: str) -> list[str]:
    return [f"  {event['message']}" for event in decisions if event["topic"] in topics]


def _problems(problems: Sequence[Problem], indent: str) -> list[str]:
    lines = [
        f"{problem.package or 'venv'}: {problem.detail}" for problem in problems[:_PROBLEMS_SHOWN]
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
    return [indent + line for line in lines]

"""Formats the summary that is printed in a terminal at the end of a run."""

import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence

from studio_installer.model.evidence import Capability
from studio_installer.model.installed import Problem
from studio_installer.model.results import (
    Checked,
    CommandResult,
    Installed,
    Planned,
    PlanRow,
    Printed,
)
from studio_installer.report.events import Event

_NAMES_SHOWN = 8
_PROBLEMS_SHOWN = 20
_REASON_SHOWN = 120


def closing_text(result: CommandResult, decisions: Sequence[Event]) -> str:
    """Returns what to print for a result, with the decisions that led to it."""
    match result:
        case Printed(text=text):
            return text
        case Checked():
            lines = _checked(result)
        case Planned():
            lines = _planned(result, decisions)
        case Installed():
            lines = _installed(result, decisions)
    return "\n".join(map(_wrapped, lines))


def _installed(result: Installed, decisions: Sequence[Event]) -> list[str]:
    summary = result.summary
    assert summary.venv is not None
    if summary.changed or summary.problems:
        verb = "is rolled back" if result.rolled_back else "is ready"
        lines = [f"{summary.venv.root} {verb}: {result.verified}."]
    else:
        lines = [f"{summary.venv.root} is healthy; nothing changed."]
    lines += _torch(decisions)
    if summary.changed:
        lines += _messages_about(decisions, "project", "rule", "change")
    if summary.problems:
        lines += ["  Repaired:", *_problems(summary.problems, "    ")]
    if summary.changed:
        few = len(summary.changed) <= _NAMES_SHOWN
        names = ", ".join(summary.changed) if few else f"{len(summary.changed)} packages"
        lines += [f"  Changed: {names}", *_capabilities(summary.capabilities)]
    return [*lines, "To use it:", f"  {summary.venv.activation}"]


def _capabilities(capabilities: Mapping[str, Capability]) -> list[str]:
    if not any(capability.works for capability in capabilities.values()):
        return []
    width = max(map(len, capabilities))
    verdicts = {True: "works", False: "no", None: "not tried"}
    rows = (
        f"    {name:{width}}  {verdicts[works]:9}  {(reason or '')[:_REASON_SHOWN]}".rstrip()
        for name, (works, reason) in capabilities.items()
    )
    return ["  Capabilities:", *rows]


def _planned(result: Planned, decisions: Sequence[Event]) -> list[str]:
    summary = result.summary
    if not result.resolved:
        headline = "Plan (no index was contacted):"
    elif summary.changed or summary.problems:
        headline = f"Plan: packages to change: {len(summary.changed)}."
    else:
        headline = "Plan: nothing to do."
    lines = [headline, *_torch(decisions), *_messages_about(decisions, "rejected")]
    lines += _messages_about(decisions, "project", "rule")
    if summary.problems:
        lines += ["  Found:", *_problems(summary.problems, "    ")]
    return [*lines, *_columns(result.rows)]


def _columns(rows: Sequence[PlanRow]) -> list[str]:
    width = max((len(row.name) for row in rows), default=0)
    return [f"    {row.action:7}  {row.name:{width}}  {row.version}".rstrip() for row in rows]


def _checked(result: Checked) -> list[str]:
    summary = result.summary
    assert summary.venv is not None
    if summary.problems:
        problems = _problems(summary.problems, "  ")
        return [
            f"{summary.venv.root} has problems:",
            *problems,
            f"To repair: {result.repair_command}",
        ]
    torch = f", torch {summary.build.version}" if summary.build else ""
    return [f"{summary.venv.root} is healthy: {len(summary.packages)} packages{torch}."]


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


def _wrapped(line: str) -> str:
    """Wraps a list of packages. Commands and paths stay on one line, so that they can be copied."""
    if not line.startswith("  Replace:") or not (sys.stdout and sys.stdout.isatty()):
        return line
    width = shutil.get_terminal_size().columns - 1
    return textwrap.fill(
        line, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )

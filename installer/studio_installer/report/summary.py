"""The few lines that end a run in a terminal."""

import sys

from studio_installer.report.events import Event

_LISTS = ("  Install:", "  Replace:", "  Remove:", "  Packages:")
_NAMES_SHOWN = 8
_PROBLEMS_SHOWN = 20


def summary(result: Event, decisions: list[Event]) -> list[str]:
    command = result["command"]
    if command == "check":
        return _check(result)
    # After a fallback, only the last choice of torch is the one that holds.
    shown = [event for event in decisions if event["topic"] == "torch"][-1:]
    if command == "plan":
        shown += [event for event in decisions if event["topic"] == "rejected"]
    if result["changed"] or command == "plan":
        shown += [event for event in decisions if event["topic"] in ("rule", "change")]
    lines = [_headline(result), *(f"  {event['message']}" for event in shown)]
    if result["problems"]:
        lines += ["  Found:" if command == "plan" else "  Repaired:", *_problems(result, "    ")]
    if command == "plan":
        if not result["resolved"]:
            wanted = ", ".join(name + spec for name, spec in result["packages"].items())
            lines.append(f"  Packages: {wanted}")
    else:
        if result["changed"]:
            lines.append(f"  Changed: {_some(result['changed'])}")
        lines += ["To use it:", f"  {result['activate']}"]
    return [_wrapped(line) for line in lines]


def _wrapped(line: str) -> str:
    """Only lists of packages: commands and paths must stay whole for copying."""
    if not line.startswith(_LISTS) or not (sys.stdout and sys.stdout.isatty()):
        return line
    import shutil
    import textwrap

    width = shutil.get_terminal_size().columns - 1
    return textwrap.fill(
        line, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _headline(result: Event) -> str:
    if result["command"] == "plan":
        if not result["resolved"]:
            return "Plan (no index was asked):"
        if not result["changed"] and not result["problems"]:
            return "Plan: nothing to do."
        return f"Plan: packages to change: {len(result['changed'])}."
    if not result["changed"] and not result["problems"]:
        return f"{result['venv']} is healthy; nothing changed."
    verb = "is rolled back" if result["command"] == "rollback" else "is ready"
    return f"{result['venv']} {verb}: {result['verified']}."


def _check(result: Event) -> list[str]:
    if result["ok"]:
        torch = f", torch {result['torch']}" if result["torch"] else ""
        return [f"{result['venv']} is healthy: {len(result['packages'])} packages{torch}."]
    return [
        f"{result['venv']} has problems:",
        *_problems(result, "  "),
        f"To repair: {result['repair']}",
    ]


def _problems(result: Event, indent: str) -> list[str]:
    problems = result["problems"]
    lines = [
        f"{indent}{problem['package'] or 'venv'}: {problem['detail']}"
        for problem in problems[:_PROBLEMS_SHOWN]
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"{indent}and {len(problems) - _PROBLEMS_SHOWN} more")
    return lines


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _NAMES_SHOWN else f"{len(names)} packages"

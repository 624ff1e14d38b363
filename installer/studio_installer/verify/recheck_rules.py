"""What a change outside a venv calls for: nothing, some checks again, or a new build."""

from collections.abc import Iterable, Mapping, Set
from fnmatch import fnmatchcase

from studio_installer.model.state import State
from studio_installer.model.surroundings import Recheck, Shell, Surroundings
from studio_installer.model.tables import Tables

_SHELLS_KEPT = 16


def matching(variables: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """Returns the variables whose names fit one of the patterns."""
    # Most patterns are a name or the start of one, and compiling each takes a rerun's time.
    simple = {pattern for pattern in patterns if set(pattern[:-1]).isdisjoint("*?[")}
    starts = tuple(pattern[:-1] for pattern in simple if pattern.endswith("*"))
    others = set(patterns) - {each for each in simple if not each.endswith("?")}
    return {
        name: value
        for name, value in variables.items()
        if name in simple
        or name.startswith(starts)
        or any(fnmatchcase(name, pattern) for pattern in others)
    }


def unlisted_variables(
    environ: Mapping[str, str], by_rules: Mapping[str, str], tables: Tables
) -> dict[str, str]:
    """Returns the variables that may matter. The venv's own Python sets those of the rules."""
    in_capitals = {name.upper(): value for name, value in environ.items()}
    harmless = matching(in_capitals, tables.harmless_variables)
    return {
        name: value
        for name, value in environ.items()
        if name.upper() not in harmless and by_rules.get(name) != value
    }


def checks_to_repeat(state: State, now: Surroundings) -> Recheck:
    """Returns the checks whose last outcome may no longer hold."""
    changed = (
        name
        for name, code in now.code.items()
        if code.live and (name not in state.code or state.code[name].live != code.live)
    )
    return Recheck(
        everything=all(shell.machine != now.shell.machine for shell in state.shells),
        imports=now.shell not in state.shells,
        torch=now.shell not in state.shells,
        projects=frozenset(changed),
    )


def projects_to_rebuild(state: State, now: Surroundings, unrecorded: Set[str]) -> frozenset[str]:
    """Returns the local projects whose installed build is older than their folder.

    `unrecorded` are those that have changed since a release that saved no checksums.
    """
    recorded = state.code.keys() & now.code.keys()
    outdated = {name for name in recorded if state.code[name].built != now.code[name].built}
    return frozenset(outdated | (unrecorded - recorded))


def after_recheck(state: State, now: Surroundings) -> State:
    """Returns the state of a venv that has passed in these surroundings too."""
    shells: tuple[Shell, ...] = tuple(dict.fromkeys((now.shell, *state.shells)))
    return state._replace(shells=shells[:_SHELLS_KEPT], code=now.code)

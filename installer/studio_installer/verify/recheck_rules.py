"""Decides what a change outside a venv requires: nothing, repeating some checks, or a rebuild."""

from collections.abc import Iterable, Mapping, Set
from fnmatch import fnmatchcase

from studio_installer.model.state import State
from studio_installer.model.surroundings import Recheck, Shell, Surroundings
from studio_installer.model.tables import Tables

_SHELLS_KEPT = 16


def matching(variables: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """Returns the variables whose names match one of the glob patterns."""
    # Most patterns are a plain name or a prefix. Compiling them all would slow down every rerun.
    simple = {pattern for pattern in patterns if set(pattern[:-1]).isdisjoint("*?[")}
    prefixes = tuple(pattern[:-1] for pattern in simple if pattern.endswith("*"))
    others = set(patterns) - {each for each in simple if not each.endswith("?")}
    return {
        name: value
        for name, value in variables.items()
        if name in simple
        or name.startswith(prefixes)
        or any(fnmatchcase(name, pattern) for pattern in others)
    }


def unlisted_variables(
    environ: Mapping[str, str], by_rules: Mapping[str, str], tables: Tables
) -> dict[str, str]:
    """Returns the environment variables that the tables do not list as harmless.

    A variable with the value that a rule gives it is left out, as the venv's Python sets it anyway.
    """
    in_capitals = {name.upper(): value for name, value in environ.items()}
    harmless = matching(in_capitals, tables.harmless_variables)
    return {
        name: value
        for name, value in environ.items()
        if name.upper() not in harmless and by_rules.get(name) != value
    }


def checks_to_repeat(state: State, now: Surroundings) -> Recheck:
    """Returns the checks whose last result may be out of date in these surroundings."""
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
    """Returns the local projects whose source has changed since they were built.

    An older release of the installer may have saved no checksum for a project. `unrecorded` lists
    the projects whose file times show a change, and is used for those.
    """
    recorded = state.code.keys() & now.code.keys()
    outdated = {name for name in recorded if state.code[name].built != now.code[name].built}
    return frozenset(outdated | (unrecorded - recorded))


def after_recheck(state: State, now: Surroundings) -> State:
    """Returns the state with these surroundings recorded, after the venv has passed in them."""
    shells: tuple[Shell, ...] = tuple(dict.fromkeys((now.shell, *state.shells)))
    return state._replace(shells=shells[:_SHELLS_KEPT], code=now.code)

"""Decides what `check` offers to do about a venv's problems, and says what each offer changes."""

import re
from collections.abc import Iterator, Sequence
from typing import get_args

from studio_installer.model.goal import CurrentState
from studio_installer.model.installed import FileDamage, Problem
from studio_installer.model.results import Action

Proposal = tuple[Action, tuple[str, ...]]
"""An action, whose arguments lack the options of this run, and its effects."""
# A user's own changes to a venv show as these kinds of problem, and `adopt` can accept them.
_BY_HAND = ("drift", "missing-package", "not-installed")
_SHOWN = 8


def proposals(
    problems: Sequence[Problem], current: CurrentState, *, has_own_stack: bool
) -> Iterator[Proposal]:
    """Yields the ways to deal with a venv, best first.

    `has_own_stack` is true if the user or a studio has said what the venv should contain.
    """
    inventory, locked = current.inventory, current.saved.versions
    is_new = current.saved.request is None and bool(inventory.dists)
    is_adoptable = all(problem.kind in _BY_HAND for problem in problems)
    if is_new and not has_own_stack:
        if is_adoptable:
            effect = f"changes no package, and writes a lock of these {len(inventory.dists)}"
            yield Action("Take it over", ("adopt",)), (effect,)
        else:
            effects = _repair_effects(problems, current)
            yield Action("Repair it and take it over", ("adopt", "--repair")), effects
        return
    if problems:
        yield Action("Repair", ()), _repair_effects(problems, current)
    if current.saved.state is None or not is_adoptable:
        return
    gone = {problem.package for problem in problems if problem.kind == "missing-package"}
    by_hand = sorted((inventory.dists.keys() - locked.keys()) | inventory.by_hand)
    kept = [f"locks {name} {inventory.dists[name].version}" for name in by_hand]
    kept += [f"forgets {name}" for name in locked if name in gone]
    if kept:
        yield Action("Keep what was changed by hand", ("adopt",)), _first_few(kept)


def _repair_effects(problems: Sequence[Problem], current: CurrentState) -> tuple[str, ...]:
    effects = (_effect_of(problem, current) for problem in problems)
    return _first_few(list(dict.fromkeys(filter(None, effects))))


def _effect_of(problem: Problem, current: CurrentState) -> str | None:
    """Says what a repair does about a problem, as far as that is known without an index."""
    kind, name = problem.kind, problem.package or ""
    locked = current.saved.versions.get(name)
    if kind in get_args(FileDamage):
        return f"restores the damaged files of {name}"
    if kind == "drift":
        return f"puts {name} back to {locked}, unless it is your own build and works"
    if kind == "unmet-dependency" and (needed := re.match(r"it needs (\S+), and", problem.detail)):
        return f"gets {needed[1]}, or another release of {name}"
    return {
        "missing-package": f"installs {name} {locked or ''}".rstrip(),
        "unwanted-package": f"removes {name}",
        "mismatched-package": f"replaces {name}",
        "wrong-build": "replaces torch, and the packages that are built for it",
        "verification-failed": "looks for other releases, if the checks still fail",
        "outdated": "installs what is asked for now; `plan` lists that",
        "not-installed": None,
    }.get(kind, "mends the venv's other files")


def _first_few(effects: Sequence[str]) -> tuple[str, ...]:
    more = [f"and {len(effects) - _SHOWN} more"] if len(effects) > _SHOWN else []
    return (*effects[:_SHOWN], *more)

"""The search for releases that work, with its going back and coming forward, on a made-up index."""

import itertools

import pytest

from studio_installer.model.errors import UnresolvableError
from studio_installer.model.requirements import Requirement, specifiers_by_name
from studio_installer.model.versions import satisfies
from studio_installer.reconcile.coming_forward import MAX_FORWARD_TRIALS
from studio_installer.reconcile.search import Setup, search
from studio_installer.reconcile.trials import Trial
from support.values import asking, failed_import, goal, import_of, listed, plan_of, wheel

GOAL, STEP = goal("app"), import_of("app")
VERSIONS = ("3.1", "3.0", "2.0", "1.1", "1.0")
DAYS = {"0": "2024-03-01", "1": "2024-01-01", "2": "2024-05-01", "3": "2025-09-01"}
"""The day of a release, by its major version. `app` is pinned to 0.9."""


class Stack:
    """`app` imports only if each package in `works` fits its specifier.

    Its error blames the first of them that does not fit, or none if `blames` is off.
    """

    def __init__(self, works, *, blames=True, dated=True, error=None, missing=None, **more):
        self.works, self.blames, self.dated = works, blames, dated
        self.error, self.missing, self.runs = error, missing, 0
        self.refused, self.unused = more.get("refused", ()), more.get("unused", ())
        names = [*works, *more.get("bystanders", ()), *self.unused]
        self.needs = {("app", "0.9"): asking(*(name for name in names if name != missing))}
        self.needs |= more.get("needs", {})
        self.offered = dict.fromkeys(names, VERSIONS) | {"app": ("3.0", "0.9")}
        self.offered |= more.get("offered", {})
        self.asked = asking("app", specifier="==0.9") + more.get("asked", ())

    def releases(self, names):
        days = DAYS if self.dated else {}
        return {n: [listed(n, v, days.get(v[0])) for v in self.offered[n]] for n in names}

    def dependencies(self, name, version):
        return self.needs.get((name, version), ())

    def plan_within(self, base, limits):
        asked, choices, conflict = specifiers_by_name(self.asked), [], set()
        for name, versions in self.offered.items():
            allowed = [v for v in versions if satisfies(v, limits.get(name, ""))]
            allowed = [v for v in allowed if satisfies(v, asked.get(name, ""))]
            choices.append(sorted(allowed, key=lambda v: v != base.versions.get(name)))
        for combination in itertools.product(*choices):
            versions = dict(zip(self.offered, combination, strict=True))
            needs = [(n, item) for n in versions for item in self.dependencies(n, versions[n])]
            unmet = {i.name for _, i in needs if not satisfies(versions[i.name], i.specifier)}
            conflict |= unmet
            if not unmet:
                users = {n: tuple(user for user, i in needs if i.name == n) for n in versions}
                named = {item.name for item in (*self.asked, *base.held)}
                wanted = (name for name in versions if users[name] or name in named)
                packages = (wheel(name, versions[name], needed_by=users[name]) for name in wanted)
                return plan_of(*packages, asked=self.asked, held=base.held)
        return UnresolvableError("", "", packages=frozenset(conflict), detail="")

    def run(self, plan, steps, *, to_the_end=False):
        versions = plan.versions
        for name, version in self.refused:
            if versions.get(name) == version:
                self.offered[name] = [other for other in self.offered[name] if other != version]
                return None
        self.runs += 1
        for name, specifier in self.works.items():
            if name not in versions or not satisfies(versions[name], specifier):
                blamed = (name, "app") if self.blames and name in versions else ("app",)
                error = self.error or f"TypeError: in {blamed[0]}"
                return Trial(plan, failed_import("app", error, missing=self.missing), (), blamed)
        return Trial(plan, passed=tuple(steps), imported=frozenset(versions) - {*self.unused})

    def say(self, message):
        pass

    def search(self, **setup):
        """Returns the holds, or None if nothing helps, and what was tried."""
        start = self.run(self.plan_within(plan_of(), {}), [STEP])
        plan, tried = search(start, Setup(GOAL, [STEP])._replace(**setup), self)
        return plan and {held.name: held.version for held in plan.held}, tried


HUB, BOTH = {"hub": "<2"}, {"hub": "<2", "models": "<2"}
BELOW_3 = {"hub": "<3", "models": "<3"}
NEEDS_HUB_2 = (Requirement("hub", "a package", ">=2"),)
HOLDS = {
    "the blamed package goes back to the day of the one that uses it": (
        lambda: Stack(HUB, bystanders=["colours"]),
        {"hub": "1.1"},
    ),
    "holds that depend on each other are found, and the rest comes forward": (
        lambda: Stack(BOTH, blames=False, bystanders=["colours"], unused=list("abcdefghi")),
        {"hub": "1.1", "models": "1.1"},
    ),
    "a floor is met by the nearest release after that day": (
        lambda: Stack(BELOW_3, blames=False, asked=NEEDS_HUB_2),
        {"hub": "2.0", "models": "1.1"},
    ),
    "a package in the way of a conflict comes only a little later": (
        lambda: Stack(BELOW_3, blames=False, needs={("models", v): NEEDS_HUB_2 for v in VERSIONS}),
        {"hub": "2.0", "models": "1.1"},
    ),
    "what torch needs limits how far a package goes back": (
        lambda: Stack(
            BELOW_3,
            blames=False,
            asked=asking("torch"),
            offered={"torch": ["2.13.0"]},
            needs={("torch", "2.13.0"): NEEDS_HUB_2},
        ),
        {"hub": "2.0", "models": "1.1"},
    ),
    "a file that is refused does not cost the whole day": (
        lambda: Stack(BOTH, blames=False, refused=[("hub", "1.1")]),
        {"hub": "1.0", "models": "1.1"},
    ),
    "a guarded package is never held": (lambda: Stack({"certifi": "<2"}), None),
    "a pinned package is never held": (lambda: Stack(HUB, asked=NEEDS_HUB_2), None),
    "without dates, the nearest series that works": (
        lambda: Stack({"hub": "<3"}, dated=False),
        {"hub": "2.0"},
    ),
    "without dates, one fault after another": (
        lambda: Stack({"hub": "<3.1", "models": "<3"}, dated=False),
        {"hub": "3.0", "models": "2.0"},
    ),
    "a dropped module brings the last release that has it": (
        lambda: Stack(
            {"setuptools": "<82"},
            missing="pkg_resources",
            offered={"setuptools": ["82.0", "81.0", "80.0"]},
        ),
        {"setuptools": "81.0"},
    ),
}


@pytest.mark.parametrize("case", HOLDS)
def test_what_is_held(case):
    stack, expected = HOLDS[case]
    assert stack().search()[0] == expected


PROVEN_IN_TABLES = goal("app", tables=GOAL.tables._replace(proven={"hub": "1.0"}))
NO_LIBRARY = "OSError: libobscure.so.3: cannot open shared object file"
TRIED = {
    "what the venv last proved comes first": ({}, {"last_proven": {"hub": "1.0"}}, ["hub 1.0"]),
    "then what the tables proved": ({}, {"goal": PROVEN_IN_TABLES}, ["hub 1.0"]),
    "the budget ends the search": ({}, {"max_trials": 2}, ["hub 3.0", "hub 2.0"]),
    "nothing is tried twice": ({}, {"tried": ("hub 2.0",)}, ["hub 2.0", "hub 3.0", "hub 1.0"]),
    "the user's own package stays": ({}, {"user_installed": {"hub"}}, []),
    "no release mends a fault of the machine": ({"error": "MemoryError"}, {}, []),
    "a missing library makes a suspect of its owner alone": (
        {"error": NO_LIBRARY, "blames": False},
        {},
        [],
    ),
    "a dependency that stopped bringing a package along comes first": (
        {
            "works": {"colours": ""},
            "missing": "colours",
            "bystanders": ["aid", "hub"],
            "needs": {("hub", "2.0"): asking("colours")},
        },
        {},
        ["hub 2.0"],
    ),
}


@pytest.mark.parametrize("case", TRIED)
def test_what_is_tried_where_no_date_helps(case):
    stack, setup, expected = TRIED[case]
    assert list(Stack(**{"works": HUB, **stack}, dated=False).search(**setup)[1]) == expected


def test_the_last_set_that_passed_is_kept_when_coming_forward_has_spent_its_budget():
    stack = Stack(dict.fromkeys("acegi", "<2"), blames=False, bystanders="bdfhj")
    holds, _ = stack.search()
    # The first failure, going back, and coming forward.
    assert holds.keys() >= set("acegi") and stack.runs == 1 + 1 + MAX_FORWARD_TRIALS

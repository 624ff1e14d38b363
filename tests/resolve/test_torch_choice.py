"""`choose`: which torch build wins, and what that costs in resolutions, on a made-up index."""

import pytest

from studio_installer.model.errors import UnresolvableError
from studio_installer.model.torch import TorchBuild, TorchCandidate
from studio_installer.model.versions import satisfies
from studio_installer.resolve.torch_choice import (
    MissingPackages,
    OpenOutcome,
    Outcome,
    best_of,
    choose,
)

BUILDS = ("2.14", "2.13", "2.12", "2.11")
NO_VISION, NO_TORCHAO = MissingPackages(requested=("vision",)), MissingPackages(optional=("ao",))


class Index:
    """Each release of `tuner`, newest first, needs some torch. Some builds lack packages."""

    def __init__(self, tuner, missing=None, *, ends_tier="", unbuildable=""):
        self.tuner, self.missing, self.unbuildable = tuner, missing or {}, unbuildable
        self.resolved = []
        self.candidates = [
            TorchCandidate(TorchBuild("cpu", "cpu", version), ends_tier=version == ends_tier)
            for version in BUILDS
        ]

    def best_release(self, candidate, floors):
        fitting = (
            v for v, torch in self.tuner.items() if satisfies(candidate.build.version, torch)
        )
        return next((v for v in fitting if v >= floors.get("tuner", "")), None)

    def outcome_for(self, candidate, floors):
        self.resolved.append(candidate.build.version)
        release = self.best_release(candidate, floors)
        if release in (None, self.unbuildable):
            blamed = frozenset({"tuner"})
            return UnresolvableError("", "", packages=blamed, detail="", is_build=bool(release))
        return Outcome(candidate, {"tuner": release}, self.fewest_missing(candidate))

    def open_outcome(self, candidates, floors):
        """Like the real resolver, it may favour torch over the named package."""
        for candidate in candidates:
            if release := self.best_release(candidate, floors):
                return OpenOutcome(candidate.build.version, {"tuner": release})
        return None

    def fewest_missing(self, candidate):
        return self.missing.get(candidate.build.version, MissingPackages())

    def newest_listed(self):
        return {"tuner": max(self.tuner)}

    def release_after(self, name, version):
        return min((other for other in self.tuner if other > version), default=None)

    def blame(self, error):
        return "tuner"


ANY, CAPPED = {"1": ""}, {"2": "<2.13", "1": ""}
CASES = {
    "the best build, if all fits": (Index(ANY), "2.14", "1", ["2.14"]),
    "the best build under a cap": (Index({"1": "<2.13"}), "2.12", "1", ["2.14", "2.12"]),
    "an older torch before an older tuner": (Index(CAPPED), "2.12", "2", ["2.14", "2.12"]),
    "an older tuner if the newest fits no build": (
        Index({"2": ">=3", "1": ""}),
        "2.14",
        "1",
        ["2.14", "2.14"],
    ),
    "a requested package is worth any number of series": (
        Index(ANY, dict.fromkeys(BUILDS[:3], NO_VISION)),
        "2.11",
        "1",
        ["2.14", "2.11"],
    ),
    "but not an older tuner": (
        Index({"2": ">=2.14", "1": ""}, {"2.14": NO_VISION}),
        "2.14",
        "2",
        list(BUILDS),
    ),
    "an optional package is worth two series": (
        Index(ANY, dict.fromkeys(BUILDS[:2], NO_TORCHAO)),
        "2.12",
        "1",
        ["2.14", "2.12"],
    ),
    "but not three": (Index(ANY, dict.fromkeys(BUILDS[:3], NO_TORCHAO)), "2.14", "1", ["2.14"]),
    "a later tier is not tried for a newer tuner": (
        Index(CAPPED, ends_tier="2.13"),
        "2.14",
        "1",
        ["2.14", "2.14"],
    ),
    "a later tier is tried if nothing else resolves": (
        Index({"1": "<2.13"}, ends_tier="2.13"),
        "2.12",
        "1",
        ["2.14", "2.14", "2.12"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_build_that_is_chosen_and_those_that_are_resolved_for(case):
    index, torch, tuner, resolved = CASES[case]
    outcome = choose(index.candidates, index).outcome
    assert (outcome.candidate.build.version, outcome.named["tuner"]) == (torch, tuner)
    assert index.resolved == resolved


def test_builds_that_lost_for_one_reason_share_a_line():
    index = Index(CAPPED, {"2.12": NO_VISION})
    capped, lacking = choose(index.candidates, index).passed_over
    assert "2.14 and 1 more" in capped and "tuner below 2" in capped
    assert "2.12" in lacking and "no vision" in lacking


@pytest.mark.parametrize(
    ("index", "is_build"),
    [
        (Index({"1": ">=3"}), False),
        (Index({"2": "", "1": ""}, unbuildable="2"), True),
        (Index(CAPPED, unbuildable="2"), True),
    ],
    ids=["no build fits", "a failed build", "a failed build beside an older torch"],
)
def test_a_conflict_is_raised_and_a_failed_build_is_not_dodged_by_an_old_release(index, is_build):
    with pytest.raises(UnresolvableError) as raised:
        choose(index.candidates, index)
    assert raised.value.is_build == is_build


@pytest.mark.parametrize(("complete", "chosen"), [(13, 13), (12, 12), (11, 14)])
def test_optional_packages_are_worth_two_series_of_torch(complete, chosen):
    outcomes = [
        Outcome(
            TorchCandidate(TorchBuild("cuda", "cu130", f"2.{minor}.0+cu130")),
            missing=MissingPackages(optional=() if minor == complete else ("torchao",)),
        )
        for minor in (14, 13, 12, 11)
    ]
    assert best_of(outcomes).candidate.build.version == f"2.{chosen}.0+cu130"

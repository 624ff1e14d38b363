"""A project's extras and groups: which exist, which go together, and which stands for a GPU."""

from pathlib import Path

import pytest

from studio_installer.model.errors import InputError
from studio_installer.model.goal import ExistingTorch
from studio_installer.model.project import (
    ExtraOrGroup,
    PackageSource,
    Project,
    ProjectIndex,
    UvSettings,
    Workspace,
)
from studio_installer.model.request import Request
from studio_installer.model.torch import TorchBuild
from studio_installer.project import features
from studio_installer.project.features import Target
from support.values import GPU_HOST, goal

PYTORCH = "https://download.pytorch.org/whl"


def extra(name):
    return ExtraOrGroup("extra", name)


def workspace(extras, *, indexes=(), conflict=()):
    sources = [PackageSource("", ProjectIndex(url), feature=extra(name)) for name, url in indexes]
    project = Project(
        Path("pyproject.toml"),
        "studio",
        features={extra(name): tuple(lines.split()) for name, lines in extras.items()},
        sources={"torch": tuple(sources)},
        conflicts=(frozenset(("studio", extra(name)) for name in conflict),),
    )
    return Workspace(project, project, {}, UvSettings())


def test_names_are_split_normalized_and_taken_once():
    named = features.features_named(["Web_UI, tts", "tts"], ["tts"])
    assert named == (extra("web-ui"), extra("tts"), ExtraOrGroup("group", "tts"))


@pytest.mark.parametrize(
    ("kind", "name", "fix"),
    [
        ("extra", "trian", "'train'"),
        ("group", "train", "--extra train"),
        ("group", "x", "no group"),
    ],
)
def test_an_unknown_name_gets_the_nearest_known_one(kind, name, fix):
    with pytest.raises(InputError, match=name) as caught:
        features.require_known([extra("train"), ExtraOrGroup(kind, name)], [extra("train")], "it")
    assert fix in caught.value.fix


def test_only_two_of_one_conflict_are_refused():
    project = workspace({}, conflict=["a", "b", "c"])
    features.require_compatible([extra("a"), extra("other")], project)
    with pytest.raises(InputError, match="--extra a and --extra c"):
        features.require_compatible([extra("c"), extra("a")], project)


@pytest.mark.parametrize(
    ("url", "target", "is_vendors"),
    [
        (f"{PYTORCH}/cu128/", Target("cuda", "cu128"), True),
        ("https://mirror.example/ROCm7.2/simple", Target("rocm", "rocm7.2"), False),
        ("https://repo.amd.com/rocm/whl/gfx1151", Target("rocm"), True),
        (PYTORCH, None, True),
        ("https://repo.amd.com.example/simple", None, False),
    ],
)
def test_what_an_address_tells_of_its_index(tables, url, target, is_vendors):
    assert features.target_of_index(url, tables) == target
    assert features.is_vendor_index(url, tables) == is_vendors


BACKENDS = {
    "by index": (workspace({"a": "torch"}, indexes=[("a", f"{PYTORCH}/cu128")]), {"a": "cuda"}),
    "by label": (
        workspace({"a": "torch==2.9.1+cu128", "b": "torch==2.9.1+cpu"}),
        {"a": "cuda", "b": "cpu"},
    ),
    "by name": (
        workspace({"nvidia": "torch", "rocm7-2": "torch", "train": "torch"}),
        {"nvidia": "cuda", "rocm7-2": "rocm"},
    ),
    "by name, in a conflict": (
        workspace({"cuda": "a", "cpu": "b"}, conflict=["cuda", "cpu"]),
        {"cuda": "cuda", "cpu": "cpu"},
    ),
    "a name alone is not enough": (workspace({"cuda": "a", "cpu": "b"}), {}),
    "a lone pin is no choice": (workspace({"train": "torch==2.9.1+cu128 peft"}), {}),
}


@pytest.mark.parametrize(("project", "backends"), BACKENDS.values(), ids=BACKENDS)
def test_the_extras_that_stand_for_a_backend(tables, project, backends):
    found = features.backend_features(project, tables)
    assert {feature.name: target.backend for feature, target in found.items()} == backends


@pytest.mark.parametrize(("backend", "names"), [("cuda", ["cuda"]), ("mps", ["cpu"]), ("rocm", [])])
def test_only_a_mac_takes_another_backends_extra(tables, backend, names):
    targets = {extra(name): Target(name) for name in ("cpu", "cuda")}
    assert features.features_for(backend, targets, tables) == list(map(extra, names))


def pinning(release, *names, **options):
    return goal(*names, host=GPU_HOST, request=Request(torch=f"=={release}"), **options)


def test_the_best_of_several_extras_for_one_backend():
    def best(earlier=(), **goals):
        goals = {extra(name): each for name, each in goals.items()}
        return features.best_feature(goals, dict.fromkeys(goals, Target("cuda")), earlier).name

    old, new = pinning("2.9.1"), pinning("2.13.0")
    kept = ExistingTorch(TorchBuild("cuda", "cu128", "2.9.1+cu128"))
    upgrading = pinning("2.9.1", upgrade=True)._replace(kept_torch=kept)
    assert best(old=old, new=new) == "new"
    assert best([extra("old")], new=new, old=old._replace(kept_torch=kept)) == "old"
    assert best([extra("old")], old=upgrading, new=new) == "new"
    assert best(serving=new, cuda=new) == "cuda"
    assert best(some=pinning("2.13.0", "a"), all=pinning("2.13.0", "a", "b")) == "all"

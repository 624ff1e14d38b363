"""The fingerprint, and what the cluster check makes of the ranks' reports."""

import subprocess

import pytest

from studio_installer.components.cluster_check import problems_among
from support import wheels


def report(node, fingerprint="a", shared_memory=10**9, contents=None, **versions):
    versions = {"torch": "2.13.0", "Python": "3.12.3"} | versions
    return {
        "node": node,
        "fingerprint": fingerprint,
        "versions": versions,
        "contents": contents or {"torch": "2.13.0 abc"},
        "shared_memory": shared_memory,
    }


@pytest.mark.parametrize(
    ("first", "problem"),
    [
        (report("n0"), None),
        (report("n0", shared_memory=None), None),
        (
            report("n0", "b", torch="2.12.0"),
            "n0 (rank 0) differs from n1 (rank 1): torch is 2.12.0, not 2.13.0.",
        ),
        (report("n0", wandb="1.0"), "wandb is 1.0, not absent"),
        (report("n0", "b", Python="3.12.4"), "Python is 3.12.4, not 3.12.3"),
        (
            report("n0", "b", contents={"torch": "2.13.0 def"}),
            "torch was not installed from the same",
        ),
        (report("n0", shared_memory=64 << 20), "n0 (rank 0) has a /dev/shm of only 67 MB"),
    ],
)
def test_the_node_that_differs_from_most_is_named_with_how(first, problem):
    problems = list(problems_among({0: first, 1: report("n1"), 2: report("n2")}, 3, 60))
    assert [problem in each for each in problems] == ([True] if problem else [])


def test_ranks_that_do_not_answer_are_named():
    assert list(problems_among({0: report("n0")}, 3, 60)) == [
        "ranks 1, 2 did not answer within 60 s."
    ]


def test_the_fingerprint_follows_the_files_and_not_the_place(world):
    def fingerprint(name, code):
        wheels.offer(world.root / f"{name}-links", "mine", {"1.0": code})
        world.venv = world.root / name
        links = ["--find-links", world.root / f"{name}-links"]
        world.run("--venv", world.venv, "--no-torch", "--no-default-stack", "--add", "mine", *links)
        return world.evaluate("import studio_runtime; print(studio_runtime.fingerprint)")

    assert fingerprint("first", "") == fingerprint("second", "") != fingerprint("fork", "A = 1")
    command = [world.python, "-m", "studio_runtime.cluster"]
    alone = subprocess.run(command, capture_output=True, text=True)
    assert alone.returncode == 2 and "start this with torchrun" in alone.stderr

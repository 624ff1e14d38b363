"""A run that is killed at any step is undone by the next.

A kill leaves the disk as it is. So one run is watched, the venv is copied before each rename and
each change to the journal, and every copy is then given to a rerun.
"""

import contextlib
import os
import shutil
from unittest import mock

import pytest

from support import wheels
from support.scenarios import newer_stack
from support.world import thorough


@contextlib.contextmanager
def moments(world):
    """Yields a list that gains a copy of the venv at each moment at which a kill would matter."""
    copies = []
    journal = world.venv / ".studio/journal"

    def watched(call, matters):
        def copy_first(*arguments, **options):
            if matters(*arguments):
                place = world.root / f"moment-{len(os.listdir(world.root))}"
                copies.append(shutil.copytree(world.venv, place, symlinks=True))
            return call(*arguments, **options)

        return copy_first

    def is_in_venv(source, target):
        return str(target).startswith(str(world.venv))

    def is_journal(file):
        return journal.exists() and os.path.samestat(os.fstat(file), journal.stat())

    with (
        mock.patch("os.rename", watched(os.rename, is_in_venv)),
        mock.patch("os.fsync", watched(os.fsync, is_journal)),
        mock.patch(
            "pathlib.Path.unlink", watched(type(journal).unlink, lambda path: path == journal)
        ),
    ):
        yield copies


def each_restored(world, copies):
    for copy in copies:
        shutil.rmtree(world.venv)
        copy.rename(world.venv)
        yield copy.name


@pytest.mark.parametrize("every", [3, *thorough(1)], ids="one step in {}".format)
def test_a_first_install_killed_at_any_step_is_finished_by_a_bare_rerun(world, every):
    wheels.torch(world.links)
    with moments(world) as copies:
        world.run(*world.asking())
    whole = world.tree()
    assert len(copies) > 10
    for moment in each_restored(world, copies[::every]):
        world.run()
        assert world.tree() == whole, moment


@pytest.mark.parametrize("command", ["--upgrade", *thorough("rollback")])
def test_a_change_killed_at_any_step_ends_exactly_old(installed, command):
    """The journal's removal is the last step, so every kill comes before the commit."""
    newer_stack(installed)
    if command == "rollback":
        installed.run("--upgrade")
    old = installed.tree()
    with moments(installed) as copies:
        installed.run(command)
    assert len(copies) > 15 and installed.tree() != old
    assert installed.run("check")["problems"] == []
    for moment in each_restored(installed, copies):
        assert installed.run()["changed"] == [], moment
        assert installed.tree() == old, moment


def test_recovery_can_be_killed_at_any_step_too(installed):
    newer_stack(installed)
    old = installed.tree()
    with moments(installed) as upgrading:
        installed.run("--upgrade")
    next(each_restored(installed, upgrading[-1:]))
    with moments(installed) as recovering:
        assert "recover" in installed.run().stages
    assert len(recovering) > 10
    for moment in each_restored(installed, recovering):
        installed.run()
        assert installed.tree() == old, moment

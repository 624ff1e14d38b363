import functools
import os
import re
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from studio_installer.tables import loading as table_files
from studio_installer.tables.loading import load_tables
from studio_installer.util.locations import constraints_folder
from support import pythons
from support.head_start import HeadStart
from support.samples import SAMPLES
from support.world import BASE_PYTHON, INSTALL, ROOT, forget_secrets

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# Long tests that mostly repeat what others cover. The usual run leaves them out.
THOROUGH = (
    r"along_a_random_walk\[(?!0\])",
    r"writes_a_secret_anywhere\[2\]",
    r"(carries_its_python|leaves_nothing|ends_with_a_venv)\[pwsh",
    r"reads_the_checkouts_pins\[(dash|busybox)",
    r"is_never_called_healthy\[False",
    r"power_cut_has_wiped\[emptied",
    r"wheel_from_the_sdist_installs_and_bundles",
    r"eight_venvs_at_once",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests. The long ones start first, and the short ones fill the other cores."""
    for item in items:
        if re.search("|".join(THOROUGH), item.name):
            item.add_marker("thorough")
        if "tools_cache" in item.fixturenames:
            item.add_marker("machine")
    items.sort(key=lambda item: item.get_closest_marker("real") is None)


@pytest.fixture(scope="session")
def tools_cache():
    """The bootstrap, fetched once with this machine's own pip settings."""
    cache = Path(os.environ.get("STUDIO_TEST_CACHE") or ROOT / ".tools" / "cache")
    subprocess.run(
        [BASE_PYTHON, INSTALL, "detect", "--cache-dir", cache],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return cache


@pytest.fixture(scope="session")
def head_start(tmp_path_factory, tools_cache):
    return HeadStart(tmp_path_factory.getbasetemp(), tools_cache)


@pytest.fixture
def world(tmp_path, head_start):
    with head_start.world(keep_in=tmp_path) as made:
        yield made


@pytest.fixture
def installed(world, head_start):
    """A world with the small stack. It is a copy, so the venv shares no file with the cache."""
    head_start.install_small_stack(world)
    return world


@pytest.fixture
def linked(world):
    """As `installed`, but installed just now: damage in place reaches the cache."""
    world.run(*world.small_stack())
    return world


@pytest.fixture(scope="session")
def tables():
    return load_tables([constraints_folder()])


@pytest.fixture(scope="session")
def frozen_tables():
    """The first release's, for tests of exact versions, which a new torch must not break."""
    return load_tables([SAMPLES / "constraints"])


@pytest.fixture(scope="session")
def other_archive(tools_cache):
    """A real Python of another minor version than the running one."""
    return pythons.archive_of(pythons.other_python(), tools_cache / "pythons")


@pytest.fixture(scope="session")
def own_archive(tools_cache):
    return pythons.archive_of(BASE_PYTHON, tools_cache / "pythons")


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests():
    forget_secrets()


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """No test cuts the power, so commands in this process need not wait for their writes."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(scope="session", autouse=True)
def shipped_tables_read_once():
    """Parsing them again for each of some thousand commands would take a minute."""
    read, remembered = table_files._read, functools.cache(table_files._read)

    def read_or_remember(path):
        return (remembered if path.is_relative_to(constraints_folder()) else read)(path)

    with mock.patch.object(table_files, "_read", read_or_remember):
        yield

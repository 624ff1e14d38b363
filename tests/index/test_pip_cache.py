"""A wheel that pip has downloaded is not downloaded again."""

import subprocess
import sys

import pytest

from benchmark_index import LimitedIndex
from support import wheels


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_wheel_comes_from_pips_cache_only_if_its_hash_matches(world, is_damaged):
    size = (
        wheels.wheel(world.links, "mine", files={"mine.py": "", "data": bytes(range(256))})
        .stat()
        .st_size
    )
    world.env |= {"PIP_NO_INDEX": None, "PIP_CACHE_DIR": world.root / "pip-cache"}
    with LimitedIndex(world.links) as index:
        world.env |= {"PIP_INDEX_URL": index.url, "PIP_TRUSTED_HOST": "127.0.0.1"}
        download = [sys.executable, "-m", "pip", "download", "--disable-pip-version-check", "mine"]
        subprocess.run(download, cwd=world.root, env=world.variables(), check=True)
        [cached] = (
            each for each in world.root.glob("pip-cache/**/*.body") if each.stat().st_size == size
        )
        if is_damaged:
            cached.write_bytes(bytes(size))
        index.sent.clear()
        world.run("--no-torch", "--no-default-stack", "--add", "mine")
        index.shutdown()
    assert (size in index.sent) == is_damaged and world.installed() == {"mine": "1.0"}
    assert cached.stat().st_size == size

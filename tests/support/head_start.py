"""Spares each test the work that every test would repeat: uv's look at Python, and a first install.

Venvs and uv's cache hold absolute paths, so the tests of one process take turns at one path.
"""

import contextlib
import itertools
import shutil

from support.world import World


class HeadStart:
    def __init__(self, folder, tools_cache):
        self._folder, self._tools_cache = folder, tools_cache

    @contextlib.contextmanager
    def world(self, keep_in):
        """A new world, whose files are left in `keep_in` afterwards."""
        # Windows cannot move a folder that is still in use, and the next test then takes another.
        roots = (self._folder / f"world{number}" for number in itertools.count())
        root = next(root for root in roots if not root.exists())
        self._record_once(root)
        world = World(root, self._tools_cache)
        for known in _recording_of(root).glob("cache/studio-installer/uv/interpreter-*"):
            shutil.copytree(known, world.cache / "uv" / known.name)
        try:
            yield world
        finally:
            world.close()
            with contextlib.suppress(OSError):
                root.rename(keep_in / "world")

    def install_small_stack(self, world):
        """Gives `world` a copy of what `world.run(*world.small_stack())` leaves."""
        shutil.copytree(_recording_of(world.root), world.root, symlinks=True, dirs_exist_ok=True)

    def _record_once(self, root):
        if not _recording_of(root).exists():
            world = World(root, self._tools_cache)
            world.run(*world.small_stack())
            world.forget_tools()
            root.rename(_recording_of(root))


def _recording_of(root):
    return root.with_name(f"{root.name}-installed")

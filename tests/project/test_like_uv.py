"""Of generated projects and workspaces, we and the pinned uv choose the same packages.

Each source offers its own version of every package, so the version tells where one came from.
"""

import random
import shutil

import pytest

from support import wheels
from support.projects import synced_by_uv, write_project
from support.world import thorough

LIBRARIES = [f"lib{number}" for number in range(6)]
MEMBERS = ["part0", "part1", "part2"]
PUBLIC = ("1.0", "1.5")
PRIVATE = {"house": "2.0", "partner": "3.0"}
BY_URL = "5.0"
NEVER, ALWAYS = "os_name == 'never'", "os_name != 'never'"
# What each library needs. Some need a name that a workspace may have a member of.
NEEDS = {
    "lib0": ["lib3", 'lib4; extra == "more"'],
    "lib1": ["lib4", "part2"],
    "lib2": ['lib5; extra == "more"', f"lib3; {NEVER}"],
    "lib3": ["lib5"],
}


@pytest.fixture
def server(world):
    for name in (*LIBRARIES, *MEMBERS):
        places = [(world.general, version) for version in PUBLIC]
        if name in LIBRARIES:
            places += [(world.served / index, version) for index, version in PRIVATE.items()]
            places.append((world.served / "files", BY_URL))
        for folder, version in places:
            wheels.wheel(folder, name, version, requires=NEEDS.get(name, []), extras=["more"])
    wheels.wheel(world.served / "shared", "lib5", "6.0")
    return world.serve()


class Generator:
    """Writes one random project or workspace."""

    def __init__(self, seed, url, root):
        self.random, self.url, self.root = random.Random(seed), url, root
        self.members = MEMBERS[: self.random.choice([0, 2, 3, 3])]
        self.with_source = self.random.sample(LIBRARIES, 3)
        self.is_bare = bool(self.members) and self.chance(0.3)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, names, most):
        return self.random.sample(names, self.random.randint(0, min(most, len(names))))

    def line(self, name):
        extra = self.random.choice(["", "", "[more]"])
        # uv resolves for all machines at once, so the source of a line for another machine
        # sometimes counts here too. That depends on where its resolution forks.
        markers = [] if name in self.with_source else [f"; {NEVER}", f"; {ALWAYS}"]
        return name + extra + self.random.choice(["", "", *markers])

    def source(self, name):
        if self.chance(0.6):
            source = {"index": self.random.choice(list(PRIVATE))}
        else:
            source = {"url": f"{self.url}/files/{name}-{BY_URL}-py3-none-any.whl"}
        return source | (
            {"marker": self.random.choice([NEVER, ALWAYS])} if self.chance(0.3) else {}
        )

    def sections(self, siblings):
        names = [*LIBRARIES, *siblings, *siblings]

        def lines(most):
            return [self.line(name) for name in dict.fromkeys(self.some(names, most))]

        return {
            "dependencies": lines(3),
            "extras": {"more": lines(2)},
            "groups": {"tools": lines(1)},
        }

    def root_settings(self, sources):
        indexes = [
            {"name": name, "url": f"{self.url}/{name}", "explicit": True} for name in PRIVATE
        ]
        settings = {"sources": sources, "index": indexes}
        if self.chance(0.3):
            indexes.append({"url": f"{self.url}/shared"})
        library, other = self.random.sample(LIBRARIES, 2)
        owner = {"name": self.random.choice([*LIBRARIES[:4], *self.members, "studio"])}
        options = [
            (
                "override-dependencies",
                [self.random.choice([f"{library}>=1", f"{library}; {NEVER}"])],
            ),
            ("override-dependencies", [{"package": owner, "dependencies": [f"{other}!=1.5"]}]),
            ("constraint-dependencies", [f"{library}!=1.5"]),
            ("exclude-dependencies", [other]),
            ("exclude-dependencies", [{"package": owner, "dependencies": [library]}]),
            ("dependency-metadata", [{"name": "lib3", "requires-dist": ["lib4"]}]),
            ("no-sources-package", [library]),
        ]
        return settings | dict(self.some(options, 2))

    def write(self):
        """Returns the folder to install, and the options for both tools."""
        sources = {name: self.source(name) for name in self.some(self.with_source, 2)}
        sources |= {name: {"workspace": True} for name in self.members}
        settings = self.root_settings(sources)
        for number, name in enumerate(self.members):
            own = {"sources": {each: self.source(each) for each in self.some(self.with_source, 1)}}
            own |= {"package": False} if name != "part2" and self.chance(0.2) else {}
            sections = self.sections(self.members[number + 1 :])
            folder = self.root / "parts" / name
            write_project(folder, name, **sections, uv=own, buildable=self.chance(0.8))
        if self.members:
            settings["workspace"] = {"members": ["parts/*"]}
        sections = self.sections(self.members)
        if not self.is_bare and self.chance(0.3):
            self.add_path_dependency(sections, sources)
        name = None if self.is_bare else "studio"
        write_project(self.root, name, **sections, uv=settings, buildable=self.chance(0.7))
        folder = self.random.choice(
            [self.root] * 2 + [self.root / "parts" / m for m in self.members]
        )
        return folder, self.some(["--extra=more", "--group=tools"], 2)

    def add_path_dependency(self, sections, sources):
        library = self.random.choice(self.with_source)
        own = {
            "sources": {library: {"url": f"{self.url}/files/{library}-{BY_URL}-py3-none-any.whl"}}
        }
        own |= {"package": False} if self.chance(0.3) else {}
        write_project(self.root / "vendored", "vendored", [library], uv=own)
        sections["dependencies"].append("vendored")
        sources["vendored"] = {"path": "vendored"}


BATCHES = [range(6), *thorough(range(6, 32), range(32, 64), range(64, 96), range(96, 128))]


@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"from {seeds.start}")
def test_we_choose_what_uv_chooses_from_the_same_sources(world, server, seeds):
    compared = 0
    for seed in seeds:
        shutil.rmtree(world.root / "studio", ignore_errors=True)
        folder, options = Generator(seed, server.url, world.root / "studio").write()
        theirs = synced_by_uv(world, folder, *options)
        # uv refuses a name with two sources anywhere in a workspace, even where nobody needs it.
        if theirs is not None:
            ours = world.run("plan", "--project", folder, "--no-torch", *options).packages
            assert sources_of(ours) == sources_of(theirs), f"seed {seed}"
            compared += 1
    assert compared > len(seeds) / 2


def sources_of(versions):
    """uv caps a version for an extra that nobody asked for too, so only its source is compared."""
    return {name: version[0] for name, version in versions.items()}

"""What is in a venv, and what is wrong with it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from studio_installer.model.host import Interpreter
from studio_installer.model.requirements import Requirement

FileRecord = Sequence[Any]
"""A file's size, modification time, hash and mode, at the positions below.

None means unknown: a RECORD has no time or mode. This is a plain tuple or list for speed, because a
healthy rerun loads 26,000 of them.
"""
SIZE, MTIME, HASH, MODE = range(4)


def file_record(
    size: int | None = None,
    mtime_ns: int | None = None,
    digest: str | None = None,
    mode: int | None = None,
) -> FileRecord:
    """Returns a file's record. `digest` is its SHA-256 in the encoding of a RECORD."""
    return size, mtime_ns, digest, mode


def content_only(record: FileRecord) -> FileRecord:
    """Returns a record without time and mode, to compare with another copy of the file."""
    return file_record(size=record[SIZE], digest=record[HASH])


UNKNOWN_FILE = file_record()
LINK = "link:"
"""In place of a hash, a symbolic link's record has this, followed by the link's target."""


def is_link_record(record: FileRecord) -> bool:
    """Whether a record is that of a symbolic link. Only native tools have such records."""
    return bool(record[HASH] and record[HASH].startswith(LINK))


class Claim(NamedTuple):
    """The record of a file that has not been hashed yet, with the hash from its wheel's RECORD."""

    record: FileRecord
    wheel: Path
    member: str
    """The file's name in the wheel."""


FileDamage = Literal[
    "missing-file",
    "truncated-file",
    "modified-file",
    "unreadable-file",
    "wrong-permissions",
    "stale-launcher",
    "broken-metadata",
]
ProblemKind = (
    FileDamage
    | Literal[
        "missing-package",
        "drift",
        "duplicate",
        "leftover",
        "stray-file",
        "damaged-bytecode",
        "fatal-startup-hook",
        "broken-interpreter",
        "broken-venv",
        "moved",
        "python-changed",
        "damaged-python",
        "damaged-state",
        "unwanted-package",
        "mismatched-package",
        "unmet-dependency",
        "wrong-build",
        "outdated",
        "interrupted",
        "not-installed",
        "verification-failed",
    ]
)
"""docs/repair.md says what a rerun does about each."""


class Problem(NamedTuple):
    """One thing that is wrong with a venv."""

    kind: ProblemKind
    package: str | None
    detail: str

    @property
    def key(self) -> str:
        """The key under which the state remembers a problem that could not be repaired."""
        return f"{self.kind} {self.package}"


class Dist(NamedTuple):
    """An installed distribution. Its paths are relative to the venv."""

    name: str
    version: str
    info: str
    """Its `.dist-info` or `.egg-info` folder."""
    files: dict[str, FileRecord]

    @property
    def site(self) -> str:
        """The site-packages folder that it is in."""
        return self.info.rpartition("/")[0]

    @property
    def paths_outside_metadata(self) -> set[str]:
        """Its files, apart from those in its metadata folder."""
        return {path for path in self.files if not path.startswith(f"{self.info}/")}

    def overlaid(self, placed: Mapping[str, FileRecord]) -> "Dist":
        """Returns it with new records for those of its files that another has overwritten."""
        shared = {path: placed[path] for path in self.files.keys() & placed.keys()}
        return self._replace(files=self.files | shared) if shared else self

    @property
    def has_record(self) -> bool:
        """Whether there is a list of its files, with hashes."""
        return any(record[HASH] for record in self.files.values())


class Exports(NamedTuple):
    """What a distribution provides that its list of files does not show."""

    commands: dict[str, str] = {}
    """Each console script's entry point, such as `trainer.cli:main`."""
    is_editable: bool = False
    source_paths: tuple[str, ...] = ()
    """An editable's packages and modules, as if they were in site-packages."""
    optional: frozenset[str] = frozenset()
    """The packages that only its extras require."""


class Hook(NamedTuple):
    """A file whose code runs whenever the venv's Python starts."""

    file: str
    package: str | None
    digest: str
    """A digest of the hook's code."""
    is_known: bool
    """Whether the tables list the hook's code as harmless."""

    @property
    def identity(self) -> str:
        """A key by which the hook is recognised on later runs.

        It omits the path of site-packages, which changes with the Python version.
        """
        return f"{self.file.rpartition('site-packages/')[2]} {self.digest}"


class Manifest(NamedTuple):
    """The record of each file at the last commit.

    Audits compare against this, because a RECORD can itself be damaged.
    """

    dists: dict[str, Dist]
    bytecode: dict[str, FileRecord]
    written_ns: int


class Inventory(NamedTuple):
    """What an audit found in site-packages."""

    dists: dict[str, Dist] = {}
    components: dict[str, Dist] = {}
    """What the installer wrote itself, such as `studio-runtime`. These are not among `dists`."""
    in_manifest: frozenset[str] = frozenset()
    """The distributions that are described by the manifest, and not by their own RECORD."""
    by_hand: frozenset[str] = frozenset()
    """The locked packages that another tool has replaced with another version or build."""
    damaged: dict[str, dict[str, FileDamage]] = {}
    """For each package, its damaged files."""
    contested: dict[str, set[str]] = {}
    """For each package, the paths that it shares with another and that have the other's content."""
    stale: tuple[Dist, ...] = ()
    """Duplicate distributions, and those for another Python version. They are removed."""
    superseded: tuple[Dist, ...] = ()
    """The distributions for the Python that is being replaced. They are kept for `rollback`."""
    to_delete: tuple[str, ...] = ()
    """pip's leftovers and damaged bytecode."""
    to_set_aside: tuple[str, ...] = ()
    """Harmful paths that may be the user's, and so must not be deleted."""
    hooks: tuple[str, ...] = ()
    """The files that Python runs at start-up."""
    dependencies: dict[str, tuple[Requirement, ...]] = {}
    """The requirements of the packages whose dependencies the lock file does not list."""
    problems: tuple[Problem, ...] = ()
    site_listing: str = ""
    """A checksum of the names in site-packages, which changes when anything else adds one."""
    times_moved: bool = False
    """Whether a file has a new time but its old content, as after a copy or a restore."""
    folders: tuple[str, ...] = ()
    """The folders that contain the manifest's Python modules."""
    outdated: frozenset[str] = frozenset()
    """The local projects whose folder has changed since they were built."""

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package, including those for a Python that is being replaced."""
        return {dist.name: dist.version for dist in (*self.superseded, *self.dists.values())}


class Scaffold(NamedTuple):
    """The venv apart from its packages: its Python, pyvenv.cfg, activation and start-up."""

    python: Interpreter | None = None
    """None if the venv has no Python that starts."""
    problems: tuple[Problem, ...] = ()
    needs_rebuild: bool = False
    fatal_hooks: tuple[str, ...] = ()
    noisy_hooks: tuple[str, ...] = ()
    """The hooks that print at start-up, which keeps uv from querying the interpreter."""


def owner_of(path: str, dists: Mapping[str, Dist]) -> str | None:
    """Returns the name of the distribution that has this file, if one does."""
    return next((name for name, dist in dists.items() if path in dist.files), None)


def files_of(dists: Iterable[Dist]) -> dict[str, FileRecord]:
    """Returns the files of all these distributions in one dictionary."""
    files: dict[str, FileRecord] = {}
    for dist in dists:
        files.update(dist.files)
    return files


class OwnedPaths:
    """Tells whether any of some distributions has a path, in far less memory than `files_of`."""

    def __init__(self, dists: Iterable[Dist]) -> None:
        self._by_folder: dict[str, list[dict[str, FileRecord]]] = {}
        for dist in dists:
            for folder in {path.rpartition("/")[0] for path in dist.files}:
                self._by_folder.setdefault(folder, []).append(dist.files)

    def __contains__(self, path: object) -> bool:
        folder = str(path).rpartition("/")[0]
        return any(path in files for files in self._by_folder.get(folder, ()))


def shared_paths(dists: Iterable[Dist]) -> set[str]:
    """Returns the paths that more than one of these distributions owns."""
    # For a large venv, a set would take twice the memory.
    seen: dict[str, FileRecord] = {}
    shared: set[str] = set()
    for dist in dists:
        shared |= seen.keys() & dist.files.keys()
        seen.update(dist.files)
    return shared


class Addition(NamedTuple):
    """A package that is new in a venv, and the ways in which it could affect a check."""

    name: str
    modules: frozenset[str]
    """The names that it adds to the top of site-packages, without suffixes."""
    programs: frozenset[str]
    """The names that it adds to the venv's folder of scripts, without suffixes."""
    loads_unasked: bool
    """Whether it has a start-up hook, or an entry point by which other packages find plug-ins."""

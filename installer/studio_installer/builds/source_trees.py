"""Prepares source trees from sdists, git and folders, and reads what needs no build."""

import contextlib
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli
from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import Requirement as ParsedRequirement

from studio_installer.builds.needs import first_error
from studio_installer.index import Index
from studio_installer.model.credentials import without_userinfo
from studio_installer.model.errors import InputError, NetworkError
from studio_installer.model.metadata import has_name, requires_dist, write_metadata
from studio_installer.model.names import requirement_name
from studio_installer.model.versions import release_in
from studio_installer.util import pip_internals
from studio_installer.util.fields import Fields, checked
from studio_installer.util.files import list_folder, read_or_empty
from studio_installer.util.hashes import sha256_of_text
from studio_installer.util.process import Finished, run_process
from studio_installer.util.run import Run
from studio_installer.util.text import read_text

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_MOST_FILES = 20_000


class BuildSystem(NamedTuple):
    """A project's `[build-system]`."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0",)
    backend: str = _LEGACY_BACKEND
    backend_path: tuple[str, ...] = ()


def unpack_archive(archive: Path, run: Run) -> Path:
    """Unpacks an sdist or other source archive into a scratch folder."""
    folder = run.new_folder()
    try:
        pip_internals.unpack_source_archive(archive, folder)
    except (ValueError, tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        message = f"{archive} is not a valid source archive: {error}."
        raise InputError(message, "Copy or download it again.") from error
    return folder


def check_out(
    url: str, revision: str | None, supplied: Mapping[str, str], index: Index, run: Run
) -> tuple[Path, str]:
    """Clones a repository into a scratch folder. Returns the folder and the commit checked out.

    `supplied` has the variables that lead to a supplied git, if the machine has none.
    """
    folder = run.new_folder()
    origin = url if "://" in url else f"https://{url}"
    address = without_userinfo(index.address(url).removeprefix("git+"))
    env = run.child_environment | index.child_variables() | dict(supplied)
    program = shutil.which("git", path=env.get("PATH")) or "git"
    if address != url:
        # git expands the URL through this rule, so the variables' values stay off its command line.
        count = int(env["GIT_CONFIG_COUNT"])
        env[f"GIT_CONFIG_KEY_{count}"] = f"url.{address}.insteadOf"
        env |= {f"GIT_CONFIG_VALUE_{count}": origin, "GIT_CONFIG_COUNT": str(count + 1)}

    def git(*arguments: str, may_fail: bool = False) -> Finished:
        finished = run_process([program, *arguments], env=env, cwd=folder, cancel=run.cancel)
        run.events.log(f"$ git {' '.join(arguments)}\n{finished.output}")
        if finished.status != 0 and not may_fail:
            raise NetworkError(
                f"The git repository {url} could not be fetched:\n{first_error(finished.output)}",
                "Check that git is installed, and that this address and revision can be reached.",
            )
        return finished

    git("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", origin, ".")
    commit = "HEAD"
    if revision is not None:
        commit = "FETCH_HEAD"
        for name in (f"origin/{revision}", f"refs/tags/{revision}", revision):
            candidate = f"{name}^{{commit}}"
            check = git("rev-parse", "-q", "--verify", "--end-of-options", candidate, may_fail=True)
            if check.status == 0:
                commit = candidate
                break
    if commit == "FETCH_HEAD":
        git("fetch", "--quiet", "origin", "--", revision or "")
    git("checkout", "--quiet", "--detach", commit)
    if (folder / ".gitmodules").exists():
        git("submodule", "--quiet", "update", "--init", "--recursive")
    return folder, git("rev-parse", "HEAD").output.split()[-1]


def fingerprint(folder: Path) -> str | None:
    """Returns a hash of the path, size and mtime of every file that a build can see in a folder.

    Returns None if the folder has too many files, in which case its build is not cached.
    """
    marks: list[object] = []
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real_path = os.path.realpath(parent)
        if "pyvenv.cfg" in files or real_path in seen:
            folders.clear()
            continue
        seen.add(real_path)
        folders[:] = sorted(set(folders) - {"__pycache__"})
        if os.path.basename(parent) == ".git":
            # The package's version may be derived from the commit and its tags.
            folders[:] = ["refs"]
            files = ["HEAD", "packed-refs"]
        for path in (os.path.join(parent, name) for name in sorted(files)):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                marks.append((path, status.st_size, status.st_mtime_ns))
        if len(marks) + len(seen) > _MOST_FILES:
            return None
    return sha256_of_text(ascii(marks))


def build_system(tree: Path) -> BuildSystem:
    """Returns a tree's `[build-system]`, or the default. Raises if it is not a Python project."""
    if tree.is_dir() and not list_folder(tree):
        fix = "If it is a git submodule, run: git submodule update --init --recursive"
        raise InputError(f"{tree} is empty.", fix)
    if not any((tree / name).is_file() for name in ("pyproject.toml", "setup.py")):
        message = f"{tree} is not a Python project: it has neither a pyproject.toml nor a setup.py."
        raise InputError(message, "Pass the folder that has one, or add #subdirectory= to its URL.")
    with _reporting_pyproject_errors(tree):
        table = Fields(_pyproject(tree))
        if not table.has("build-system"):
            return BuildSystem()
        table = table.table("build-system")
        backend = table.text("build-backend", _LEGACY_BACKEND)
        return BuildSystem(table.texts("requires"), backend, table.texts("backend-path"))


def setup_script(tree: Path) -> str:
    """Returns the text of a tree's setup.py, if it has one."""
    return read_or_empty(tree / "setup.py").decode("utf-8", "replace")


def imports_torch(tree: Path) -> bool:
    """Whether a tree's setup.py imports torch. Many do without declaring it as a requirement."""
    return re.search(r"(?m)^[ \t]*(import[\w, .]*|from) torch\b", setup_script(tree)) is not None


def builds_against_torch(tree: Path) -> bool:
    """Whether a tree's build declares or imports torch."""
    return "torch" in map(requirement_name, build_system(tree).requires) or imports_torch(tree)


def static_metadata(tree: Path, *, is_archive: bool, is_known: bool) -> bytes | None:
    """Returns a tree's metadata if it can be read without a build, or else None.

    An sdist's PKG-INFO is used if its dependencies are static. If the package `is_known` to the
    tables as an extension, any PKG-INFO that lists dependencies is used.
    """
    stated = read_or_empty(tree / "PKG-INFO") if is_archive else b""
    fields, _ = parse_email(stated)
    if has_name(stated) and is_known and requires_dist(stated):
        return stated
    # setuptools writes a lower-case `Dynamic: requires-dist` for every setup.py. As in uv, that is
    # ignored, except that here a setup.py which imports torch must be run.
    dynamic = fields.get("dynamic", [])
    is_dynamic = "Requires-Dist" in dynamic or (bool(dynamic) and imports_torch(tree))
    if release_in(fields.get("metadata_version", "0"), ">=2.2") and not is_dynamic:
        return stated
    with _reporting_pyproject_errors(tree):
        project = _pyproject(tree).get("project")
        return _from_project(Fields(project)) if project else None


def _from_project(project: Fields) -> bytes | None:
    varying = {"version", "dependencies", "optional-dependencies", "requires-python"}
    if varying.intersection(project.texts("dynamic")) or not project.has("version"):
        return None
    extras = project.mapping("optional-dependencies", list)
    requires = list(project.texts("dependencies"))
    for extra, lines in extras.items():
        for parsed in (ParsedRequirement(checked(line, str)) for line in lines):
            own = f"({parsed.marker}) and " if parsed.marker else ""
            parsed.marker = Marker(f"{own}extra == '{extra}'")
            requires.append(str(parsed))
    name, version = project.required("name", str), project.required("version", str)
    return write_metadata(name, version, requires, extras, project.optional("requires-python", str))


def _pyproject(tree: Path) -> dict[str, Any]:
    path = tree / "pyproject.toml"
    return tomli.loads(read_text(path)) if path.is_file() else {}


@contextlib.contextmanager
def _reporting_pyproject_errors(tree: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{tree / 'pyproject.toml'}: {cause}.", "Correct that file.") from error

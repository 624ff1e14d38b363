"""One resolution of all requirements, by uv, against a catalog."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import tomli
from packaging.pylock import Pylock
from packaging.utils import parse_wheel_filename

from studio_installer.index import Catalog
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import internal_error
from studio_installer.model.markers import assumed_full_python
from studio_installer.model.packages import LockedPackage, PackageFile, locked_file
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tables import Tables
from studio_installer.model.urls import filename_of, fragment_value, local_path
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once
from studio_installer.uv import messages
from studio_installer.uv.gateway import run_with_catalog
from studio_installer.uv.messages import ResolvedLine
from studio_installer.uv.targets import macos_target, uv_platform

_COMPILE = ("pip", "compile", "--no-header", "--no-sources", "--quiet")


class Resolver:
    """Resolves for one torch build. It remembers what each URL turned out to hold."""

    def __init__(
        self, catalog: Catalog, tables: Tables, python: str, run: Run, *, foreign: bool
    ) -> None:
        """`foreign` says that the catalog's host is not the machine that `python` runs on."""
        self._catalog = catalog
        self._tables = tables
        self._python = python
        self._run = run
        self._foreign = foreign
        self._source_trees: dict[str, LockedPackage] = {}
        self._downloads: dict[Path, PackageFile] = {}
        self._located = Once(self._locate)

    def locate(self, requirement: Requirement) -> Requirement:
        """Returns a requirement by URL with its real name, and an address that uv can read."""
        return self._located(requirement) if requirement.url else requirement

    def resolve(
        self, wanted: Requirements, excluded: Iterable[str], preferred: Mapping[str, str]
    ) -> tuple[LockedPackage, ...]:
        """Returns the packages that meet the requirements, at the `preferred` versions if they can.

        The `excluded` are left out even where a package depends on them.
        """
        located = _with_editables_joined(wanted.changed(self.locate))
        excluded = frozenset(excluded)
        limits = {
            "constraints": _constraints(located),
            "overrides": list(located.overrides),
            "excludes": [Requirement(name, "a rule") for name in sorted(excluded)],
        }
        locked = self._compile(located.install, limits, preferred)
        alone = [item for item in located.no_deps if item.name not in locked]
        locked |= self._compile(alone, limits, preferred, "--no-deps")
        if lost := {item.name for item in located.direct} - locked.keys() - excluded:
            raise internal_error(f"the resolution lacks {min(lost)}, which is asked for")
        for requirement in wanted.all:
            name = self.locate(requirement).name
            if requirement.url and name in locked:
                locked[name] = locked[name]._replace(
                    asked_as=requirement.key, stamp=requirement.stamp
                )
        return tuple(locked[name] for name in sorted(locked))

    def _locate(self, requirement: Requirement) -> Requirement:
        url = requirement.url or ""
        if url.startswith(("http:", "https:")):
            url = self._download(requirement.name, url)
        elif url.startswith("git+http"):
            url = without_credentials(url)
        requirement = requirement._replace(url=url)
        if filename_of(url).endswith(".whl"):
            return requirement
        # Only a build can tell the name and version of a source archive or tree.
        folder = self._input_folder({"requirements.in": [requirement._replace(extras=())]})
        self._uv(
            ["requirements.in", "--no-deps", "--output-file=pylock.toml"], folder, [requirement]
        )
        [entry] = Pylock.from_dict(
            tomli.loads((folder / "pylock.toml").read_text("utf-8"))
        ).packages
        self._source_trees[entry.name] = self._from_url(entry.name, url)._replace(
            version=str(entry.version or "")
        )
        return requirement._replace(name=entry.name)

    def _download(self, name: str, url: str) -> str:
        """Fetches a URL with our own client, and returns the address of the copy."""
        filename = filename_of(url) or "archive.zip"
        address, sha256 = url.partition("#")[0], (fragment_value(url, "sha256") or "").lower()
        file = PackageFile(name or filename, "", filename, address, sha256=sha256 or None)
        path, whole = self._catalog.index.fetch(file)
        self._downloads[path] = whole
        subdirectory = fragment_value(url, "subdirectory")
        return f"{path.as_uri()}#subdirectory={subdirectory}" if subdirectory else path.as_uri()

    def _compile(
        self,
        requirements: Sequence[Requirement],
        limits: Mapping[str, Sequence[Requirement]],
        preferred: Mapping[str, str],
        *options: str,
    ) -> dict[str, LockedPackage]:
        if not requirements:
            return {}
        # uv keeps the versions that its output file already holds, where it can.
        kept = [Requirement(name, "", f"=={version}") for name, version in preferred.items()]
        files = {"requirements.in": requirements, "resolved.txt": kept}
        arguments = ["requirements.in", "--output-file=resolved.txt", "--annotation-style=line"]
        for option, lines in limits.items():
            if lines:
                files[f"{option}.txt"] = lines
                arguments.append(f"--{option}={option}.txt")
        folder = self._input_folder(files)
        blamable = [*requirements, *limits["constraints"], *limits["overrides"]]
        self._uv([*arguments, *options], folder, blamable)
        resolved = messages.resolved_lines((folder / "resolved.txt").read_text("utf-8"))
        packages = (self._locked(line)._replace(needed_by=line.needed_by) for line in resolved)
        return {package.name: package for package in packages}

    def _input_folder(self, files: Mapping[str, Sequence[Requirement]]) -> Path:
        """Writes uv's input. It splits some paths at spaces, so it gets plain names there."""
        folder = self._run.new_folder()
        for name, requirements in files.items():
            (folder / name).write_text("".join(f"{item.line}\n" for item in requirements), "utf-8")
        return folder

    def _uv(self, arguments: list[str], folder: Path, requirements: Sequence[Requirement]) -> None:
        index = self._catalog.index
        arguments = [*_COMPILE, *arguments, "--python", self._python]
        variables = {}
        if self._foreign:
            arguments.append(f"--python-platform={uv_platform(index.host)}")
            arguments.append(f"--python-version={assumed_full_python(index.host)}")
            if index.host.os == "macos":
                variables["MACOSX_DEPLOYMENT_TARGET"] = macos_target(index.host)
        for name, allowed in index.settings.prereleases.items():
            mode = "allow" if allowed else "disallow"
            option = "--prerelease" if name == ":all:" else f"--prerelease-package={name}"
            arguments.append(f"{option}={mode}")
        run_with_catalog(
            arguments,
            self._catalog,
            self._tables,
            self._run,
            cwd=folder,
            requirements=requirements,
            variables=variables,
        )

    def _locked(self, line: ResolvedLine) -> LockedPackage:
        if line.editable:
            path = local_path(line.url) or Path(line.url)
            trees = self._source_trees.values()
            tree = next(tree for tree in trees if local_path(tree.url) == path)
            return tree._replace(editable=True)
        if line.url:
            package = self._from_url(line.name, line.url)
            built = self._source_trees.get(line.name, package)
            return package._replace(version=package.version or built.version)
        file = self._catalog.find(line.name, line.version)
        assert file is not None, f"uv chose {line}, which the catalog does not list"
        return locked_file(file)._replace(version=line.version)

    def _from_url(self, name: str, url: str) -> LockedPackage:
        address = url.partition("#")[0]
        package = LockedPackage(
            name, "", "archive", subdirectory=fragment_value(url, "subdirectory")
        )
        if url.startswith("git+"):
            repository, _, commit = address.removeprefix("git+").rpartition("@")
            return package._replace(kind="vcs", url=without_credentials(repository), commit=commit)
        path, filename = local_path(url), filename_of(url)
        if path is not None and path.is_dir():
            return package._replace(kind="directory", url=address)
        if filename.endswith(".whl"):
            _, version, _, _ = parse_wheel_filename(filename)
            package = package._replace(version=str(version))
        if path is not None and (file := self._downloads.get(path)):
            address = file.url
            package = package._replace(sha256=file.sha256, size=file.size)
        else:
            package = package._replace(sha256=(fragment_value(url, "sha256") or "").lower() or None)
        return package._replace(url=without_credentials(address), filename=filename)


def _constraints(located: Requirements) -> list[Requirement]:
    """A package without its dependencies may be a dependency too, and must be the same one."""
    overridden = {item.name for item in located.overrides}
    alone = [item for item in located.no_deps if item.name not in overridden]
    return [
        item._replace(extras=()) for item in (*located.constraints, *alone) if not item.editable
    ]


def _with_editables_joined(located: Requirements) -> Requirements:
    """Makes every line about a folder editable if one is, as after `-e .` and `.[ui]`."""
    editables = {local_path(item.url or ""): item.url for item in located.all if item.editable}

    def joined(item: Requirement) -> Requirement:
        url = editables.get(local_path(item.url or ""))
        return item._replace(url=url, editable=True) if url else item

    return located.changed(joined)

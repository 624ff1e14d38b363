"""Runs uv to resolve a set of requirements against a catalog."""

import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.utils import parse_wheel_filename

from studio_installer.builds.builder import Builder
from studio_installer.builds.needs import unbuildable
from studio_installer.index import (
    Catalog,
    Fetched,
    fetch_locked,
    metadata_of_local_wheel,
    package_file,
)
from studio_installer.model.credentials import without_credentials, without_userinfo
from studio_installer.model.errors import (
    InputError,
    UnresolvableError,
    internal_error,
)
from studio_installer.model.markers import assumed_full_python
from studio_installer.model.metadata import (
    asks_for_prerelease,
    for_resolver,
    name_and_version_in,
    required_python,
    requires_dist,
    url_dependencies,
    write_metadata,
)
from studio_installer.model.packages import LockedPackage, PackageFile, locked_file
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.tables import Tables
from studio_installer.model.urls import filename_of, fragment_value, local_path
from studio_installer.model.versions import is_prerelease, parse_version
from studio_installer.resolve.inputs import unknown_extras
from studio_installer.util.run import Run
from studio_installer.util.tasks import Once
from studio_installer.uv import messages
from studio_installer.uv.gateway import run_with_catalog
from studio_installer.uv.messages import ResolvedLine
from studio_installer.uv.stubs import write_stub
from studio_installer.uv.targets import macos_target, uv_platform

_COMPILE = ("pip", "compile", "--no-header", "--no-sources", "--quiet")


class ResolveTask(NamedTuple):
    """The input of one resolution. It is independent of any venv."""

    requirements: Requirements
    excluded: Collection[str] = ()
    """Packages to leave out, even where another package depends on them."""
    preferred: Mapping[str, str] = {}
    """Versions to keep wherever they fit."""
    floors: Mapping[str, str] = {}
    """Minimum versions that the installer itself adds, to compare torch builds."""


class Resolver:
    """Resolves requirements for one torch build, and caches the package found at each URL."""

    def __init__(
        self,
        catalog: Catalog,
        builder: Builder,
        tables: Tables,
        python: str,
        run: Run,
        *,
        foreign: bool = False,
        commits: Mapping[str, str] | None = None,
        before_source: Callable[[PackageFile], None] = lambda file: None,
        require_python: Callable[[Requirement], None] = lambda limit: None,
    ) -> None:
        """Sets up a resolver that runs uv with the interpreter `python`.

        `foreign` means that the catalog is for another machine than the one `python` runs on.
        `commits` pins git branches and tags to commits, by the key of their requirement.
        `before_source` is called before an sdist from an index is read, and `require_python`
        with the `requires-python` of each local project. Both may raise.
        """
        self._catalog = catalog
        self._builder = builder
        self._tables = tables
        self._python = python
        self._run = run
        self._foreign = foreign
        self._commits = commits or {}
        self._before_source = before_source
        self._require_python = require_python
        self._stubs: dict[Path, LockedPackage] = {}
        self._downloads: dict[Path, PackageFile] = {}
        self._needed: set[str] = set()
        self._names: dict[str, str] = {}
        self._located = Once(self._locate)
        self._stub_of = Once(self._write_stub)

    def locate(self, requirement: Requirement) -> Requirement:
        """Returns a URL requirement with its real package name and a URL that uv can read."""
        return self._located(requirement) if requirement.url else requirement

    def resolve(self, task: ResolveTask) -> tuple[LockedPackage, ...]:
        """Returns the packages that satisfy a task, avoiding pre-releases where possible.

        uv prefers a release candidate of one package to an older release of another. That is
        accepted if the user's requirements need it, but never just to reach the task's floors.
        """
        wanted, excluded, preferred, floors = task
        origin = "the newest release that any torch allows"
        limits = tuple(Requirement(name, origin, f">={floor}") for name, floor in floors.items())
        wanted = wanted.plus(Requirements(constraints=limits))
        packages = self._resolve_with_urls(wanted, excluded, preferred)
        finals_only: set[str] = set()
        while unasked := self._unasked_prereleases(packages, wanted, preferred) - finals_only:
            finals_only |= unasked
            try:
                packages = self._resolve_with_urls(wanted, excluded, preferred, finals_only)
            except UnresolvableError:
                if floors:
                    raise
                break
        return packages

    def _resolve_with_urls(
        self,
        wanted: Requirements,
        excluded: Iterable[str],
        preferred: Mapping[str, str],
        finals_only: Iterable[str] = (),
    ) -> tuple[LockedPackage, ...]:
        """Resolves, fetching an `if_needed` requirement's URL only if the package is needed."""
        excluded, finals_only = frozenset(excluded), frozenset(finals_only)
        editables = {local_path(item.url or "") for item in wanted.all if item.editable}
        # A no-deps project needs its dependencies after all if another line lists it with extras.
        urls_with_deps = {item.url for item in wanted.all if item.url and not item.no_deps}
        wanted = wanted.changed(
            lambda item: item._replace(no_deps=False) if item.url in urls_with_deps else item
        )
        locate = partial(self._locate_with_editables, editables)
        self._needed |= {item.name or locate(item).name for item in wanted.direct}
        while True:
            # Reading a URL may take a clone and a build, so a placeholder first shows whether
            # anything needs the package. It also keeps uv from looking that name up on an index.
            waiting = {item.name for item in wanted.limits if item.if_needed} - self._needed
            placeholders = Requirements(overrides=tuple(map(self._placeholder, sorted(waiting))))
            ready = wanted.without(waiting).plus(placeholders)
            packages = self._resolve(ready, locate, excluded, preferred, finals_only)
            by_url = {item.name for item in wanted.limits if item.url}
            needed = waiting & by_url & {package.name for package in packages}
            if not needed:
                return tuple(package for package in packages if package.name not in waiting)
            self._needed |= needed

    def _placeholder(self, name: str) -> Requirement:
        stub = write_stub(name, "0", for_resolver(b"", name, "0"), self._run.new_folder())
        return Requirement(name, "a source of the project's", url=stub.as_uri())

    def _resolve(
        self,
        wanted: Requirements,
        locate: Callable[[Requirement], Requirement],
        excluded: Set[str],
        preferred: Mapping[str, str],
        finals_only: Set[str],
    ) -> tuple[LockedPackage, ...]:
        located = wanted.changed(locate)
        limits = {
            "constraints": _constraints(located),
            "overrides": list(located.overrides),
            "excludes": [Requirement(name, "a rule") for name in sorted(excluded)],
        }
        options = [f"--prerelease-package={name}=disallow" for name in sorted(finals_only)]
        locked = self._compile_with_url_overrides(located.install, limits, preferred, *options)
        no_deps = [item for item in located.no_deps if item.name not in locked]
        locked |= self._compile(no_deps, limits, preferred, "--no-deps")
        if unresolved := {item.name for item in located.direct} - locked.keys() - excluded:
            raise internal_error(f"the resolution lacks {min(unresolved)}, which is asked for")
        for requirement in wanted.all:
            name = locate(requirement).name
            if requirement.url and name in locked:
                locked[name] = locked[name]._replace(
                    asked_as=requirement.key, stamp=requirement.stamp
                )
        return tuple(locked[name] for name in sorted(locked))

    def _unasked_prereleases(
        self, packages: Sequence[LockedPackage], wanted: Requirements, preferred: Mapping[str, str]
    ) -> set[str]:
        """Returns the packages at a pre-release that neither the user nor a dependent requested."""
        catalog, allowed = self._catalog, self._catalog.index.settings.prereleases
        versions = {package.name: package.version for package in packages}
        unasked = set()
        for package in packages:
            name = package.name
            if not (package.is_listed and is_prerelease(package.version)):
                continue
            is_allowed = allowed.get(name, allowed.get(":all:")) or name in preferred
            has_finals = any(not is_prerelease(file.version) for file in catalog.files(name))
            if is_allowed or not has_finals or self._tables.moves_with_torch(name):
                continue
            lines = [item.line for item in wanted.all]
            for dependent in package.needed_by:
                if file := catalog.find(dependent, versions.get(dependent, "")):
                    lines += requires_dist(self._metadata(file))
            if not asks_for_prerelease(lines, name):
                unasked.add(name)
        return unasked

    def _metadata(self, file: PackageFile) -> bytes:
        return self._catalog.metadata(file) if file.is_wheel else self._describe(file)

    def _locate_with_editables(
        self, editables: Set[Path | None], requirement: Requirement
    ) -> Requirement:
        """Locates a requirement, as editable if any requirement on the same folder is.

        For example, `-e .` makes `.[ui]` editable too.
        """
        is_editable = local_path(requirement.url or "") in editables
        return self.locate(requirement._replace(editable=is_editable))

    def _locate(self, requirement: Requirement) -> Requirement:
        index = self._catalog.index
        url = index.address(requirement.url or "")
        if (file := package_file(url)) and file.is_wheel and index.rank(file.filename) is None:
            target = f"Python {index.host.python_release} on this {index.host.platform} system"
            detail = f"{file.filename} is not for {target}."
            raise UnresolvableError(
                f"{requirement.origin}: {detail}",
                "Name the wheel whose tags fit this Python, processor and C library.",
                packages=frozenset({file.name}),
                detail=detail,
            )
        if url.startswith(("http:", "https:")):
            url = self._download(requirement.name, url)
        if filename_of(url).endswith(".whl"):
            return requirement._replace(url=self._with_metadata_version(requirement.name, url))
        package = self._from_url(requirement.name, url)._replace(editable=requirement.editable)
        if package.kind == "vcs":
            commit = self._commits.get(requirement.key, package.commit)
            package = self._builder.at_commit(package._replace(commit=commit))
        archive = None if package.is_source_tree else local_path(url)
        if archive is not None and requirement.allowed_hashes:
            # Reading its metadata may run its code.
            local = package._replace(url=archive.as_uri(), asked_as=requirement.key)
            fetch_locked(local, self._catalog, [requirement])
        if requirement.name:
            self._names[package.url + (package.subdirectory or "")] = requirement.name
        stub = self._stub_of((Fetched(package._replace(name=""), archive), requirement.no_deps))
        name = self._stubs[stub].name
        self._warn_of_unknown_extras(requirement, stub)
        if requirement.name not in ("", name):
            message = f"{requirement.origin}: {package.url} is {name}, and not {requirement.name}."
            raise InputError(message, "Correct the name or the address.")
        return requirement._replace(name=name, url=stub.as_uri(), editable=False)

    def _with_metadata_version(self, name: str, url: str) -> str:
        """Returns a wheel's URL, or a stub's if its file name and metadata differ in version.

        Some projects put a placeholder version in the file name.
        """
        path = local_path(url)
        if path is None or not zipfile.is_zipfile(path):
            return url
        metadata = metadata_of_local_wheel(path)
        real_name, version = name_and_version_in(metadata)
        package = self._from_url(name, url)._replace(version=str(parse_version(version)))
        if real_name != name or parse_version(version) is None or not package.is_misnamed:
            return url
        stub = write_stub(name, package.version, metadata, self._run.new_folder())
        self._stubs[stub] = package
        return stub.as_uri()

    def _write_stub(self, wanted: tuple[Fetched, bool]) -> Path:
        """Writes a metadata-only wheel that represents a source archive or tree to uv.

        The name and the version of such a package are known only from its metadata.
        """
        (package, archive), is_without_deps = wanted
        if not package.is_source_tree and archive is None:
            message = f"{package.url} is of a kind that is not supported."
            raise InputError(message, "Use an https:// address, a folder, or git+https://.")
        if archive is not None:
            local, _ = fetch_locked(package._replace(url=archive.as_uri()), self._catalog)
            package = package._replace(sha256=local.sha256, size=local.size)
        named = package._replace(
            name=self._names.get(package.url + (package.subdirectory or ""), "")
        )
        metadata = self._declared_metadata(named.name) or self._builder.metadata(
            Fetched(named, archive)
        )
        name, version = name_and_version_in(metadata)
        if parse_version(version) is None or not re.fullmatch(r"[a-z0-9-]+", name):
            raise unbuildable(package.url, "It gives no valid name and version.", "Correct them.")
        version = str(parse_version(version))
        if package.kind == "directory":
            # uv ignores upper bounds in `requires-python`.
            folder = str(local_path(package.url))
            self._require_python(Requirement("python", folder, required_python(metadata)))
        shown = for_resolver(b"" if is_without_deps else metadata, name, version)
        stub = write_stub(name, version, shown, self._run.new_folder())
        self._stubs[stub] = package._replace(name=name, version=version)
        return stub

    def _declared_metadata(self, name: str) -> bytes | None:
        """Returns the project's `dependency-metadata` for a URL package, which avoids a build.

        As in uv, there must be exactly one entry for the package, and it must have a version.
        """
        entries = self._catalog.index.settings.for_resolver.get("dependency-metadata", ())
        match [entry for entry in entries if entry["name"] == name]:
            case [{"version": version} as entry]:
                requires, extras = entry.get("requires-dist", ()), entry.get("provides-extra", ())
                return write_metadata(name, version, requires, extras, entry.get("requires-python"))
        return None

    def _warn_of_unknown_extras(self, requirement: Requirement, stub: Path) -> None:
        metadata = metadata_of_local_wheel(stub)
        for warning in unknown_extras(requirement, self._stubs[stub].name, metadata):
            self._run.events.warning("unknown-extra", warning)

    def _describe(self, file: PackageFile) -> bytes:
        self._before_source(file)
        return self._builder.metadata(fetch_locked(locked_file(file), self._catalog))

    def _compile_with_url_overrides(
        self,
        requirements: Sequence[Requirement],
        limits: Mapping[str, Sequence[Requirement]],
        preferred: Mapping[str, str],
        *options: str,
    ) -> dict[str, LockedPackage]:
        """Resolves, and adds an override for each URL dependency that makes uv fail.

        The override points uv to the installer's copy of that URL.
        """
        by_url = {item.name: item for item in requirements if item.url}
        while True:
            try:
                return self._compile(requirements, limits, preferred, *options)
            except UnresolvableError as error:
                name = messages.with_two_urls(error.detail)
                urls = {item.url for item in requirements if item.name == name}
                if name in by_url and len(urls - {None}) == 1:
                    override = by_url.pop(name)
                elif dependency := self._url_dependency(error.detail, limits["overrides"]):
                    override = self.locate(dependency)
                else:
                    raise
                limits = {**limits, "overrides": [*limits["overrides"], override]}

    def _url_dependency(self, failure: str, overrides: Sequence[Requirement]) -> Requirement | None:
        """Returns the URL dependency of an index package that uv refused. pip would follow it."""
        refused = messages.refused_url_dependency(failure)
        if refused is None or any(item.name == refused.name for item in overrides):
            return None
        dependent = f"{refused.dependent} {refused.version}"
        metadata = self._catalog.wheel_metadata(refused.dependent, refused.version)
        for item in url_dependencies(dependent, metadata, self._catalog.index.host):
            # A package from an index must not refer to local files.
            if item.name == refused.name and not re.match(r"(git\+)?file:", item.url or ""):
                url = without_credentials(item.url or "")
                self._run.events.warning(
                    "url-dependency", f"{dependent} takes {item.name} from {url}."
                )
                return item
        return None

    def _download(self, name: str, url: str) -> str:
        """Downloads a URL with the installer's HTTP client, and returns the copy's file URL."""
        filename = filename_of(url) or "archive.zip"
        address = url.partition("#")[0]
        sha256 = (fragment_value(url, "sha256") or "").lower()
        file = PackageFile(name or filename, "", filename, address, sha256=sha256 or None)
        path, fetched = self._catalog.index.fetch(file)
        self._downloads[path] = fetched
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
        # uv keeps the versions that are already in its output file, where it can.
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
        """Writes uv's input files to a new folder, and returns it.

        uv splits some paths at spaces, so it runs in that folder and gets bare file names.
        """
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
        if settings := index.settings.for_resolver:
            (folder / "settings.toml").write_text(tomli_w.dumps(settings), "utf-8")
            arguments.append("--config-file=settings.toml")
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
            describe=self._describe,
        )

    def _locked(self, line: ResolvedLine) -> LockedPackage:
        if line.url:
            from_stub = self._stubs.get(local_path(line.url) or Path())
            return from_stub or self._from_url(line.name, line.url)
        file = self._catalog.find(line.name, line.version)
        assert file is not None, f"uv chose {line}, which the catalog does not list"
        return locked_file(file)._replace(version=line.version)

    def _from_url(self, name: str, url: str) -> LockedPackage:
        address = url.partition("#")[0]
        package = LockedPackage(
            name, "", "archive", subdirectory=fragment_value(url, "subdirectory")
        )
        if url.startswith("git+"):
            parts = urlsplit(without_userinfo(address.removeprefix("git+")))
            path_in_host, _, revision = parts.path.partition("@")
            repository = without_credentials(f"{parts.scheme}://{parts.netloc}{path_in_host}")
            return package._replace(kind="vcs", url=repository, commit=unquote(revision) or None)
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
    """Returns the constraints, plus one for each no-deps requirement.

    A no-deps package may also be another's dependency, and both must resolve to the same file.
    """
    overridden = {item.name for item in located.overrides}
    no_deps = [item for item in located.no_deps if item.name not in overridden]
    return [item._replace(extras=()) for item in (*located.constraints, *no_deps)]

"""One resolution of everything that is wanted, by uv, against a catalog."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from studio_installer.index.access import child_variables
from studio_installer.index.catalog import Catalog
from studio_installer.model.credentials import without_credentials
from studio_installer.model.markers import assumed_full_python
from studio_installer.model.names import normalize, requirement_name
from studio_installer.model.packages import LockedPackage, PackageFile
from studio_installer.model.requirements import Requirement, Wanted
from studio_installer.model.tables import Tables
from studio_installer.model.urls import filename_of, fragment_value, local_path
from studio_installer.util.tasks import Once
from studio_installer.uv import gateway
from studio_installer.uv.command import run_uv
from studio_installer.uv.failures import explain_failure
from studio_installer.uv.targets import macos_target, uv_platform

INSTALLED = "installed"
"""The source of a metadata-only wheel that stands for a package in the venv."""


def run_with_catalog(
    catalog: Catalog,
    arguments: Sequence[str | Path],
    folder: Path,
    tables: Tables,
    requirements: Iterable[Requirement] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    """Runs uv with the catalog as its index, and words a failure."""
    sources = catalog.sources
    with gateway.serve(catalog) as view:
        env = {
            **child_variables(sources.settings, sources.run.environ),
            **view.variables,
            **(variables or {}),
        }
        offline = ["--offline"] * sources.offline
        status, output = run_uv(
            sources.run, [*arguments, *view.arguments, *offline], cwd=folder, variables=env
        )
    if status != 0:
        raise (
            view.errors[0]
            if view.errors
            else explain_failure(output, catalog, requirements, tables)
        )
    return output


class Resolver:
    def __init__(self, catalog: Catalog, tables: Tables, python: str, *, foreign: bool) -> None:
        """`foreign`: the host is not the machine that `python` runs on."""
        self._catalog, self._tables, self._python, self._foreign = catalog, tables, python, foreign
        self._direct: dict[str, LockedPackage] = {}
        self._fetched: dict[str, LockedPackage] = {}
        self._by_url: dict[str, Requirement] = {}
        self.locate = Once(self._located)

    def resolve(self, wanted: Wanted, preferred: Mapping[str, str]) -> tuple[LockedPackage, ...]:
        requirements, no_deps = self._prepared(wanted.requirements), self._prepared(wanted.no_deps)
        constraints, overrides = (
            self._prepared(wanted.constraints),
            self._prepared(wanted.overrides),
        )
        overridden = {requirement.name for requirement in overrides}
        # A package without its dependencies may be a dependency itself, and then must be the same
        # one.
        files = {
            "--constraints": [
                requirement._replace(extras=(), editable=False)
                for requirement in constraints
                + [requirement for requirement in no_deps if requirement.name not in overridden]
                if not requirement.editable
            ],
            "--overrides": overrides,
            "--excludes": [Requirement(skip.name, skip.rule) for skip in wanted.skips],
        }
        locked = self._compile(requirements, files, preferred) if requirements else {}
        if alone := [requirement for requirement in no_deps if requirement.name not in locked]:
            locked |= self._compile(alone, files, preferred, "--no-deps")
        for name in self._by_url.keys() & locked.keys():
            requirement = self._by_url[name]
            locked[name] = locked[name]._replace(asked_as=requirement.key, stamp=requirement.stamp)
        return tuple(locked[name] for name in sorted(locked))

    def _prepared(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        located = [
            (requirement, self.locate(requirement) if requirement.url else requirement)
            for requirement in requirements
        ]
        self._by_url.update(
            {found.name: requirement for requirement, found in located if requirement.url}
        )
        return [found for _, found in located]

    def _located(self, requirement: Requirement) -> Requirement:
        """Fetches a URL with our own client, and learns the name and version of what is there."""
        url = requirement.url or ""
        if url.startswith(("http:", "https:")):
            file = PackageFile(
                requirement.name or filename_of(url),
                "",
                filename_of(url) or "archive.zip",
                url.partition("#")[0],
                sha256=fragment_value(url, "sha256"),
            )
            path, file = self._catalog.sources.fetch(file)
            subdirectory = fragment_value(url, "subdirectory")
            self._fetched[str(path)] = LockedPackage(
                "",
                "",
                "archive",
                without_credentials(file.url),
                file.filename,
                file.sha256,
                file.size,
            )
            url = path.as_uri() + (f"#subdirectory={subdirectory}" if subdirectory else "")
        elif url.startswith("git+http"):
            url = without_credentials(url)
        requirement = requirement._replace(url=url)
        if filename_of(url).endswith(".whl"):
            return requirement
        import tomli

        folder = self._folder({"requirements.in": [requirement._replace(extras=())]})
        self._uv(
            ["requirements.in", "--no-deps", "--output-file=pylock.toml"], folder, [requirement]
        )
        [entry] = tomli.loads((folder / "pylock.toml").read_text("utf-8"))["packages"]
        self._direct[entry["name"]] = self._from_url(entry["name"], url)._replace(
            version=entry.get("version", ""), editable=requirement.editable
        )
        return requirement._replace(name=entry["name"])

    def _folder(self, files: Mapping[str, Sequence[Requirement]]) -> Path:
        """uv splits some paths at spaces, so it gets plain names in its working directory."""
        folder = self._catalog.sources.run.new_folder()
        for name, requirements in files.items():
            (folder / name).write_text(
                "".join(f"{requirement.line}\n" for requirement in requirements), "utf-8"
            )
        return folder

    def _uv(self, arguments: list[str], folder: Path, requirements: Sequence[Requirement]) -> None:
        sources, variables = self._catalog.sources, {}
        arguments = [
            "pip",
            "compile",
            *arguments,
            "--python",
            self._python,
            "--no-header",
            "--no-sources",
            "--quiet",
        ]
        if self._foreign:
            arguments += [
                f"--python-platform={uv_platform(sources.host)}",
                f"--python-version={assumed_full_python(sources.host)}",
            ]
            if sources.host.os == "macos":
                variables["MACOSX_DEPLOYMENT_TARGET"] = macos_target(sources.host)
        for name, mode in sources.settings.prereleases.items():
            arguments.append(
                f"--prerelease={mode}" if name == ":all:" else f"--prerelease-package={name}={mode}"
            )
        run_with_catalog(self._catalog, arguments, folder, self._tables, requirements, variables)

    def _compile(
        self,
        requirements: list[Requirement],
        files: Mapping[str, list[Requirement]],
        preferred: Mapping[str, str],
        *more: str,
    ) -> dict[str, LockedPackage]:
        named = {f"{option.lstrip('-')}.txt": listed for option, listed in files.items() if listed}
        # uv keeps the versions that its output file already holds, where it can.
        kept = [Requirement(name, "", f"=={version}") for name, version in preferred.items()]
        folder = self._folder({"requirements.in": requirements, **named, "resolved.txt": kept})
        options = [f"--{name.removesuffix('.txt')}={name}" for name in named]
        every_need = [*requirements, *files["--constraints"], *files["--overrides"]]
        self._uv(
            [
                "requirements.in",
                *options,
                "--output-file=resolved.txt",
                "--annotation-style=line",
                *more,
            ],
            folder,
            every_need,
        )
        packages = map(self._parsed, (folder / "resolved.txt").read_text("utf-8").splitlines())
        return {package.name: package for package in packages if package}

    def _parsed(self, line: str) -> LockedPackage | None:
        if line.lstrip().startswith("#") or not line.strip():
            return None
        text, _, via = (part.strip() for part in line.partition(" # via "))
        needed_by = tuple(
            normalize(word) for word in via.split(", ") if re.fullmatch(r"\w[\w.-]*", word)
        )
        if text.startswith("-e "):
            path = local_path(text[3:]) or Path(text[3:])
            own = (p for p in self._direct.values() if p.editable and local_path(p.url) == path)
            return next(own)._replace(needed_by=needed_by)
        name = requirement_name(text)
        if " @ " in text:
            package = self._from_url(name, text.partition(" @ ")[2])
            version = package.version or (
                self._direct[name].version if name in self._direct else ""
            )
            return package._replace(version=version, needed_by=needed_by)
        version = text.partition("==")[2]
        file = self._catalog.find(name, version)
        assert file is not None, f"uv chose {text}, which was not on offer"
        if file.yanked:
            message = f"{text} was withdrawn (yanked) by its publisher, but is asked for exactly."
            self._catalog.sources.run.events.warning(message)
        return locked_file(file)._replace(version=version, needed_by=needed_by)

    def _from_url(self, name: str, url: str) -> LockedPackage:
        subdirectory, address = fragment_value(url, "subdirectory"), url.partition("#")[0]
        if url.startswith("git+"):
            repository, _, commit = address.removeprefix("git+").rpartition("@")
            return LockedPackage(
                name,
                "",
                "vcs",
                without_credentials(repository) if repository.startswith("http") else repository,
                commit=commit,
                subdirectory=subdirectory,
            )
        path, filename = local_path(url), filename_of(url)
        if path is not None and path.is_dir():
            return LockedPackage(name, "", "directory", address, subdirectory=subdirectory)
        package = self._fetched.get(str(path)) or LockedPackage(
            "", "", "archive", without_credentials(address), filename
        )
        version = filename.split("-")[1] if filename.endswith(".whl") else ""
        return package._replace(name=name, version=version, subdirectory=subdirectory)


def locked_file(file: PackageFile) -> LockedPackage:
    if file.source == INSTALLED:
        return LockedPackage(file.name, file.version, "adopted")
    return LockedPackage(
        file.name,
        file.version,
        "wheel" if file.is_wheel else "sdist",
        without_credentials(file.url),
        file.filename,
        file.sha256,
        file.size,
        without_credentials(file.source),
    )

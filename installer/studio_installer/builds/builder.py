"""Builds the metadata and the wheel of an sdist or a source tree, against the chosen torch."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from studio_installer.builds.cache import BuildCache
from studio_installer.builds.environment import BuildEnvironment, BuildFailedError
from studio_installer.builds.finding_tools import find_toolchain
from studio_installer.builds.needs import (
    blamed_tool,
    build_variables,
    earlier_tool_releases,
    first_error,
    has_toolkit,
    require_compiler,
    toolkit_for,
    unbuildable,
)
from studio_installer.builds.source_trees import (
    BuildSystem,
    build_system,
    check_out,
    fingerprint,
    imports_torch,
    setup_script,
    static_metadata,
    unpack_archive,
)
from studio_installer.index import Catalog, Fetched, Index, metadata_of_local_wheel
from studio_installer.model.errors import (
    FREE_SPACE,
    DiskError,
    InputError,
    InstallError,
    UnresolvableError,
)
from studio_installer.model.host import Interpreter
from studio_installer.model.layout import Venv
from studio_installer.model.metadata import name_and_version_in
from studio_installer.model.names import requirement_name
from studio_installer.model.packages import LockedPackage
from studio_installer.model.project import BuildNeeds
from studio_installer.model.requirements import Requirement
from studio_installer.model.sources import ALL
from studio_installer.model.tables import Extension, Tables
from studio_installer.model.torch import TorchBuild
from studio_installer.model.upgrade import Upgrade
from studio_installer.model.urls import filename_of, local_path
from studio_installer.util.process import run_process
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.failures import known_fix
from studio_installer.uv.gateway import run_with_catalog

T = TypeVar("T")
_LACKS_TORCH = re.compile(r"No module named '?torch\b|[Uu]nable to import torch")
_COMPILED = re.compile(r"Extension\(|ext_modules")
# torch's extension-building code uses these if they are installed.
_HELPERS = ("ninja", "numpy")
_NO_WHEEL = "Choose a version that has a wheel for this platform, or install what its build needs."


class BuildTorch(NamedTuple):
    """The torch that packages are built against."""

    build: TorchBuild
    archs: tuple[str, ...]
    built_for: str
    site: Callable[[], Path]
    """Fetches torch if necessary, and returns the folder from which it can be imported."""


class BuildSetup(NamedTuple):
    """What all builds of a plan share."""

    python: Interpreter
    catalog: Callable[[], Catalog]
    """Returns the catalog for build requirements, which are always for this machine."""
    constraints: tuple[Requirement, ...]
    tables: Tables
    torch: BuildTorch | None = None
    upgrade: Upgrade = Upgrade()
    """Local projects that are being upgraded are rebuilt, even if a cached wheel exists."""
    may_step_back: bool = False
    """Whether a failed build may be retried with older releases of a build requirement."""
    needs: Mapping[str, BuildNeeds] = {}
    """A project's additions to each package's build. Those under `:all:` apply to every build."""
    supply: Callable[[str], Mapping[str, str] | None] = lambda kind: None
    """Returns the variables of a native tool for this kind of build, if one can be supplied."""
    tools_sought: tuple[str, ...] = ()
    """The native tools that this run has tried to supply so far."""

    def needs_of(self, name: str) -> BuildNeeds:
        """Returns all the additions that apply to one package's build."""
        return self.needs.get(ALL, BuildNeeds()).plus(self.needs.get(name, BuildNeeds()))


class Builder:
    """Builds the source packages of one plan. A cached result is used without fetching torch."""

    def __init__(self, setup: BuildSetup, index: Index, run: Run) -> None:
        self._setup, self._index, self._run = setup, index, run
        self._cache = BuildCache(run.cache)
        self._toolchain = cache(partial(find_toolchain, run.child_environment))
        self._one_at_a_time = threading.Lock()

    def at_commit(self, package: LockedPackage) -> LockedPackage:
        """Returns a git package with its branch or tag resolved to a commit."""
        if re.fullmatch(r"[0-9a-f]{40}", package.commit or ""):
            return package
        _, commit = self._checkout(package)
        return package._replace(commit=commit)

    def metadata(self, source: Fetched) -> bytes:
        """Returns a source package's METADATA, from the cache if possible."""
        keys = self._keys(source.package)
        for key in keys.values():
            if saved := self._cache.metadata(key):
                return saved

        def fill(folder: Path) -> None:
            metadata, used_torch = self._read_metadata(source)
            if key := keys.get(used_torch):
                self._cache.save_metadata(key, metadata)
            (folder / "METADATA").write_bytes(metadata)

        # Read once per run, with the first torch that needs it: each further torch costs gigabytes.
        # A failure is remembered too, but only until another tool has been sought for the build.
        key = f"metadata {source.package.url} {source.package.tree} {self._setup.tools_sought}"
        folder = self._run.shared_folder(key, fill)
        return (folder / "METADATA").read_bytes()

    def wheel(self, source: Fetched) -> Fetched:
        """Returns a source package's wheel, with the package's `version` and `built_for` set."""
        package = source.package
        wheel, used_torch = self._cached_wheel(package)
        if wheel is None:
            # Each build sizes its parallel jobs to use all of the free memory.
            with self._one_at_a_time:
                wheel, used_torch = self._build(
                    source, lambda env: env.wheel(editable=package.editable), announce=True
                )
            if key := self._keys(package).get(used_torch):
                self._cache.save_wheel(key, wheel)
        name, version = name_and_version_in(metadata_of_local_wheel(wheel))
        if name != package.name:
            message = f"Its source builds a package named {name}."
            raise unbuildable(package.name, message, "Check its address.")
        if self._index.rank(wheel.name) is None:
            raise unbuildable(
                name,
                f"It builds here into {wheel.name}, which does not run on "
                f"{self._index.host.platform}.",
                "Build its wheel on such a machine, and pass the wheel's folder to --find-links.",
            )
        torch = self._setup.torch
        built_for = torch.built_for if torch and used_torch else ""
        return Fetched(package._replace(version=version, built_for=built_for), wheel)

    def forget(self, package: LockedPackage) -> None:
        """Deletes a source package's cached wheels, so that it is built again."""
        for key in self._keys(package).values():
            self._cache.discard(key)

    def _cached_wheel(self, package: LockedPackage) -> tuple[Path | None, bool]:
        """Returns a package's cached wheel or None, and whether it was built against torch."""
        for used_torch, key in self._keys(package).items():
            if wheel := self._cache.wheel(key):
                return wheel, used_torch
        return None, False

    def _keys(self, package: LockedPackage) -> dict[bool, str]:
        """Returns the cache keys by whether the build uses torch. Empty if it cannot be cached."""
        setup = self._setup
        content = package.sha256 or package.commit
        if package.kind == "directory":
            folder = local_path(package.url)
            if folder is None or setup.upgrade.allows(package.name):
                return {}
            content = fingerprint(folder)
        if content is None:
            return {}
        python = setup.python
        limits = sorted(item.line for item in setup.constraints)
        key = f"{content} {package.subdirectory} {package.editable} {limits}"
        key += f" {python.short} {sys.platform} {python.arch} {python.glibc}"
        if any(needs := setup.needs_of(package.name)):
            key += f" {needs}"
        # An editable's compiled files are in its source folder, where a later build replaces them.
        if setup.torch is None or package.editable:
            return {False: key}
        return {True: f"{key} {setup.torch.built_for}", False: key}

    def _read_metadata(self, source: Fetched) -> tuple[bytes, bool]:
        package, tree = source.package, self._tree(source)
        is_known = self._setup.tables.extension_named(package.name) is not None
        build_system(tree)  # Raises if the tree is not a valid Python project.
        is_archive = not package.is_source_tree
        if metadata := static_metadata(tree, is_archive=is_archive, is_known=is_known):
            return metadata, False
        return self._build(source, lambda env: env.metadata(editable=package.editable))

    def _tree(self, source: Fetched) -> Path:
        package, archive = source
        if archive is not None:
            root = unpack_archive(archive, self._run)
        elif package.kind == "vcs":
            root, _ = self._checkout(package)
        else:
            root = local_path(package.url) or Path(package.url)
        return root / (package.subdirectory or "")

    def _checkout(self, package: LockedPackage) -> tuple[Path, str]:
        status, _ = run_process(["git", "--version"], env=self._run.child_environment)
        supplied = self._setup.supply("git") if status != 0 else None
        return check_out(package.url, package.commit, supplied or {}, self._index, self._run)

    def _build(
        self, source: Fetched, hook: Callable[[BuildEnvironment], T], *, announce: bool = False
    ) -> tuple[T, bool]:
        """Runs a build hook. Returns its result, and whether torch was available to it.

        A failed hook is retried with torch if it could not import torch, and then with older
        releases of the build requirement that is to blame.
        """
        self._index.settings.require_honoured(for_build=True)
        tree = self._tree(source)
        name = source.package.name or filename_of(source.package.url)
        system, needs = build_system(tree), self._setup.needs_of(name)
        if needs.refusals:
            raise InputError(*needs.refusals[0])
        system = system._replace(requires=(*system.requires, *needs.requires))
        declared = any(requirement_name(line) == "torch" for line in system.requires)
        wants_torch = self._setup.torch is not None and (declared or imports_torch(tree))
        while True:
            environment = self._environment(name, tree, system, with_torch=wants_torch)
            if announce and (wants_torch or _COMPILED.search(setup_script(tree))):
                message = f"Building {name} from source. Compiling can take from minutes to hours."
                self._run.events.decision("build", message)
            try:
                return hook(environment), wants_torch
            except BuildFailedError as error:
                [output] = error.args
            if wants_torch or not self._setup.torch or not _LACKS_TORCH.search(output):
                break
            wants_torch = True

        for pin in self._earlier_tools(source.package, output, environment):
            self._run.events.decision("hold", f"{name} failed to build. Trying with {pin}.")
            with contextlib.suppress(BuildFailedError, UnresolvableError):
                pinned = system._replace(requires=(*system.requires, pin))
                result = hook(self._environment(name, tree, pinned, with_torch=wants_torch))
                self._run.events.warning(
                    "build-pinned",
                    f"{name} is built with {pin}, as its build fails with the newest release.",
                )
                return result, wants_torch
        raise self._failure(name, source.package, output)

    def _earlier_tools(
        self, package: LockedPackage, output: str, environment: BuildEnvironment
    ) -> list[str]:
        """Returns older pins to try for the build requirement in which an import or name failed."""
        setup, installed = self._setup, environment.installed()
        tool = blamed_tool(output, installed.keys(), setup.tables) if setup.may_step_back else None
        if tool is None:
            return []
        catalog = setup.catalog()
        archives = catalog.files(package.name) if package.is_listed else []
        published = next((f.upload_time for f in archives if f.filename == package.filename), None)
        versions = earlier_tool_releases(catalog.files(tool), installed[tool], published)
        return [f"{tool}=={version}" for version in versions]

    def _environment(
        self, name: str, tree: Path, system: BuildSystem, *, with_torch: bool
    ) -> BuildEnvironment:
        setup = self._setup
        torch = setup.torch if with_torch else None
        extension = setup.tables.extension_named(name) or Extension(name)
        supplied = self._supplied_toolkit(extension, tree, torch) if torch else {}
        variables = self._checked_variables(extension, tree, torch, supplied) if torch else {}
        install = partial(self._install, name, has_torch=with_torch)
        environment = BuildEnvironment(name, tree, system, setup.python, install, self._run)
        environment.variables |= setup.needs_of(name).variables
        environment.supplied = supplied
        environment.config_settings = setup.needs_of(name).config_settings or None
        if torch is not None:
            helpers = (
                helper
                for helper in _HELPERS
                if any(file.is_wheel for file in setup.catalog().files(helper))
            )
            environment.add_torch(torch.site(), (*extension.build_requires, *helpers), variables)
        return environment

    def _supplied_toolkit(
        self, extension: Extension, tree: Path, torch: BuildTorch
    ) -> dict[str, str]:
        """Returns the variables of a supplied nvcc, if a build needs one that the machine lacks."""
        version = self._toolkit_needed(extension, tree, torch)
        if version is None or has_toolkit(version, self._toolchain()):
            return {}
        variables = self._setup.supply("cuda")
        if variables is None:
            return {}
        # The supplied toolkit has no cuBLAS, whose headers come with torch's own packages.
        patterns = (pattern for need in self._setup.tables.tool_needs for pattern in need.includes)
        folders = [str(folder) for pattern in patterns for folder in torch.site().glob(pattern)]
        return {**variables, "CPATH": os.pathsep.join(folders)} if folders else dict(variables)

    def _toolkit_needed(self, extension: Extension, tree: Path, torch: BuildTorch) -> str | None:
        """Returns the version of torch's toolkit, if a package compiles kernels with that."""
        tables = self._setup.tables
        variant = tables.variant_named(torch.build.variant)
        compiles_for_gpu = extension.compiles
        if compiles_for_gpu is None:
            compiles_for_gpu = "CUDAExtension" in setup_script(tree)
        has_nvcc = tables.backend_named(torch.build.backend).toolkit_variable is not None
        return variant.toolkit if variant and compiles_for_gpu and has_nvcc else None

    def _checked_variables(
        self, extension: Extension, tree: Path, torch: BuildTorch, supplied: Mapping[str, str]
    ) -> dict[str, str]:
        """Returns the variables for a build against torch. Raises without a needed compiler."""
        tables, script, name = self._setup.tables, setup_script(tree), extension.name
        backend = tables.backend_named(torch.build.backend)
        variables = build_variables(extension, backend, torch.archs, self._toolchain())
        if extension.compiles is False or supplied:
            return variables
        if extension.compiles or _COMPILED.search(script):
            require_compiler(name, self._toolchain(), tables)
        version = self._toolkit_needed(extension, tree, torch)
        if version and backend.toolkit_variable:
            variables[backend.toolkit_variable] = toolkit_for(name, version, self._toolchain()).home
        return variables

    def _install(self, name: str, lines: Sequence[str], venv: Venv, *, has_torch: bool) -> None:
        """Installs build requirements. If the build has the chosen torch, no other is installed."""
        lines = [line for line in lines if not has_torch or requirement_name(line) != "torch"]
        if not lines:
            return
        setup, folder = self._setup, self._run.new_folder()
        files = {
            "requirements": lines,
            "constraints": [
                " --hash=".join([item.line, *item.hashes]) for item in setup.constraints
            ],
            "excludes": ["torch"] if has_torch else [],
        }
        arguments: list[str | Path] = ["pip", "install", "--quiet", "--python", venv.python]
        for option, content in files.items():
            if content:
                (folder / f"{option}.txt").write_text("\n".join(content) + "\n", "utf-8")
                arguments.append(f"--{option}={option}.txt")
        try:
            run_with_catalog(
                arguments,
                setup.catalog(),
                setup.tables,
                self._run,
                cwd=folder,
                requirements=setup.constraints,
            )
        except UnresolvableError as error:
            raise unbuildable(
                name, f"Its build needs other packages. {error.message}", error.fix
            ) from error

    def _failure(self, name: str, package: LockedPackage, output: str) -> InstallError:
        if messages.is_out_of_space(output):
            return DiskError(f"No space is left in {self._run.cache} to build {name}.", FREE_SPACE)
        if shortage := messages.shortage_in(output):
            return shortage
        fixes = [known_fix(output, self._setup.tables)]
        if package.is_listed:
            other = self._index.wheels_elsewhere(name, f"=={package.version}")
            if other:
                fixes.append(f"{other.sentence} {other.fix}")
        fix = " ".join(filter(None, fixes)) or _NO_WHEEL
        if self._setup.torch is None and _LACKS_TORCH.search(output):
            fix = "It is built against torch, which --no-torch leaves out."
        return unbuildable(name, f"The log has all of its output:\n{first_error(output)}", fix)

"""Gets the metadata and the wheel of a source archive or tree, against the chosen torch."""

import contextlib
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
from studio_installer.util.run import Run
from studio_installer.uv import messages
from studio_installer.uv.failures import known_fix
from studio_installer.uv.gateway import run_with_catalog

T = TypeVar("T")
_LACKS_TORCH = re.compile(r"No module named '?torch\b|[Uu]nable to import torch")
_COMPILED = re.compile(r"Extension\(|ext_modules")
# torch's own helpers use these where they find them.
_HELPERS = ("ninja", "numpy")
_NO_WHEEL = "Choose a version that has a wheel for this platform, or install what its build needs."


class BuildTorch(NamedTuple):
    """The torch that builds are to see."""

    build: TorchBuild
    archs: tuple[str, ...]
    built_for: str
    site: Callable[[], Path]
    """Fetches it if need be, and returns the folder from which it can be imported."""


class BuildSetup(NamedTuple):
    """What all builds of a plan share."""

    python: Interpreter
    catalog: Callable[[], Catalog]
    """Of build requirements, which are for this machine whatever the plan is for."""
    constraints: tuple[Requirement, ...]
    tables: Tables
    torch: BuildTorch | None = None
    upgrade: Upgrade = Upgrade()
    """The local projects among these are built again, whatever the cache holds."""
    may_step_back: bool = False
    needs: Mapping[str, BuildNeeds] = {}
    """What a project adds to the builds of some packages, and under `:all:` to every build."""

    def needs_of(self, name: str) -> BuildNeeds:
        """Returns all that is added to one package's build."""
        return self.needs.get(ALL, BuildNeeds()).plus(self.needs.get(name, BuildNeeds()))


class Builder:
    """Builds for one plan. No torch is fetched if the cache has the answer."""

    def __init__(self, setup: BuildSetup, index: Index, run: Run) -> None:
        self._setup, self._index, self._run = setup, index, run
        self._cache = BuildCache(run.cache)
        self._toolchain = cache(partial(find_toolchain, run.child_environment))
        self._one_at_a_time = threading.Lock()

    def at_commit(self, package: LockedPackage) -> LockedPackage:
        """Returns a repository's entry with its branch or tag replaced by a commit."""
        if re.fullmatch(r"[0-9a-f]{40}", package.commit or ""):
            return package
        _, commit = self._checkout(package)
        return package._replace(commit=commit)

    def metadata(self, source: Fetched) -> bytes:
        """Returns a source's METADATA."""
        keys = self._keys(source.package)
        if saved := next(filter(None, map(self._cache.metadata, keys.values())), None):
            return saved

        def fill(folder: Path) -> None:
            metadata, used_torch = self._read_metadata(source)
            if key := keys.get(used_torch):
                self._cache.save_metadata(key, metadata)
            (folder / "METADATA").write_bytes(metadata)

        # Once for a run, whichever build asks first: each other torch would be gigabytes more.
        folder = self._run.shared_folder(
            f"metadata {source.package.url} {source.package.tree}", fill
        )
        return (folder / "METADATA").read_bytes()

    def wheel(self, source: Fetched) -> Fetched:
        """Returns a source with its wheel, and with the version and the torch of that."""
        package = source.package
        keys = self._keys(package)
        saved = ((self._cache.wheel(key), used_torch) for used_torch, key in keys.items())
        wheel, used_torch = next(((w, used) for w, used in saved if w), (None, False))
        if wheel is None:
            # Each build takes all the memory that is free.
            with self._one_at_a_time:
                wheel, used_torch = self._build(
                    source, lambda env: env.wheel(editable=package.editable), announce=True
                )
            if key := self._keys(package).get(used_torch):
                self._cache.save_wheel(key, wheel)
        name, version = name_and_version_in(metadata_of_local_wheel(wheel))
        if name != package.name:
            raise unbuildable(package.name, f"Its source builds {name}.", "Check its address.")
        if self._index.rank(wheel.name) is None:
            raise unbuildable(
                name,
                f"It builds here into {wheel.name}, which does not run on "
                f"{self._index.host.platform}.",
                "Build its wheel on such a machine, and name that folder with --find-links.",
            )
        torch = self._setup.torch
        built_for = torch.built_for if torch and used_torch else ""
        return Fetched(package._replace(version=version, built_for=built_for), wheel)

    def forget(self, package: LockedPackage) -> None:
        """Drops a source's cached wheels, so that it is built again."""
        for key in self._keys(package).values():
            self._cache.discard(key)

    def _keys(self, package: LockedPackage) -> dict[bool, str]:
        """Returns the cache's keys for a build that used torch, and for one that did not."""
        setup, content = self._setup, package.sha256 or package.commit
        if package.kind == "directory":
            folder = local_path(package.url)
            content = (
                fingerprint(folder) if folder and not setup.upgrade.allows(package.name) else None
            )
        if content is None:
            return {}
        python = setup.python
        limits = sorted(item.line for item in setup.constraints)
        key = f"{content} {package.subdirectory} {package.editable} {limits}"
        key += f" {python.short} {sys.platform} {python.arch} {python.glibc}"
        if any(needs := setup.needs_of(package.name)):
            key += f" {needs}"
        # An editable's compiled files lie in its folder, where a later build has replaced them.
        if setup.torch is None or package.editable:
            return {False: key}
        return {True: f"{key} {setup.torch.built_for}", False: key}

    def _read_metadata(self, source: Fetched) -> tuple[bytes, bool]:
        package, tree = source.package, self._tree(source)
        is_known = self._setup.tables.extension_named(package.name) is not None
        build_system(tree)
        if metadata := static_metadata(
            tree, is_archive=not package.is_source_tree, is_known=is_known
        ):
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
        return check_out(package.url, package.commit, self._index, self._run)

    def _build(
        self, source: Fetched, hook: Callable[[BuildEnvironment], T], *, announce: bool = False
    ) -> tuple[T, bool]:
        """Runs a hook, and again if it lacked torch or an earlier release of one of its tools.

        Also returns whether it had torch.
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
                held = system._replace(requires=(*system.requires, pin))
                result = hook(self._environment(name, tree, held, with_torch=wants_torch))
                self._run.events.warning(f"{name} is built with {pin}, as the newest fails for it.")
                return result, wants_torch
        raise self._failure(name, source.package, output)

    def _earlier_tools(
        self, package: LockedPackage, output: str, environment: BuildEnvironment
    ) -> list[str]:
        """Returns pins to try of the build requirement in which an import or a name failed."""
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
        variables = self._checked_variables(extension, tree, torch) if torch else {}
        install = partial(self._install, name, has_torch=with_torch)
        environment = BuildEnvironment(name, tree, system, setup.python, install, self._run)
        environment.variables |= setup.needs_of(name).variables
        environment.config_settings = setup.needs_of(name).config_settings or None
        if torch is not None:
            helpers = (
                name for name in _HELPERS if any(f.is_wheel for f in setup.catalog().files(name))
            )
            environment.add_torch(torch.site(), (*extension.build_requires, *helpers), variables)
        return environment

    def _checked_variables(
        self, extension: Extension, tree: Path, torch: BuildTorch
    ) -> dict[str, str]:
        """Returns the variables of a build against torch, if the machine has what it needs."""
        tables, script, name = self._setup.tables, setup_script(tree), extension.name
        backend = tables.backend_named(torch.build.backend)
        variables = build_variables(extension, backend, torch.archs, self._toolchain())
        if extension.compiles is False:
            return variables
        if extension.compiles or _COMPILED.search(script):
            require_compiler(name, self._toolchain(), tables)
        variant = tables.variant_named(torch.build.variant)
        compiles_for_gpu = extension.compiles or "CUDAExtension" in script
        if compiles_for_gpu and backend.toolkit_variable and variant and variant.toolkit:
            toolkit = toolkit_for(name, variant.toolkit, self._toolchain())
            variables[backend.toolkit_variable] = toolkit.home
        return variables

    def _install(self, name: str, lines: Sequence[str], venv: Venv, *, has_torch: bool) -> None:
        """Installs build requirements. Beside the chosen torch, none brings another."""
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
        if package.is_listed and (
            other := self._index.wheels_elsewhere(name, f"=={package.version}")
        ):
            fixes.append(f"{other.sentence} {other.fix}")
        fix = " ".join(filter(None, fixes)) or _NO_WHEEL
        if self._setup.torch is None and _LACKS_TORCH.search(output):
            fix = "It is built against torch, which --no-torch leaves out."
        return unbuildable(name, f"The log has all of its output:\n{first_error(output)}", fix)

"""The rows of the constraint files. docs/rules.md and docs/platforms.md describe each key."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple

from studio_installer.model.stored import NOT_STORED, StoredAs

Condition = dict[str, Any]


class Package(NamedTuple):
    """A package of the default stack or of a `--with` group."""

    name: str
    version: str = ""
    imports: tuple[str, ...] | None = None
    required: bool = True
    group: str | None = None
    companion: bool = False
    stays: bool = False
    in_every_venv: bool = False
    when: Condition = {}
    enabled: bool = True


class Smoke(NamedTuple):
    """A script that verification runs when all that it `needs` is installed."""

    id: str
    script: str = ""
    needs: tuple[str, ...] = ()
    enabled: bool = True
    digest: Annotated[str, NOT_STORED] = ""
    """A digest of the script. The loader fills it in."""
    capability: str = ""
    """The capability that the script proves. If empty, `id` is used."""
    versions: dict[str, str] = {}
    """The releases that the script is written for."""
    package: str | None = None
    """The package that provides the capability."""
    when: Condition = {}
    own_device: bool = False
    """If true, the script is not run on the CPU in place of a GPU that cannot be tried."""
    required: bool = True
    """If false, a failure is only recorded, with a warning where success was `expected`."""
    expected: Condition = {}
    parallel: Annotated[bool, StoredAs("beside")] = False
    """Whether the script is independent, and can run in the second probe process."""
    needs_any: tuple[str, ...] = ()
    """Packages of which one must be installed. Otherwise the capability is not even listed."""
    required_by: tuple[str, ...] = ()
    """Packages that cannot work without it. If one is requested, a failure fails the run."""
    tools: tuple[str, ...] = ()
    """Native tools that must all be installed. Otherwise the capability is not even listed."""

    @property
    def proves(self) -> str:
        """The id of its capability."""
        return self.capability or self.id


class Use(NamedTuple):
    """Names that people import from a package that loads its parts lazily."""

    id: str
    package: str = ""
    names: tuple[str, ...] = ()
    """Each is `module` or `module:attribute`."""
    version: str = ""
    needs: tuple[str, ...] = ()
    enabled: bool = True


class Module(NamedTuple):
    """A module whose name does not show which package provides it."""

    name: str
    package: str = ""
    version: str = ""
    """The releases that have it, if later ones have dropped it."""
    source: str = ""
    enabled: bool = True


class ProbeStep(NamedTuple):
    """One of the probe script's steps, and when it runs."""

    id: str
    title: str = ""
    phase: Literal["first", "last", "slow"] = "last"
    when: Condition = {}
    gpu_only: bool = False
    facts: tuple[str, ...] = ()
    rests_on: tuple[str, ...] = ()
    options: dict[str, tuple[str, ...]] = {}
    enabled: bool = True


class ProbeVariables(NamedTuple):
    """Changes to the environment in which verification runs."""

    id: str
    set: dict[str, str] = {}
    unset: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    enabled: bool = True


class IndexRoot(NamedTuple):
    """A vendor's server, and its path on a mirror."""

    name: str
    url: str
    mirror_path: str = ""
    nightly_path: str | None = None


class Mask(NamedTuple):
    """Variables that choose which GPUs a process sees."""

    variables: tuple[str, ...]
    os: str | None = None
    hide_all: str = ""
    fastest_first_unless: str | None = None


class Vendor(NamedTuple):
    """A maker of GPUs, and how detection recognises its devices."""

    name: str
    pci_vendor: str | None = None
    """Its PCI vendor id, in four lower-case hex digits."""
    accelerator_class: bool = False
    """Whether its PCI devices of the class "processing accelerator" are GPUs too."""
    driver_file: str | None = None
    """A file on Linux that starts with its driver's version."""


class Backend(NamedTuple):
    """A kind of torch build, such as cuda."""

    name: str
    title: str
    device_type: str
    vendor: str | None = None
    labels: str | None = None
    minor_compatible: bool = False
    masks: tuple[Mask, ...] = ()
    runtime: tuple[str, ...] = ()
    vendor_only: tuple[str, ...] = ()
    serves_unknown: bool = False
    needs_driver: bool = False
    driver_help: str = ""
    libraries: str | None = None
    override_variables: Annotated[tuple[str, ...], StoredAs("disguises")] = ()
    version_mark: str | None = None
    also_serves: str | None = None
    version_word: str | None = None
    """A word in `torch.__version__` that shows this backend, even without the `version_mark`."""
    build_env: dict[str, str] = {}
    """Variables for source builds against its torch, such as the list of GPU architectures."""
    toolkit_variable: str | None = None
    """The variable that gives such a build the location of the toolkit with nvcc."""


class Release(NamedTuple):
    """A series of torch releases, such as 2.11."""

    series: str
    versions: tuple[str, ...]
    python: str
    glibc: str
    free_threaded: str | None = None
    matches: dict[str, str] = {}
    source: str = ""


class BuildRow(NamedTuple):
    """The platforms and releases for which a variant is built, with their kernels."""

    platforms: tuple[str, ...]
    torch: str
    archs: tuple[str, ...] = ()
    python: str = ""
    glibc: str | None = None
    os_version: str | None = None
    default_index: str | None = None
    index_path: str | None = None
    avoid: str | None = None
    """A range of these releases that is known to be faulty. They rank last in their series."""


class Variant(NamedTuple):
    """A backend's builds for one toolkit, such as cu130."""

    name: str
    backend: str = ""
    index_path: str = ""
    builds: tuple[BuildRow, ...] = ()
    toolkit: str | None = None
    driver: dict[str, str] = {}
    toolkit_driver: dict[str, str] = {}
    wsl: bool = True
    device_extra: str | None = None
    all_devices_extra: str | None = None
    families: dict[str, tuple[str, ...]] = {}
    source: str = ""
    enabled: bool = True


class ArchRow(NamedTuple):
    """An exception to how kernels and drivers usually fit an architecture."""

    name: str
    exact: bool = False
    exact_before_toolkit: str | None = None
    driver: str | None = None
    toolkit: str | None = None


class GpuRow(NamedTuple):
    """The names and PCI ids of the GPUs of one architecture."""

    vendor: str
    arch: str
    names: str | None = None
    pci: str = ""
    integrated: bool = False
    dated: bool = False
    """It is so old or small that another vendor's card in the same machine is preferred."""
    source: str = ""


class Case(NamedTuple):
    """One alternative of a rule."""

    when: Condition
    pin: tuple[str, ...] = ()
    override: tuple[str, ...] = ()


class Rule(NamedTuple):
    """A condition, and its effects on what is installed."""

    id: str
    reason: str = ""
    when: Condition = {}
    unless: Condition | None = None
    skip: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    override: tuple[str, ...] = ()
    swap: dict[str, str] = {}
    env: dict[str, str] = {}
    warn: str | None = None
    cases: tuple[Case, ...] = ()
    best_effort: bool = False
    source: str = ""
    enabled: bool = True


class CompileOption(NamedTuple):
    """Inductor options for `studio_runtime.compile_options()`."""

    id: str
    when: Condition = {}
    options: dict[str, Any] = {}
    enabled: bool = True


class Cause(NamedTuple):
    """Something that the machine can lack, with its fix."""

    id: str
    pattern: str
    message: str
    fix: str
    unverified: bool = False
    shortage: bool = False
    of_the_binary: bool = False
    """If true, another release or build of the package that owns the binary may avoid the fault."""
    without_gpu: bool = False
    """If true, the cause applies only to a step that ran without a visible GPU."""


class Label(NamedTuple):
    """A pattern for part of a wheel's local label, and the torch builds that such a wheel fits."""

    id: str
    pattern: str = ""
    when: Condition = {}
    enabled: bool = True


class Fit(NamedTuple):
    """What some releases of an extension require of the torch build."""

    when: Condition
    version: str = ""
    only: Literal["source", "package-index"] | None = None
    """Limits this to sdists, or to the unlabelled wheels on the package index."""


class CpuBuild(NamedTuple):
    """Where to find an extension's CPU build, which works with any torch build."""

    index_path: str
    preferred: str | None = None
    """The releases for which it is a better choice than the GPU's own build."""


class Extension(NamedTuple):
    """A package that is compiled against torch."""

    name: str
    fits: tuple[Fit, ...] = ()
    on_vendor_index: bool = False
    same_version_as: str | None = None
    compiles: bool | None = None
    """Whether building it needs the GPU's toolkit. If None, its setup.py is inspected."""
    build_requires: tuple[str, ...] = ()
    build_env: dict[str, str] = {}
    gigabytes_per_job: int = 2
    source: str = ""
    enabled: bool = True
    cpu_build: CpuBuild | None = None
    parts: str | None = None
    """A pattern for the packages that contain its kernels, one for each GPU architecture."""

    def has_name(self, name: str) -> bool:
        """Whether a package is this extension, or one of its parts."""
        return name == self.name or bool(self.parts and re.fullmatch(self.parts, name))


class WheelHost(NamedTuple):
    """A source of prebuilt extensions: an index, or a list of URLs."""

    name: str
    packages: tuple[str, ...] = ()
    url: str = ""
    wheel_list: Annotated[str, StoredAs("list")] = ""
    listing: str = ""
    platform_tags: tuple[str, ...] = ()
    community: bool = False
    when: Condition = {}
    source: str = ""
    enabled: bool = True


class BadPython(NamedTuple):
    """A release of Python that is never chosen for a new venv with torch."""

    version: str
    reason: str = ""
    source: str = ""
    enabled: bool = True


class Archive(NamedTuple):
    """A file that a native tool is made from: an archive, a wheel or a conda package."""

    sha256: str
    url: str = ""
    package: str = ""
    """`NAME==VERSION` of a source archive on the package index, in place of `url`."""
    size: int | None = None
    only: tuple[str, ...] = ()
    """Glob patterns for the members to unpack. If there are none, all are unpacked."""


class ToolRow(NamedTuple):
    """One way to get a native tool. docs/tools.md describes each key."""

    id: str
    name: str = ""
    version: str = ""
    when: Condition = {}
    archives: tuple[Archive, ...] = ()
    conda: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    commands: dict[str, str] = {}
    """More programs: the command line that each name stands for."""
    links: dict[str, str] = {}
    libraries: tuple[str, ...] | None = None
    """Patterns for the folders that its launchers put on the library path."""
    env: dict[str, str] = {}
    preload: tuple[str, ...] = ()
    """Patterns for the libraries that the venv's Python loads when it starts."""
    preload_for: dict[str, tuple[str, ...]] = {}
    """Patterns for the libraries that it loads just before it imports a module."""
    verify: str = ""
    own_device: bool = False
    """If true, its check is left to the first run that can try the GPU."""
    source: str = ""
    enabled: bool = True


class ToolNeed(NamedTuple):
    """When a native tool comes without --tool, and what comes with it."""

    name: str
    installed: tuple[str, ...] = ()
    """Packages that need the tool wherever they are installed."""
    requested: tuple[str, ...] = ()
    """Packages that need it only if they are asked for by name."""
    build: Literal["git", "cuda"] | None = None
    """The kind of source build that needs it."""
    includes: tuple[str, ...] = ()
    """Patterns for the folders of headers, beside torch, that such a build gets too."""
    python_headers: bool = False
    """Whether the `installed` packages also need Python's own headers."""
    group: str | None = None
    """The `--with` group that asks for it."""
    packages: tuple[str, ...] = ()
    """The packages that it needs in the venv, at any version."""
    enabled: bool = True


class Tables(NamedTuple):
    """The rows of one constraint file, or of all the files merged."""

    packages: Annotated[tuple[Package, ...], StoredAs("package")] = ()
    not_installable: tuple[str, ...] = ()
    unaudited: tuple[str, ...] = ()
    never_held: tuple[str, ...] = ()
    proven: dict[str, str] = {}
    """Releases that have passed verification together."""
    smokes: Annotated[tuple[Smoke, ...], StoredAs("smoke")] = ()
    uses: Annotated[tuple[Use, ...], StoredAs("use")] = ()
    modules: Annotated[tuple[Module, ...], StoredAs("module")] = ()
    probe_steps: Annotated[tuple[ProbeStep, ...], StoredAs("probe_step")] = ()
    probe_variables: tuple[ProbeVariables, ...] = ()
    proof_variables: tuple[str, ...] = ()
    """Patterns for the variables that a proof depends on."""
    library_variables: tuple[str, ...] = ()
    """Patterns for the variables that list library folders, whose contents a proof depends on."""
    harmless_variables: tuple[str, ...] = ()
    """Upper-case patterns for the variables whose change needs no check at all."""
    system_programs: tuple[str, ...] = ()
    """The programs on PATH that checks use."""
    editor_tools: tuple[str, ...] = ()
    """Patterns for the command lines of editor tools, which run in a venv but are not jobs."""
    system_files: tuple[str, ...] = ()
    """Patterns for the system's files and folders that a proof depends on."""
    metadata_scanners: tuple[str, ...] = ()
    """Modules that read every package's metadata in a way that the probe cannot see."""
    public_indexes: tuple[str, ...] = ()
    """URL prefixes of vendors' indexes, in addition to the `index_roots`."""
    own_packages: tuple[str, ...] = ()
    """A studio's own packages, whose new releases are exempt from the cooldown."""
    known_hooks: tuple[str, ...] = ()
    """Patterns for the entire code of start-up hooks that need no warning."""
    index_roots: Annotated[tuple[IndexRoot, ...], StoredAs("index_root")] = ()
    vendors: Annotated[tuple[Vendor, ...], StoredAs("vendor")] = ()
    backends: Annotated[tuple[Backend, ...], StoredAs("backend")] = ()
    releases: Annotated[tuple[Release, ...], StoredAs("release")] = ()
    variants: Annotated[tuple[Variant, ...], StoredAs("variant")] = ()
    archs: Annotated[tuple[ArchRow, ...], StoredAs("arch")] = ()
    gpus: Annotated[tuple[GpuRow, ...], StoredAs("gpu")] = ()
    rules: Annotated[tuple[Rule, ...], StoredAs("rule")] = ()
    users_rules: Annotated[frozenset[str], NOT_STORED] = frozenset()
    """The ids of the rules that come from the user's files."""
    compile_options: Annotated[tuple[CompileOption, ...], StoredAs("compile_option")] = ()
    causes: Annotated[tuple[Cause, ...], StoredAs("cause")] = ()
    labels: Annotated[tuple[Label, ...], StoredAs("label")] = ()
    extensions: Annotated[tuple[Extension, ...], StoredAs("extension")] = ()
    wheel_hosts: Annotated[tuple[WheelHost, ...], StoredAs("wheel_host")] = ()
    bad_pythons: Annotated[tuple[BadPython, ...], StoredAs("bad_python")] = ()
    tools: Annotated[tuple[ToolRow, ...], StoredAs("tool")] = ()
    users_tools: Annotated[frozenset[str], NOT_STORED] = frozenset()
    """The ids of the tools' rows that come from the user's files."""
    tool_needs: Annotated[tuple[ToolNeed, ...], StoredAs("tool_need")] = ()
    python_servers: tuple[str, ...] = ()
    python_for_starters: str = ""

    def backend_named(self, name: str) -> Backend:
        """Returns a backend's row."""
        return next(backend for backend in self.backends if backend.name == name)

    def variant_named(self, name: str) -> Variant | None:
        """Returns a variant's row, if the tables know it."""
        return next((variant for variant in self.variants if variant.name == name), None)

    def package_named(self, name: str) -> Package | None:
        """Returns a package's row, if the tables know it."""
        return next((package for package in self.packages if package.name == name), None)

    def module_named(self, name: str) -> Module | None:
        """Returns a module's row, if the tables know it."""
        return next((module for module in self.modules if module.name == name), None)

    def extension_named(self, name: str) -> Extension | None:
        """Returns the row of an extension, or of the one that a package is a part of."""
        return next((extension for extension in self.extensions if extension.has_name(name)), None)

    @property
    def group_names(self) -> list[str]:
        """Every group that `--with` accepts."""
        groups = [row.group for row in self.packages] + [row.group for row in self.tool_needs]
        return list(dict.fromkeys(filter(None, groups)))

    @property
    def tool_names(self) -> list[str]:
        """Every native tool that has a row."""
        return list(dict.fromkeys(row.name for row in self.tools))

    @property
    def vendor_names(self) -> list[str]:
        """Every vendor that may appear in a host file."""
        of_backends = [backend.vendor for backend in self.backends if backend.vendor]
        return list(dict.fromkeys([vendor.name for vendor in self.vendors] + of_backends))

    @property
    def companions(self) -> frozenset[str]:
        """The packages that are compiled against one torch build, and follow it."""
        return frozenset(package.name for package in self.packages if package.companion)

    @property
    def in_every_venv(self) -> frozenset[str]:
        """The packages that are added to every stack.

        The bootstrap's own wheels may supply them.
        """
        return frozenset(package.name for package in self.packages if package.in_every_venv)

    @property
    def mask_variables(self) -> list[str]:
        """The variables that hide GPUs, or change how they are counted."""
        names: set[str] = set()
        for backend in self.backends:
            for mask in backend.masks:
                names.update(mask.variables)
                if mask.fastest_first_unless:
                    names.add(mask.fastest_first_unless.partition("=")[0])
        return sorted(names)

    def is_runtime_package(self, name: str) -> bool:
        """Whether a package comes with some torch build, from that build's vendor."""
        return any(
            fnmatchcase(name, pattern)
            for backend in self.backends
            for pattern in backend.runtime + backend.vendor_only
        )

    def is_bound_to_torch(self, name: str) -> bool:
        """Whether the choice among a package's files depends on the torch build."""
        is_extension = self.extension_named(name) is not None
        return is_extension or name in self.companions or self.is_runtime_package(name)

    def moves_with_torch(self, name: str) -> bool:
        """Whether a package is torch, or is bound to it."""
        return name == "torch" or self.is_bound_to_torch(name)

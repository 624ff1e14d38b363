"""The shapes of the constraint files. docs/rules.md and docs/platforms.md describe each key."""

from typing import Any, NamedTuple

Condition = dict[str, Any]


class Package(NamedTuple):
    name: str
    version: str = ""
    imports: tuple[str, ...] | None = None
    required: bool = True
    group: str | None = None
    companion: bool = False
    stays: bool = False
    when: Condition = {}
    enabled: bool = True


class Smoke(NamedTuple):
    id: str
    script: str = ""
    needs: tuple[str, ...] = ()
    enabled: bool = True


class IndexRoot(NamedTuple):
    name: str
    url: str
    mirror_path: str = ""


class Mask(NamedTuple):
    variables: tuple[str, ...]
    os: str | None = None
    hide_all: str = ""
    fastest_first_unless: str | None = None


class Backend(NamedTuple):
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
    override_variables: tuple[str, ...] = ()


class Release(NamedTuple):
    series: str
    versions: tuple[str, ...]
    python: str
    glibc: str
    free_threaded: str | None = None
    matches: dict[str, str] = {}
    source: str = ""


class BuildRow(NamedTuple):
    platforms: tuple[str, ...]
    torch: str
    archs: tuple[str, ...] = ()
    python: str = ""
    glibc: str | None = None
    os_version: str | None = None
    default_index: str | None = None
    index_path: str | None = None


class Variant(NamedTuple):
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
    name: str
    exact: bool = False
    exact_before_toolkit: str | None = None
    driver: str | None = None
    toolkit: str | None = None


class GpuRow(NamedTuple):
    vendor: str
    arch: str
    names: str | None = None
    pci: str = ""
    integrated: bool = False
    dated: bool = False
    source: str = ""


class Case(NamedTuple):
    when: Condition
    pin: tuple[str, ...] = ()
    override: tuple[str, ...] = ()


class Rule(NamedTuple):
    id: str
    reason: str = ""
    when: Condition = {}
    unless: Condition | None = None
    skip: tuple[str, ...] = ()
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
    id: str
    when: Condition = {}
    options: dict[str, Any] = {}
    enabled: bool = True


class Cause(NamedTuple):
    id: str
    pattern: str
    message: str
    fix: str
    unverified: bool = False


class Tables(NamedTuple):
    """One file, or all of them laid over each other."""

    packages: tuple[Package, ...] = ()
    not_installable: tuple[str, ...] = ()
    unaudited: tuple[str, ...] = ()
    smokes: tuple[Smoke, ...] = ()
    index_roots: tuple[IndexRoot, ...] = ()
    backends: tuple[Backend, ...] = ()
    releases: tuple[Release, ...] = ()
    variants: tuple[Variant, ...] = ()
    archs: tuple[ArchRow, ...] = ()
    gpus: tuple[GpuRow, ...] = ()
    rules: tuple[Rule, ...] = ()
    compile_options: tuple[CompileOption, ...] = ()
    causes: tuple[Cause, ...] = ()

    def backend_named(self, name: str) -> Backend:
        return next(backend for backend in self.backends if backend.name == name)

    def variant_named(self, name: str) -> Variant | None:
        return next((variant for variant in self.variants if variant.name == name), None)

    def package_named(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)

    @property
    def companions(self) -> frozenset[str]:
        return frozenset(package.name for package in self.packages if package.companion)

    @property
    def mask_variables(self) -> list[str]:
        masks = [mask for backend in self.backends for mask in backend.masks]
        orders = [(mask.fastest_first_unless or "").partition("=")[0] for mask in masks]
        return sorted({name for mask in masks for name in mask.variables} | set(orders) - {""})

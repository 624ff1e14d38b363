"""The steps that verification runs in a venv, and their results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from studio_installer.model.facts import Facts
from studio_installer.model.surroundings import Surroundings
from studio_installer.model.tables import Backend


class Step(NamedTuple):
    """One thing for the probe script to do."""

    kind: str
    """`import`, `import_if_found`, `use`, `command`, `smoke`, `run`, or a `[[probe_step]]`."""
    title: str
    argument: str = ""
    """The module to import, the name or the entry point to load, or what to run."""
    package: str | None = None
    required: bool = True
    """If false, the step only collects facts, and its failure is a warning."""
    slow: bool = False
    """Whether the step gets a longer timeout."""
    capability: str = ""
    """The id of the capability that the step proves."""
    expected: bool = True
    """If false, a failure does not even cause a warning."""
    parallel: bool = False
    """Whether the step is independent, and can run in the second probe process."""
    needs: tuple[str, ...] = ()
    """The packages that the step always imports."""

    @property
    def loads(self) -> bool:
        """Whether the step only imports something."""
        return self.kind in ("import", "import_if_found", "use", "command")

    @property
    def starts_torch(self) -> bool:
        """Whether the step imports torch or runs its first kernel, as every process does."""
        return self.package == "torch" and not self.argument


class Capability(NamedTuple):
    """Whether the venv can do something, and if not, or if that is unknown, why."""

    works: bool | None
    reason: str | None = None


class StepFailure(NamedTuple):
    """A step that raised, crashed or hung."""

    step: Step
    error: str
    """The error that ended the step."""
    trace: str = ""
    modules: tuple[str, ...] = ()
    """The modules that an ImportError or an AttributeError was about, earliest error first."""
    timed_out: bool = False
    earlier_errors: tuple[str, ...] = ()
    """The errors that led to `error`, earliest first. The earliest is usually the cause."""
    missing: str | None = None
    """The module that the first error did not find.

    None if there is none, or if the code fell back to something that failed for another reason.
    """
    nearby: tuple[str, ...] = ()
    """The modules whose objects were in use in the function that raised the first error."""
    on_gpu: bool = False

    @property
    def errors(self) -> tuple[str, ...]:
        """The whole chain of errors, in the order in which they were raised."""
        return (*self.earlier_errors, self.error)

    @property
    def missing_package(self) -> str | None:
        """The missing module if it is top-level, and not a submodule that a package dropped."""
        return self.missing if self.missing and "." not in self.missing else None

    @property
    def headline(self) -> str:
        """The start of the chain's first error, for a message of one line."""
        first, _, rest = self.errors[0].partition("\n")
        lines = [first]
        # Some errors put what went wrong on the line after a colon.
        if first.endswith(":"):
            lines += rest.splitlines()[:1]
        return " ".join(lines)[:300]


class ProbeTarget(NamedTuple):
    """Where, and on which device, the probe script runs."""

    python: Path
    device: str
    timeout: float
    archs: tuple[str, ...] = ()
    backends: tuple[Backend, ...] = ()
    """The kinds of torch build that the probe can distinguish."""
    torch_inside: Path | None = None
    """The folder that torch must come from."""
    env: Mapping[str, str] = {}
    unset: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    """Variables to point at a temporary folder."""
    mask_variable: str | None = None
    """The environment variable that selects one of several GPUs."""
    mask_entries: tuple[str, ...] = ()
    """The GPUs that the user's own value of that variable makes visible."""
    option_facts: Mapping[str, tuple[str, ...]] = {}
    working_folder: Path | None = None
    """Where the user's commands run."""
    read_only: bool = False


class Lookups(NamedTuple):
    """What some steps looked up, whether or not they found it."""

    modules: frozenset[str] = frozenset()
    """The top-level modules that they tried to import."""
    distributions: frozenset[str] = frozenset()
    """The distributions whose metadata they requested."""
    programs: frozenset[str] = frozenset()
    """The programs that they looked up on PATH."""


def merge_lookups(first: Lookups | None, second: Lookups | None) -> Lookups | None:
    """Returns the union of two sets of lookups, or None if either is unknown (None)."""
    if first is None or second is None:
        return None
    return Lookups(
        first.modules | second.modules,
        first.distributions | second.distributions,
        first.programs | second.programs,
    )


class ProbeOutput(NamedTuple):
    """All that the probe script reported."""

    facts: dict[str, Any]
    failures: list[StepFailure]
    imported: tuple[str, ...] = ()
    """The modules that its steps imported, in order."""
    skipped: tuple[Step, ...] = ()
    """The steps that were not run, because their package had failed already."""
    sought: Lookups | None = Lookups()
    """None if unknown: a step listed all installed packages, or a process ended too early."""


class Evidence(NamedTuple):
    """What one verification showed."""

    facts: Facts = {}
    failures: tuple[StepFailure, ...] = ()
    """The failures that keep the run from succeeding."""
    warned: tuple[StepFailure, ...] = ()
    """The failures that only cause a warning."""
    flaws: tuple[StepFailure, ...] = ()
    """The failures in `warned` that other releases might fix."""
    lacking_extras: tuple[StepFailure, ...] = ()
    """Names that failed to load because an optional package is absent. No warning is given."""
    skipped: tuple[Step, ...] = ()
    passed: tuple[str, ...] = ()
    """The titles of the steps that passed, except the user's commands, which may have secrets."""
    waits_for_gpu: bool = False
    """Whether a step needs a GPU that is absent, and is left to the first run that sees one."""
    warnings: tuple[str, ...] = ()
    inductor_options: tuple[str, ...] = ()
    device_archs: tuple[str, ...] = ()
    summary: str = ""
    capabilities: Mapping[str, Capability] = {}
    surroundings: Surroundings = Surroundings()
    """The surroundings as they were when the checks began."""
    digest: str = ""
    """A digest of what was verified."""

"""What verification tries in a venv, and what came of it."""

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
    """If not, it only learns facts, and its failure is a warning."""
    slow: bool = False
    """It may be silent for longer."""
    capability: str = ""
    """What it proves."""
    expected: bool = True
    """If not, its failure is not even worth a warning."""
    parallel: bool = False
    """It may run in the second process."""
    needs: tuple[str, ...] = ()
    """The packages that it imports in any case."""

    @property
    def loads(self) -> bool:
        """Whether it only imports something."""
        return self.kind in ("import", "import_if_found", "use", "command")

    @property
    def starts_torch(self) -> bool:
        """Whether it imports torch or runs its first kernel, as every process does."""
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
    """Those that an ImportError or an AttributeError was about, the first error's first."""
    timed_out: bool = False
    earlier_errors: tuple[str, ...] = ()
    """The errors that led to it, the first one first. That one is usually the cause."""
    missing: str | None = None
    """The module that the first error did not find, unless a fallback failed for another reason."""
    nearby: tuple[str, ...] = ()
    """The modules whose objects the function that raised first was using."""
    on_gpu: bool = False

    @property
    def errors(self) -> tuple[str, ...]:
        """The whole chain of errors, in the order in which they were raised."""
        return (*self.earlier_errors, self.error)

    @property
    def missing_package(self) -> str | None:
        """The missing module, if it is a whole package and not a part that one has dropped."""
        return self.missing if self.missing and "." not in self.missing else None

    @property
    def headline(self) -> str:
        """The start of the chain's first error, for a message of one line."""
        first, _, rest = self.errors[0].partition("\n")
        # Some put what went wrong on the line after a colon.
        return " ".join([first, *rest.splitlines()[:1]] if first.endswith(":") else [first])[:300]


class ProbeTarget(NamedTuple):
    """Where, and on which device, the probe script runs."""

    python: Path
    device: str
    timeout: float
    archs: tuple[str, ...] = ()
    backends: tuple[Backend, ...] = ()
    """The kinds of torch build that the probe can tell apart."""
    torch_inside: Path | None = None
    """The folder that torch must come from."""
    env: Mapping[str, str] = {}
    unset: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    """Variables to point at a temporary folder."""
    mask_variable: str | None = None
    """The variable by which one of several GPUs is singled out."""
    mask_entries: tuple[str, ...] = ()
    """The GPUs that the user's own mask shows."""
    option_facts: Mapping[str, tuple[str, ...]] = {}
    working_folder: Path | None = None
    """Where the user's commands run."""
    read_only: bool = False


class Sought(NamedTuple):
    """What some steps looked for, whether or not they found it."""

    modules: frozenset[str] = frozenset()
    """The top-level ones."""
    distributions: frozenset[str] = frozenset()
    """Those whose metadata was asked for."""
    programs: frozenset[str] = frozenset()
    """Those that were looked up on PATH."""


def sought_by_both(first: Sought | None, second: Sought | None) -> Sought | None:
    """Returns what either of two sets of steps looked for. None means that it is not known."""
    if first is None or second is None:
        return None
    return Sought(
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
    sought: Sought | None = Sought()
    """None if a step listed all that is installed, or a process ended before it could say."""


class Evidence(NamedTuple):
    """What one verification showed."""

    facts: Facts = {}
    failures: tuple[StepFailure, ...] = ()
    """Those that keep the run from succeeding."""
    warned: tuple[StepFailure, ...] = ()
    """Those that only cost a warning."""
    flaws: tuple[StepFailure, ...] = ()
    """Those among the `warned` that other releases might mend."""
    lacking_extras: tuple[StepFailure, ...] = ()
    """Names that failed to load for want of an optional package. They cost no warning."""
    skipped: tuple[Step, ...] = ()
    passed: tuple[str, ...] = ()
    """The titles of the steps that passed, less the user's commands, which may hold secrets."""
    waits_for_gpu: bool = False
    """Some step needs a GPU that is not here, and is left to the first run that sees one."""
    warnings: tuple[str, ...] = ()
    inductor_options: tuple[str, ...] = ()
    device_archs: tuple[str, ...] = ()
    summary: str = ""
    capabilities: Mapping[str, Capability] = {}
    surroundings: Surroundings = Surroundings()
    """As they were when the checks began."""
    digest: str = ""
    """Of what was verified."""

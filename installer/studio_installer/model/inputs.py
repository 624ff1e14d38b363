"""All that the user's files, a project, a lock and a profile ask for."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from studio_installer.model.locks import LockedStack, UnusedLock
from studio_installer.model.project import BuildNeeds, ExtraOrGroup
from studio_installer.model.requirements import FileLines, Requirement, Requirements
from studio_installer.model.sources import SourceOptions
from studio_installer.model.stored import NOT_STORED, StoredAs
from studio_installer.model.tables import Condition


class Inputs(NamedTuple):
    """The requirements for one machine, with the settings that came beside them."""

    requirements: Requirements = Requirements()
    replaces_stack: bool = False
    sources: SourceOptions = SourceOptions()
    preferred_variant: Annotated[str, StoredAs("favourite")] = ""
    """The label of torch in a freeze."""
    profile_flags: tuple[str, ...] = ()
    files: FileLines = {}
    """Kept, so that a file which is deleted later still holds."""
    warnings: tuple[str, ...] = ()
    # From a project or a lock:
    backend: str = "auto"
    """The backend or the variant that a named extra or a lock settles."""
    features: tuple[ExtraOrGroup, ...] = ()
    excluded: Mapping[str, str] = {}
    """Packages to leave out even as dependencies, each with who says so."""
    verify: tuple[str, ...] = ()
    lock: LockedStack | None = None
    unused_lock: UnusedLock | None = None
    python_pin: str = ""
    """What the project's `.python-version` asks for."""
    built_metadata: str = ""
    """The METADATA of a project whose dependencies only a build can tell."""
    # These are read again on each run, and are not saved.
    notes: Annotated[tuple[str, ...], NOT_STORED] = ()
    """What was decided for the user, such as the extra of their backend."""
    pythons: Annotated[tuple[Requirement, ...], NOT_STORED] = ()
    """Each `requires-python`."""
    by_build: Annotated[tuple[tuple[Condition, Requirements], ...], NOT_STORED] = ()
    """The cases whose condition is about the torch build."""
    build_constraints: Annotated[tuple[Requirement, ...], NOT_STORED] = ()
    build_needs: Annotated[Mapping[str, BuildNeeds], NOT_STORED] = {}

    def plus(self, more: "Inputs") -> "Inputs":
        """Returns these inputs joined by others, whose single values count if these have none."""
        return Inputs(
            requirements=self.requirements.plus(more.requirements),
            replaces_stack=self.replaces_stack or more.replaces_stack,
            sources=self.sources.plus(more.sources),
            preferred_variant=self.preferred_variant or more.preferred_variant,
            profile_flags=self.profile_flags + more.profile_flags,
            files={**self.files, **more.files},
            warnings=self.warnings + more.warnings,
            backend=more.backend if self.backend == "auto" else self.backend,
            features=self.features + more.features,
            excluded={**self.excluded, **more.excluded},
            verify=self.verify + more.verify,
            lock=self.lock or more.lock,
            unused_lock=self.unused_lock or more.unused_lock,
            python_pin=self.python_pin or more.python_pin,
            built_metadata=self.built_metadata or more.built_metadata,
            notes=self.notes + more.notes,
            pythons=self.pythons + more.pythons,
            by_build=self.by_build + more.by_build,
            build_constraints=self.build_constraints + more.build_constraints,
            build_needs={**self.build_needs, **more.build_needs},
        )

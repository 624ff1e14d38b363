"""Everything that the user's files, a project, a lock file and a profile request."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from studio_installer.model.locks import LockedStack, UnusedLock
from studio_installer.model.project import BuildNeeds, ExtraOrGroup
from studio_installer.model.requirements import Addon, FileLines, Requirement, Requirements
from studio_installer.model.sources import SourceOptions
from studio_installer.model.stored import NOT_STORED, StoredAs
from studio_installer.model.tables import Condition


class Inputs(NamedTuple):
    """The requirements for one machine, with the settings that came with them."""

    requirements: Requirements = Requirements()
    replaces_stack: bool = False
    sources: SourceOptions = SourceOptions()
    preferred_variant: Annotated[str, StoredAs("favourite")] = ""
    """The local label of torch in `pip freeze` output, such as cu128."""
    profile_flags: tuple[str, ...] = ()
    files: FileLines = {}
    """The lines of each requirements file, kept so that they still apply if it is deleted."""
    warnings: tuple[str, ...] = ()
    # From a project or a lock:
    backend: str = "auto"
    """The backend or the variant that a selected extra or a lock file determines."""
    features: tuple[ExtraOrGroup, ...] = ()
    excluded: Mapping[str, str] = {}
    """Packages to leave out even as dependencies, each with the origin of its exclusion."""
    verify: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    addons: tuple[Addon, ...] = ()
    """Their requirements are not among `requirements`, so that they have no say in torch."""
    lock: LockedStack | None = None
    behind_lock: Requirements = Requirements()
    """What a locked studio with add-ons itself asks for. They may move the lock within that."""
    unused_lock: UnusedLock | None = None
    python_pin: str = ""
    """The version that the project's `.python-version` specifies."""
    built_metadata: str = ""
    """The METADATA of a project whose dependencies are known only after a build."""
    by_build: tuple[tuple[Condition, Requirements], ...] = ()
    """The requirements that apply only under a condition about the torch build."""
    # These are read again on each run, and are not saved.
    notes: Annotated[tuple[str, ...], NOT_STORED] = ()
    """What was decided for the user, such as the extra of their backend."""
    pythons: Annotated[tuple[Requirement, ...], NOT_STORED] = ()
    """Each `requires-python`."""
    build_constraints: Annotated[tuple[Requirement, ...], NOT_STORED] = ()
    build_needs: Annotated[Mapping[str, BuildNeeds], NOT_STORED] = {}

    def plus(self, more: "Inputs") -> "Inputs":
        """Returns these inputs merged with `more`. For a single value, `more` is the fallback."""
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
            tools=self.tools + more.tools,
            env={**more.env, **self.env},
            addons=self.addons + more.addons,
            behind_lock=self.behind_lock.plus(more.behind_lock),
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

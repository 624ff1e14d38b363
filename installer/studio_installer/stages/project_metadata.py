"""Builds the metadata of the user's project before torch is chosen, as it can affect the choice."""

from studio_installer.builds.source_trees import builds_against_torch
from studio_installer.index import Fetched, index_for
from studio_installer.model.credentials import without_credentials
from studio_installer.model.errors import UnresolvableError
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.metadata import for_resolver, name_and_version_in
from studio_installer.model.packages import LockedPackage
from studio_installer.model.plan import Plan
from studio_installer.model.project import Project
from studio_installer.resolve.source_builds import builder_for
from studio_installer.util.run import Run


def build_metadata(project: Project, goal: Goal, current: CurrentState, run: Run) -> str | None:
    """Builds a project's METADATA, and returns the fields that a resolver needs.

    Returns None if the build needs torch or fails, or if the metadata contains credentials.
    """
    if builds_against_torch(project.folder):
        return None
    package = LockedPackage(project.name, "", "directory", project.folder.as_uri(), editable=True)
    index = index_for(goal, current, run)
    builder = builder_for(Plan(), goal, current.venv, current.inventory, index, run)
    try:
        metadata = builder.metadata(Fetched(package, None))
    except UnresolvableError as error:
        # The build may import torch indirectly. The resolution builds it again, with torch.
        run.events.log(f"the metadata of {project.folder} waits for torch: {error.message}")
        return None
    text = for_resolver(metadata, *name_and_version_in(metadata)).decode()
    # The metadata is saved without credentials, so a later download of such a URL would fail.
    return text if without_credentials(text) == text else None

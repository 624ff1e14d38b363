"""Detects that the package sources differ from those that the venv was resolved with."""

from studio_installer.model.credentials import in_all_text, without_credentials
from studio_installer.model.goal import Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.request import Request


def have_file_sources_changed(goal: Goal) -> bool:
    """Whether the sources or safeguards in the user's files or project have changed."""
    before = None if goal.config.bundle else goal.baseline
    return before is not None and not goal.inputs.sources.means_the_same_as(before.inputs.sources)


def have_sources_changed(goal: Goal) -> bool:
    """Whether the sources in the user's files or command-line options have changed.

    pip's configuration is ignored, because it varies from shell to shell.
    """

    def flags(request: Request) -> object:
        named = (request.index_url, request.extra_index_url, request.index_strategy)
        return in_all_text(without_credentials, named)

    before = goal.baseline
    has_other_flags = before is not None and flags(goal.request) != flags(before.request)
    return has_other_flags or have_file_sources_changed(goal)


def is_given_up(source: str, goal: Goal) -> bool:
    """Whether the user has deliberately stopped using `source`, an index that this run lacks.

    An index that is only missing from this shell's settings is not given up. Otherwise a forgotten
    environment variable could replace a private package with a public one of the same name.
    """
    before = goal.baseline
    if before is None or goal.upgrade.everything:
        return True
    if _general_index(goal.request, goal.inputs) != _general_index(before.request, before.inputs):
        return True
    named = [*before.request.extra_index_url, *(each.url for each in before.inputs.sources.named)]
    return source in {url.rstrip("/") for url in named}


def _general_index(request: Request, inputs: Inputs) -> str:
    in_files = [source.url for source in inputs.sources.with_role("general")]
    last_in_files = in_files[-1] if in_files else ""
    return without_credentials(request.index_url or last_in_files).rstrip("/")


def moved_in_unused_lock(goal: Goal) -> dict[str, str]:
    """Returns the versions that have changed since the last run in a uv.lock that is not followed.

    The venv moves to those versions where it can, so that it still gets its project's updates.
    """
    now, before = goal.inputs.unused_lock, goal.baseline
    if now is None or before is None:
        return {}
    if before.inputs.unused_lock:
        earlier = before.inputs.unused_lock.versions
    elif before.inputs.lock:
        earlier = before.plan.versions
    else:
        return {}
    return {name: version for name, version in now.versions.items() if earlier.get(name) != version}

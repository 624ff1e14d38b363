"""The fixed list of components."""

from studio_installer.components.own_command import OwnCommand
from studio_installer.components.protocol import Component
from studio_installer.components.studio_runtime import StudioRuntime
from studio_installer.model.goal import Goal

COMPONENTS: dict[str, Component] = {each.name: each for each in (StudioRuntime(), OwnCommand())}


def with_components(goal: Goal) -> Goal:
    """Returns the goal with the version of each component that the venv should have."""
    versions = {}
    for name, component in COMPONENTS.items():
        if version := component.wanted(goal):
            versions[name] = version
    return goal._replace(components=versions)

"""The name that profile adapters import, for their annotations."""

from studio_installer.inputs.profiles import InstalledVenv
from studio_installer.inputs.studio import Studio

__all__ = ["InstalledVenv", "Studio"]

"""The name that profile adapters import, for their annotations."""

from studio_installer.profiles.loading import InstalledVenv
from studio_installer.profiles.studio import Studio

__all__ = ["InstalledVenv", "Studio"]

"""Installs, verifies and repairs the environment of an LLM training studio.

The public Python API is `studio_installer.api`. Every other module is private.
"""

__version__ = "0.3.0"

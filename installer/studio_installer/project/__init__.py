"""Reads a project's pyproject.toml as input, the way uv or Poetry reads it."""

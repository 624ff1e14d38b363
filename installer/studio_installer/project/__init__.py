"""A project's pyproject.toml as input, read as uv or Poetry reads it."""

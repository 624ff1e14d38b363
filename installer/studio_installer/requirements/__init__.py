"""Reads what pip and uv read: requirements files, and uv's settings."""

"""Proves that a venv can train."""

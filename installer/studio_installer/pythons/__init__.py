"""Chooses, fetches and repairs a venv's Python."""

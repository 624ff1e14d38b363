"""Finds what belongs to one venv alone, and deletes it."""

"""Reads and writes the lock files that studios publish."""

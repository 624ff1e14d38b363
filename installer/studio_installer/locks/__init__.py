"""Reads and writes the locks that studios publish."""

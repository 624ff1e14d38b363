"""Reads and writes the files that a venv or a bundle keeps between runs."""

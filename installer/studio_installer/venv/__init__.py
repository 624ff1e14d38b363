"""Reads and audits a venv on disk: its packages, bytecode, start-up hooks and Python."""

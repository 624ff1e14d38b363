"""Loads, checks and evaluates the constraint files."""

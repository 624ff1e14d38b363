"""Reads pip's requirements files."""

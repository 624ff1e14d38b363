"""Builds wheels from source."""

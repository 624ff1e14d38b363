"""Decides which torch builds suit a machine."""

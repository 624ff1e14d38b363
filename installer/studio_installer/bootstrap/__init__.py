"""Fetches and checks the installer's own pinned tools."""

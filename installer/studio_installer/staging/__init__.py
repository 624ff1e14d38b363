"""Fetches wheels and unpacks them outside site-packages."""

"""Chooses torch together with the other packages, and resolves them."""

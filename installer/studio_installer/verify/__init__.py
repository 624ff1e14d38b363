"""Verifies a venv: imports its packages, computes on the device and runs test training."""

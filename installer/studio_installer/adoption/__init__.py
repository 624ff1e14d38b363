"""Describes a venv as it is, as a request and a plan, for `adopt` and `check`."""

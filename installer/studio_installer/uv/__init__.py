"""Runs uv. All that depends on uv's flags, wording or cache layout is in this folder."""

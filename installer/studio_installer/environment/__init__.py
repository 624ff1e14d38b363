"""The venv: its audit, its saved state, and the transaction that changes it."""

"""The venv on disk: its audit, its saved records, and the transaction that changes it."""

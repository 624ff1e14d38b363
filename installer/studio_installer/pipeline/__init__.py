"""The stages, one module each. `commands/install.py` and `reconcile` put them in order."""

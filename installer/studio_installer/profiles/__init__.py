"""The import path that released profile adapters use. Profiles are read in `inputs/`."""

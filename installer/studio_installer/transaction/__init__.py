"""Changes a folder completely or not at all."""

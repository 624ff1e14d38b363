"""A studio's add-ons: reading them, resolving them together, and finding the one that breaks."""

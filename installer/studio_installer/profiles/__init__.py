"""Loads and runs profiles, whose adapter script specifies what one studio needs."""

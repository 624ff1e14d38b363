"""Profiles: a studio's own adapter, which says what that studio needs."""

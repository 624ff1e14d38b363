"""Makes the four files that a studio puts in its own repository."""

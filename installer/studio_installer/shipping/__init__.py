"""Makes what a studio distributes: the single-file installer, lock files and bundles."""

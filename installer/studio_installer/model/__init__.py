"""The values that all layers share, and the errors. No I/O, and the standard library alone."""

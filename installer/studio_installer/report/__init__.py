"""Reports events to a terminal, as JSON or to a setup wizard. Works before the bootstrap."""

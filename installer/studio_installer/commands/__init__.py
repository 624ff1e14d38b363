"""One module for each command. Its `run` returns the fields of the result event."""

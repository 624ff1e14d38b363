"""One module per command. Its function of the same name runs the stages and returns a result."""

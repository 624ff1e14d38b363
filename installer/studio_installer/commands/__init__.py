"""One module for each command. Its function of that name picks stages and returns a result."""

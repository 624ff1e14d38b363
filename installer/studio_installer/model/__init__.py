"""The values and errors that all layers share. Nothing here does I/O."""
